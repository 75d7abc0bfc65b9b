"""Optional dependencies."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gatekeeper.errors import GatekeeperError


class MissingExtraError(GatekeeperError, ImportError):
    """A feature needs a package that is not installed."""


class IncompatibleExtraError(GatekeeperError, ImportError):
    """The installed version of a framework lacks a name that its adapter reads."""


def require_private_names(extra: str, owner: object, *names: str) -> None:
    """Raise IncompatibleExtraError unless `owner`, a class or function of `extra`, defines each of `names`."""
    import inspect

    # An instance attribute shows in the code of `__init__`, and a nested function in its parent's constants.
    code = getattr(inspect.unwrap(owner.__init__ if isinstance(owner, type) else owner), "__code__", None)  # type: ignore[misc,arg-type,unused-ignore]
    defined = {*dir(owner), *(code.co_names if code else ())}
    defined.update(constant.co_name for constant in (code.co_consts if code else ()) if inspect.iscode(constant))
    if missing := [name for name in names if name not in defined]:
        raise IncompatibleExtraError(
            f"{getattr(owner, '__qualname__', owner)} has no {', '.join(missing)}, which the {extra} adapter needs. "
            f"Install a supported version: {_format_install_command(extra)}"
        )


def _format_install_command(extra: str) -> str:
    # This interpreter's pip keeps the installed gatekeeper, wherever it came from, and adds only the extra.
    return f'{shlex.quote(sys.executable)} -m pip install "gatekeeper-middleware[{extra}]"'


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an ImportError in the block into an error that names `extra` and its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = _format_install_command(extra)
        raise MissingExtraError(f"{error.name} is not installed. The {extra} extra has it: {command}") from error
    except ImportError as error:
        if isinstance(error, GatekeeperError):
            raise
        command = _format_install_command(extra)
        raise IncompatibleExtraError(
            f"{error}. Install a version that the {extra} extra supports: {command}"
        ) from error
