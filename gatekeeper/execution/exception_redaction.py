"""Masks an exception's text, which hosts show to the model."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

# Attributes of OSError and SyntaxError that are printed, but are not in `vars`.
_BUILTIN_ATTRIBUTES = ("strerror", "filename", "filename2", "msg", "text")


def redact_exception(error: BaseException, redact: Callable[[Any], Any]) -> BaseException:
    """Return `error` masked in place by `redact`, or a built-in substitute if its text is immutable."""
    visited: dict[int, tuple[BaseException, BaseException]] = {}

    def redact_attribute(value: Any) -> Any:
        """Return the exception attribute `value` redacted, recursing into sequences and nested exceptions."""
        if isinstance(value, BaseException):
            return redact_error(value)
        if type(value) in (list, tuple):
            return redact(type(value)(map(redact_attribute, value)))
        return redact(value) if type(value) in (str, bytes, dict) else value

    def redact_error(original: BaseException) -> BaseException:
        """Return `original` with its text, attributes and chained exceptions redacted."""
        if id(original) in visited:
            return visited[id(original)][1]
        visited[id(original)] = original, original
        masked = original
        if isinstance(original, BaseExceptionGroup):
            members = tuple(map(redact_error, original.exceptions))
            message = redact(original.message)
            if members != original.exceptions or message != original.message:
                masked = BaseExceptionGroup(message, members)
        else:
            for name in (
                *vars(original),
                *(_BUILTIN_ATTRIBUTES if isinstance(original, OSError | SyntaxError) else ()),
            ):
                with suppress(Exception):  # the text is checked below
                    value = getattr(original, name)
                    if (replacement := redact_attribute(value)) is not value:
                        setattr(original, name, replacement)
            with suppress(Exception):
                original.args = tuple(map(redact_attribute, original.args))
            masked = _substitute_if_unmasked(original, redact)
        visited[id(original)] = original, masked
        for name in ("__cause__", "__context__", "__notes__", "__suppress_context__"):
            if (value := getattr(original, name, None)) is not None:
                BaseException.__setattr__(masked, name, redact_attribute(value))
        return masked.with_traceback(original.__traceback__)

    return redact_error(error)


def _substitute_if_unmasked(error: BaseException, redact: Callable[[Any], Any]) -> BaseException:
    """Return `error` if `redact` leaves its text unchanged, else an instance of its nearest built-in class."""
    try:
        text, representation = str(error), repr(error)
        if redact(text) == text and redact(representation) == representation:
            return error
    except Exception:
        text = "[redacted: the exception could not be checked]"
    message = f"{type(error).__name__}: {redact(text)}"
    for base in type(error).__mro__:
        if base.__module__ == "builtins" and issubclass(base, BaseException):
            with suppress(TypeError):  # UnicodeError subclasses require more arguments
                return base(message)
    return RuntimeError(message)
