"""Opens a log that may be compressed with gzip or Zstandard, whatever its name."""

import errno
import gzip
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader, RawIOBase
from typing import Any

from gatekeeper.tracing.locations import open_binary

# Logs shrink about 16 times, and a gzip bomb up to 1,000 times. A small file may shrink as it likes.
MAX_RATIO, FREE_BYTES = 200, 32 * 2**20

_CHUNK_BYTES, _COMPRESSED_CHUNK_BYTES = 2**16, 2**12
_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


@contextmanager
def open_decompressed(file: str) -> Iterator[BufferedIOBase]:
    """Open the path, pipe or URL `file`, decompressing it if needed. Reading a decompression bomb raises OSError."""
    with open_binary(file) as raw:
        head = raw.peek()
        if head.startswith(_GZIP_MAGIC):
            yield BufferedReader(_BoundedReader(raw, gzip.open), _CHUNK_BYTES)
        elif head.startswith(_ZSTD_MAGIC):
            if sys.version_info >= (3, 14):
                from compression import zstd
            else:
                from backports import zstd
            try:
                yield BufferedReader(_BoundedReader(raw, zstd.open), _CHUNK_BYTES)
            except (zstd.ZstdError, EOFError) as error:
                raise OSError(errno.EIO, f"the Zstandard data is damaged: {error}") from None
        else:
            yield raw


class _CountingReader(RawIOBase):
    """Counts the compressed bytes that are read from `source`."""

    def __init__(self, source: BufferedIOBase) -> None:
        self._source, self.count = source, 0

    def readinto(self, buffer: Any) -> int:
        """Read one small chunk into `buffer`, add its size to `count`, and return the size."""
        size = self._source.readinto(memoryview(buffer)[:_COMPRESSED_CHUNK_BYTES])
        self.count += size
        return size


class _BoundedReader(RawIOBase):
    """Buffers output while the compression ratio is suspicious, so that little of a gzip bomb is processed."""

    def __init__(self, raw: BufferedIOBase, open_stream: Callable[[Any], Any]) -> None:
        self._compressed = _CountingReader(raw)
        self._stream = open_stream(self._compressed)
        self._buffer, self._count = bytearray(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` with decompressed bytes. Raise OSError if the compression ratio exceeds MAX_RATIO."""
        while not self._buffer or self._count > MAX_RATIO * self._compressed.count:
            if self._count > max(FREE_BYTES, MAX_RATIO * self._compressed.count):
                cause = f"it unpacks to more than the limit of {MAX_RATIO} times its size; if you trust it, gunzip it"
                raise OSError(errno.EFBIG, cause)
            if not (chunk := self._stream.read1(_CHUNK_BYTES)):
                break
            self._buffer += chunk
            self._count += len(chunk)
        size = min(len(buffer), len(self._buffer))
        buffer[:size] = self._buffer[:size]
        del self._buffer[:size]
        return size
