"""A hand-written YAML file, validated by a pydantic model, with a line and column for every error."""

import re
import typing
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from gatekeeper.errors import Diagnostic, InputError, find_closest, suggest_name
from gatekeeper.policy.yaml_reader import (
    MAX_DIAGNOSTICS,
    ParseMetadata,
    Span,
    YamlError,
    YamlPath,
    read_yaml,
    split_lines,
)

MAX_CHARACTERS = 8 * 1024 * 1024
_MAX_REPAIRS = 12

JsonSchema = dict[str, Any]
TEXT, NUMBER, BOOLEAN, NULL, MAPPING = ({"type": name} for name in ("string", "number", "boolean", "null", "object"))

M = TypeVar("M", bound=BaseModel)
V = TypeVar("V", bound=Callable[..., Any])
_QUOTE_HINT = "YAML has split an expression here; put the whole of it in quotes"


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def create_field(description: str, default: Any = ..., **options: Any) -> Any:
    """Return a pydantic field with the `description` that an editor shows."""
    return Field(default, description=description, **options)


def accepts_shorthand(build_schemas: Callable[[JsonSchema], list[JsonSchema]]) -> Callable[[V], V]:
    """Mark a validator as accepting shorthand forms. `build_schemas` maps the full form's JSON Schema to theirs."""

    def mark_validator(validator: V) -> V:
        """Attach the shorthand schema builder to `validator`, and return it."""
        vars(validator)["build_schemas"] = build_schemas
        return validator

    return mark_validator


def read_text(path: str | Path) -> str:
    """Return the UTF-8 text of `path`, up to one character past the limit, or raise InputError."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError([Diagnostic(str(path), line, 0, "the file is not UTF-8 text", "save it as UTF-8")]) from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError([Diagnostic(str(path), 0, 0, f"cannot read the file: {cause}")]) from None


class Document:
    """A YAML file with source positions. Invalid YAML raises InputError; lesser errors collect in `diagnostics`."""

    def __init__(self, file: str, text: str) -> None:
        self.file, self.text = file, text
        if len(text) > MAX_CHARACTERS:
            raise InputError([Diagnostic(file, 0, 0, f"longer than the limit of {MAX_CHARACTERS:,} characters")])
        metadata = ParseMetadata()
        try:
            self.data = read_yaml(text, metadata=metadata)
        except YamlError as error:
            raise InputError(self._to_diagnostics([*metadata.errors, error])) from None
        self.diagnostics = self._to_diagnostics(metadata.errors)
        # By value, the lines as written of text that holds a `#` and that YAML has folded. None if it is in quotes.
        self.unfolded = {value: self._get_block_text(event) for value, event in metadata.folded.items()}
        # For each misspelt key that was read as the key it resembles, what is really written.
        self._misspelled_keys: dict[YamlPath, str] = {}

    def _to_diagnostics(self, errors: list[YamlError]) -> list[Diagnostic]:
        return [Diagnostic(self.file, e.line, e.column, e.message, e.suggestion) for e in errors]

    def _get_block_text(self, event: Any) -> str | None:
        """Return the original lines of the folded block scalar `event`, or None if it is not one."""
        start, end = event.start_mark, event.end_mark
        return "\n".join(self._lines[start.line + 1 : end.line + bool(end.column)]) if event.style == ">" else None

    @cached_property
    def _lines(self) -> list[str]:
        return split_lines(self.text)

    @cached_property
    def _spans(self) -> dict[YamlPath, Span]:
        """The source position of each value by path, computed by parsing the text again."""
        spans: dict[YamlPath, Span] = {}
        read_yaml(self.text, metadata=ParseMetadata(spans=spans))
        return spans

    def create_diagnostic(
        self,
        location: YamlPath,
        message: str,
        suggestion: str = "",
        *,
        on_key: bool = False,
        inner_position: tuple[int, int] | None = None,
    ) -> Diagnostic:
        """Return a diagnostic at the value at `location`.

        `inner_position` is a line (from 1) and offset in that value.
        """
        location = tuple(self._misspelled_keys.get(location[: index + 1], step) for index, step in enumerate(location))
        while location and location not in self._spans:
            location, inner_position = location[:-1], None
        span = self._spans.get(location)
        if span is None:
            return Diagnostic(self.file, 1, 1, message, suggestion)
        mark = span.key if on_key else span.value
        line, column = mark.line, mark.column
        if inner_position and span.style != "*":
            line, column = self._locate_character(span, location, *inner_position)
        return Diagnostic(self.file, line + 1, column + 1, message, suggestion)

    def _locate_character(self, span: Span, location: YamlPath, line: int, offset: int) -> tuple[int, int]:
        """Return the file position of `line` and `offset` within the scalar at `location`.

        Folding and escapes move characters, so it matches the non-whitespace characters one by one.
        """
        value = str(_follow_path(self.data, location)[0])
        lines = (self.unfolded.get(value) or value).split("\n")
        characters = _remove_whitespace(lines)
        target_index = len(_remove_whitespace([*lines[: line - 1], "".join(lines[line - 1 : line])[:offset]]))
        matched_count = 0
        for line_index in range(
            span.value.line + (span.style in ("|", ">")), len(self._lines) if characters[target_index:] else 0
        ):
            start = span.value.column + bool(span.style) if line_index == span.value.line else 0
            for column, character in enumerate(self._lines[line_index][start:], start):
                if character == characters[matched_count]:
                    if matched_count == target_index:
                        return line_index, column
                    matched_count += 1
        return span.value.line, span.value.column

    def validate_as(self, model: type[M]) -> M:
        """Return the data as an instance of `model`, or raise InputError with every diagnostic."""
        instance = self.validate_with_recovery(model, lambda location: None)
        if instance is None or self.diagnostics:
            raise InputError(sort_diagnostics(self.diagnostics))
        return instance

    def validate_with_recovery(self, model: type[M], get_placeholder: Callable[[YamlPath], Any]) -> M | None:
        """Validate the data as `model`, collecting diagnostics and dropping invalid values so that checking can go on.

        `get_placeholder` returns a substitute for the value at a location, or None to omit it.
        """
        data, reported = self.data, False
        for _ in range(_MAX_REPAIRS):
            try:
                return model.model_validate(data)
            except ValidationError as validation_error:
                errors = validation_error.errors(include_url=False)[:MAX_DIAGNOSTICS]
            data = orjson.loads(orjson.dumps(data))  # a copy in which aliases share nothing
            if not reported and sum(self._correct_key(model, data, error) for error in errors):
                continue
            if not reported:
                reported_positions = {(diagnostic.line, diagnostic.column) for diagnostic in self.diagnostics}
                diagnostics = (self._describe_error(model, error) for error in errors)
                self.diagnostics += [
                    diagnostic
                    for diagnostic in diagnostics
                    if (diagnostic.line, diagnostic.column) not in reported_positions
                ]
                reported = True
            for error in reversed(errors):
                _replace_invalid_value(data, error["loc"], get_placeholder)
        return None

    def _correct_key(self, model: type[BaseModel], data: Any, error: ErrorDetails) -> bool:
        """Rename a misspelled key in `data` to the one it resembles, so that its value is still validated."""
        if error["type"] != "extra_forbidden":
            return False
        location, key = error["loc"][:-1], str(error["loc"][-1])
        mapping, remaining_steps = _follow_path(data, location)
        intended_key = find_closest(key, _get_allowed_keys(model, location))
        if remaining_steps or intended_key is None or intended_key in mapping or mapping.get(key) is None:
            return False
        self.diagnostics.append(self._describe_error(model, error))
        mapping[intended_key], self._misspelled_keys[(*location, intended_key)] = mapping.pop(key), key
        return True

    def _describe_error(self, model: type[BaseModel], error: ErrorDetails) -> Diagnostic:
        """Convert the pydantic `error` into a diagnostic with a suggestion."""
        location, actual = error["loc"], error["input"]
        key = next((step for step in reversed(location) if isinstance(step, str)), "the file")
        if not location and actual is None:
            return self.create_diagnostic(
                location, "the file is empty", f"its keys are: {', '.join(_get_allowed_keys(model, ()))}"
            )
        if error["type"] == "extra_forbidden":
            known_keys = _get_allowed_keys(model, location[:-1])
            was_split = actual is None and not (key.isidentifier() and suggest_name(key, known_keys))
            hint = (
                _QUOTE_HINT
                if was_split
                else suggest_name(key, known_keys) or f"expected one of: {', '.join(known_keys)}"
            )
            return self.create_diagnostic(location, f"unknown key '{key}'", hint, on_key=True)
        if error["type"] == "missing":
            return self.create_diagnostic(location[:-1], f"'{key}' is missing", "add it", on_key=True)
        hint = ""
        if error["type"] == "literal_error":
            hint = suggest_name(str(actual), re.findall("'(.*?)'", error["msg"]))
        elif error["type"] in ("string_type", "value_error") and isinstance(actual, dict) and len(actual) == 1:
            hint = "" if _get_allowed_keys(model, location) else _QUOTE_HINT
        elif error["type"] == "string_type" and actual is not None:
            hint = "put it in quotes"
        elif error["type"] in ("int_type", "float_type", "bool_type") and isinstance(actual, str):
            hint = "write true or false" if error["type"] == "bool_type" else "write digits, without quotes"
        cause = re.sub("^Value error, ", "", error["msg"]).replace("Input should be", "expected")
        cause = re.sub(r"a valid dictionary.*", "a mapping", cause).replace("a valid integer", "an integer")
        cause = cause.replace("a valid ", "a ")
        return self.create_diagnostic(location, f"{key}: {cause}", hint)


def sort_diagnostics(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Return `diagnostics` without duplicates, ordered by file and position."""
    return sorted(
        set(diagnostics),
        key=lambda diagnostic: (diagnostic.file, diagnostic.line, diagnostic.column, diagnostic.message),
    )


def _remove_whitespace(lines: list[str]) -> str:
    """Return `lines` joined into one string with all whitespace removed."""
    return "".join("".join(lines).split())


def _follow_path(data: Any, location: YamlPath) -> tuple[Any, YamlPath]:
    """Return the value furthest along `location` in `data`, and the steps that remain."""
    for step_count, step in enumerate(location):
        if step not in (data if type(data) is dict else range(len(data)) if type(data) is list else ()):
            return data, location[step_count:]
        data = data[step]
    return data, ()


def _replace_invalid_value(data: Any, location: YamlPath, get_placeholder: Callable[[YamlPath], Any]) -> None:
    """Replace the value at `location` in `data` with its placeholder, or delete it."""
    while location:
        parent, remaining_steps = _follow_path(data, location[:-1])
        step, value = location[-1], get_placeholder(location)
        if not remaining_steps and type(parent) is list and type(step) is int:
            del parent[step:]  # with what follows, which would otherwise be reported in the wrong place
            return
        if not remaining_steps and type(parent) is dict and (value is not None or step in parent):
            if value is None:
                del parent[step]
            else:
                parent[step] = value
            return
        location = location[:-1]


def _get_allowed_keys(annotation: Any, location: YamlPath) -> list[str]:
    """Return the keys that the model at `location` within `annotation` accepts."""
    if isinstance(annotation, type) and not typing.get_args(annotation) and issubclass(annotation, BaseModel):
        fields = {info.alias or name: info.annotation for name, info in annotation.model_fields.items()}
        return _get_allowed_keys(fields.get(str(location[0])), location[1:]) if location else list(fields)
    type_arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) in (dict, list):
        return _get_allowed_keys(type_arguments[-1], location[1:]) if location else []
    return [key for option in type_arguments for key in _get_allowed_keys(option, location)]
