"""Read the JSON documents in a file. JSON, JSON Lines and compression are detected from the content."""

import codecs
import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import orjson

from gatekeeper.errors import Diagnostic
from gatekeeper.tracing.compressed import open_decompressed

# The maximum decompressed size of one line, or of one value that spans many lines.
MAX_DOCUMENT_BYTES = 128 * 2**20
MAX_CONSECUTIVE_ERRORS = 1_000

_CHUNK_BYTES = 2**16
_ZIP_MAGIC = b"PK\x03\x04"
_JSON_ERROR_MESSAGES = {
    "not valid UTF-8": "it is not UTF-8 text",
    "depth": "it is nested deeper than the limit of 1,024",
    "content after document": "more follows the value; in JSON Lines, end each line with LF or CRLF",
}
_NONBLANK = re.compile(rb"\S")
# No single JSON value holds a closing bracket and then an opening one without a comma between them.
_NEXT_RECORD = re.compile(rb"[}\]](?<!\n.)\s*\n[{\[]")
_RECORD_LINE = re.compile(rb"(?:\A\s*|\n)[{\[].*[}\]][ \t\r]*(?:\n|\Z)")

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class JsonDocument:
    """One JSON value and the line, from 1, on which it starts."""

    line: int
    value: Any
    # In a rotated trace `line` counts through all parts, and this is the part and the line within it.
    origin: tuple[str, int] | None = None


def read_documents(
    path: str | os.PathLike[str], max_bytes: int = MAX_DOCUMENT_BYTES
) -> Iterator[JsonDocument | Diagnostic]:
    """Stream the JSON documents in `path`, yielding a Diagnostic for each error instead of raising.

    Reading continues after a malformed line. It stops at corrupt gzip data or a document over `max_bytes`.
    """
    return limit_consecutive_errors(_DocumentReader(os.fspath(path), max_bytes).read_documents())


def read_parts(parts: Iterable[str]) -> Iterator[JsonDocument | Diagnostic]:
    """Stream the documents of the files `parts` as one file."""
    line = 0
    for part in parts:
        offset = line
        for item in read_documents(part):
            line = max(line, offset + item.line)
            yield JsonDocument(line, item.value, (part, item.line)) if isinstance(item, JsonDocument) else item


def limit_consecutive_errors(items: Iterable[T | Diagnostic]) -> Iterator[T | Diagnostic]:
    """Yield `items`, stopping after more than MAX_CONSECUTIVE_ERRORS consecutive diagnostics."""
    error_count = 0
    for item in items:
        error_count = error_count + 1 if isinstance(item, Diagnostic) else 0
        yield item
        if error_count > MAX_CONSECUTIVE_ERRORS and isinstance(item, Diagnostic):
            message = f"past the limit of {MAX_CONSECUTIVE_ERRORS:,} errors in a row, so the rest is not read"
            yield Diagnostic(item.file, item.line, 0, message)
            return


class _DocumentReader:
    """Reads one file in a single pass, so that it may be a pipe."""

    def __init__(self, file: str, max_bytes: int) -> None:
        self._file = file
        self._max_bytes = max_bytes
        self._read_error: Diagnostic | None = None

    def read_documents(self) -> Iterator[JsonDocument | Diagnostic]:
        """Yield the file's documents and diagnostics, detecting a ZIP archive, JSON Lines or one JSON value."""
        chunks, head = self._read_chunks(), bytearray()
        for chunk in chunks:
            head += chunk
            if head.startswith(_ZIP_MAGIC):
                yield from self._read_archive()
                return
            if b"\n" in chunk and _NEXT_RECORD.search(chunk):
                yield from self._stream_lines(chain([head.removeprefix(codecs.BOM_UTF8)], chunks))
                break
            if len(head) > self._max_bytes:
                yield self._create_size_diagnostic(1)
                return
        else:
            yield from self._parse_whole_file(head.removeprefix(codecs.BOM_UTF8))
        if self._read_error:
            yield self._read_error

    def _read_archive(self) -> Iterator[JsonDocument | Diagnostic]:
        """Yield each sample of an Inspect `.eval` archive as a document, or a diagnostic if it is unreadable."""
        from gatekeeper.replay.archives import read_samples

        try:
            for text in read_samples(self._file, self._max_bytes):
                yield self._parse_document(bytearray(text), 1)
        except ValueError as error:
            yield Diagnostic(self._file, 0, 0, str(error))

    def _read_chunks(self) -> Iterator[bytes]:
        """Yield the decompressed bytes; on failure, stop and set `_read_error`."""
        line = 0
        try:
            with open_decompressed(self._file) as stream:
                line = 1
                # read() would discard the data decompressed before a corrupt block.
                while chunk := stream.read1(_CHUNK_BYTES):
                    line += chunk.count(b"\n")
                    yield chunk
        except EOFError:
            self._read_error = Diagnostic(self._file, line, 0, "the gzip data is cut short")
        except (gzip.BadGzipFile, zlib.error) as error:
            self._read_error = Diagnostic(self._file, line, 0, f"the gzip data is damaged: {error}")
        except OSError as error:
            self._read_error = Diagnostic(self._file, line, 0, f"cannot be read: {error.strerror}")

    def _parse_whole_file(self, text: bytearray) -> Iterator[JsonDocument | Diagnostic]:
        """Parse `text`, which has no two consecutive records: one value, or JSON Lines with invalid lines."""
        if not (start := _NONBLANK.search(text)):
            return
        parsed = self._parse_document(text, 1)
        if isinstance(parsed, JsonDocument):
            yield JsonDocument(1 + text.count(b"\n", 0, start.start()), parsed.value)
        elif _RECORD_LINE.search(text):
            yield from self._stream_lines([text])
        elif not self._read_error:
            yield parsed

    def _stream_lines(self, chunks: Iterable[bytes | bytearray]) -> Iterator[JsonDocument | Diagnostic]:
        """Split `chunks` into lines and parse each line as a document."""
        pending, line = bytearray(), 1
        for chunk in chunks:
            pending += chunk
            # Blank chunks accumulate too, so that the limit also ends an endless run of newlines.
            if b"\n" in chunk and not chunk.isspace():
                complete_lines, _, pending = pending.rpartition(b"\n")
                yield from self._parse_lines(complete_lines, line)
                line += complete_lines.count(b"\n") + 1
            if len(pending) > self._max_bytes:
                self._read_error = self._create_size_diagnostic(line)
                return
        for parsed in self._parse_lines(pending, line):
            if isinstance(parsed, JsonDocument) or not self._read_error:  # a truncated last line is already reported
                yield parsed

    def _parse_lines(self, text: bytearray, line: int) -> Iterator[JsonDocument | Diagnostic]:
        """Parse each non-blank line of `text`, whose first line has the number `line`."""
        offset = 0
        while match := _NONBLANK.search(text, offset):
            start = text.rfind(b"\n", 0, match.start()) + 1
            line += text.count(b"\n", offset, start)
            offset = text.find(b"\n", start) % (len(text) + 1)  # the end of `text` if there is no newline
            content = text[start:offset].rstrip()
            yield (
                self._create_size_diagnostic(line)
                if len(content) > self._max_bytes
                else self._parse_document(content, line)
            )

    def _parse_document(self, text: bytearray, line: int) -> JsonDocument | Diagnostic:
        """Parse the JSON `text`, which starts on `line`; return a diagnostic if it is invalid."""
        try:
            return JsonDocument(line, orjson.loads(text))
        except orjson.JSONDecodeError as error:
            # json accepts NaN and huge integers, so such an argument invalidates one call and not the whole run.
            with suppress(ValueError, RecursionError):
                return JsonDocument(line, json.loads(text))
            cause = next(
                (message for fragment, message in _JSON_ERROR_MESSAGES.items() if fragment in error.msg), error.msg
            )
            return Diagnostic(self._file, line + error.lineno - 1, error.colno, f"not valid JSON: {cause}")

    def _create_size_diagnostic(self, line: int) -> Diagnostic:
        return Diagnostic(self._file, line, 0, f"over the size limit of {self._max_bytes:,} bytes a document")
