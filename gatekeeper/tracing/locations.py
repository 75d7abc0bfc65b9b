"""Gives local paths and fsspec URLs, such as s3://bucket/logs, one interface."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, RawIOBase
from pathlib import Path
from typing import Any, cast

from gatekeeper.errors import GatekeeperError
from gatekeeper.extras import require_extra

# One letter would be a Windows drive.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_CREDENTIALS = re.compile(r"://[^/]*:[^/]*@|^https?://[^?]*\?", re.IGNORECASE)
_BUFFER_BYTES = 2**20


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def to_path(location: str) -> Path:
    """Return `location` as a Path, or for a URL as an object with the same methods."""
    if not is_url(location):
        return Path(location)
    if _CREDENTIALS.search(location):  # results and errors name their file
        raise GatekeeperError("an input URL cannot hold a password or a query: give credentials in the environment")
    with require_extra("remote"):
        from upath import UPath
    try:
        path = UPath(location)
        path.fs  # noqa: B018 (it imports the protocol's package)
    except (ImportError, ValueError) as error:
        raise GatekeeperError(f"cannot open {location}: {error}") from None
    return cast(Path, path)


def clear_listing_cache(location: str) -> None:
    """Discard the cached listings for the URL `location`. With an outdated size, a file would be read only in part."""
    if is_url(location):
        cast(Any, to_path(location)).fs.invalidate_cache()


@contextmanager
def convert_remote_errors() -> Iterator[None]:
    """Raise the errors of a storage client, which have its own types, as an OSError with a `strerror`."""
    try:
        yield
    except GatekeeperError:
        raise
    except FileNotFoundError:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
    except Exception as error:
        raise OSError(errno.EIO, getattr(error, "strerror", None) or str(error) or type(error).__name__) from error


def open_binary(location: str) -> BufferedReader:
    """Open the file or URL `location` for reading. Every failure to read it is an OSError."""
    if not is_url(location):
        return Path(location).open("rb")
    with convert_remote_errors():
        return BufferedReader(_RemoteReader(to_path(location).open("rb")), _BUFFER_BYTES)


class _RemoteReader(RawIOBase):
    """Reads an fsspec file, raising the storage client's errors as OSError."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with convert_remote_errors():
            chunk = self._file.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def close(self) -> None:
        self._file.close()
        super().close()
