"""Write output files atomically, with owner-only permissions, and never over an input."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, TextIO

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.replay.work_items import YAML_SUFFIXES, list_work_items
from gatekeeper.tracing.locations import is_url


def check_not_input(output: Path, inputs: Iterable[str]) -> None:
    """Raise InputError if `output` is one of the files under `inputs`."""
    files = (
        Path(file)
        for work_item in list_work_items([path for path in inputs if not is_url(path)])
        for file in (*work_item.older_parts, work_item.file)
    )
    if output.exists() and any(file.exists() and output.samefile(file) for file in files):
        _raise_output_error(output, "this is an input, and is not overwritten", "name another file")


def check_replay_output(output: Path, paths: Iterable[str], policy: str | None) -> None:
    """Raise InputError if `output` is an input or cannot be written; call this before a long replay."""
    if re.match(r"[a-z0-9]{2,}:/", str(output)):
        _raise_output_error(output, "output cannot go to a URL", "name a local file")
    check_not_input(output, filter(None, [*paths, policy]))
    # Which policies the inputs name or include is known only once they are replayed.
    if output.name.lower().endswith(YAML_SUFFIXES):
        _raise_output_error(output, "this is the name of a policy or a scenario", "name another file")
    descriptor, temporary_path = _create_temporary_file(output)
    os.close(descriptor)
    Path(temporary_path).unlink()


@contextmanager
def open_atomic_writer(output: Path, *, private: bool = True) -> Iterator[TextIO]:
    """Yield a stream to a temporary file that replaces `output` if the block succeeds.

    Unless `private`, the file gets the permissions of the one that it replaces, or the umask default.
    """
    descriptor, temporary_path = _create_temporary_file(output)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as stream:
            yield stream
        if not private:
            os.umask(umask := os.umask(0o077))
            Path(temporary_path).chmod(output.stat().st_mode if output.exists() else 0o666 & ~umask)
        Path(temporary_path).replace(output)
    finally:
        Path(temporary_path).unlink(missing_ok=True)


def _create_temporary_file(output: Path) -> tuple[int, str]:
    """Create a temporary file next to `output` and return its descriptor and path.

    Raise InputError if `output` exists and is not a regular file, or if its directory is not writable.
    """
    if output.is_dir():
        _raise_output_error(output, "this is a directory", "expected the path of a file")
    # Renaming would replace a special file such as /dev/null or /dev/stdout with a regular file.
    if output.is_symlink() or (output.exists() and not output.is_file()):
        _raise_output_error(
            output, "this is a link, a pipe or a device, and is not replaced", "expected a regular file"
        )
    try:
        return tempfile.mkstemp(dir=output.parent, prefix=f".{output.name}.")
    except OSError as error:
        _raise_output_error(output, f"cannot write the file: {error.strerror}")


def _raise_output_error(output: Path, message: str, suggestion: str = "") -> NoReturn:
    raise InputError([Diagnostic(str(output), 0, 0, message, suggestion)]) from None
