"""Finds and orders the parts that log rotation has made of a trace."""

import re
import zlib
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from gatekeeper.tracing.compressed import open_decompressed
from gatekeeper.tracing.locations import convert_remote_errors, to_path

# Other compression formats match too, so that such a part is reported as unreadable rather than omitted.
_PART_NAME = re.compile(r"(.*?)(?:[._-](\d[\d_T:-]*))?(?:\.(?:gz|bz2|xz|zst))?", re.DOTALL)
# An index or date before the extension. `run-1.jsonl` and `trace.PID.jsonl` are separate traces and do not match.
_INFIX_PART_NAME = re.compile(r"(.+?)(?:\.(\d{1,3})|[._-](\d{4}-?\d\d-?\d\d[\d_T:.-]*))(\.[A-Za-z]+)", re.DOTALL)
_EVENT_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{"v": ?\d+, ?"event"')
_EVENT_TIME = re.compile(rb'"time": ?(-?\d+(?:\.\d+)?)')
_HEAD_BYTES = 4096
_MAX_INDEX_DIGITS = 5


def split_part_name(name: str) -> tuple[str, str]:
    """Return the name that the file `name` had before rotation, and its rotation index or date."""
    match = _PART_NAME.fullmatch(name)
    assert match
    return match[1], match[2] or ""


def _split_part_path(path: Path) -> tuple[str, str]:
    """Split as `split_part_name` does, and also `trace.1.jsonl` if `trace.jsonl` is in the same directory."""
    base_name, label = split_part_name(path.name)
    match = None if label else _INFIX_PART_NAME.fullmatch(base_name)
    if match and path.with_name(match[1] + match[4]).exists():
        return match[1] + match[4], match[2] or match[3]
    return base_name, label


def _parse_index(label: str) -> int | None:
    """Return the rotation `label` as an integer index, or None if it is a date or empty."""
    return int(label) if label.isdecimal() and len(label) <= _MAX_INDEX_DIGITS else None


def find_missing_indexes(parts: list[str]) -> list[range]:
    """Return the ranges of rotation indexes that are missing between `parts`, which are ordered oldest first."""
    labels = [_split_part_path(to_path(part))[1] for part in parts]
    indexes = [index for index in map(_parse_index, labels) if index is not None]
    # Unless the indexes ascend with time, the newest rotated part has index 1 (or 0).
    if indexes and indexes[0] >= indexes[-1] and not labels[-1]:
        indexes.append(0)
    return [range(low + 1, high) for low, high in pairwise(sorted(indexes)) if high - low > 1]


def find_parts(file: str) -> list[str]:
    """Return the older rotated parts of the trace `file`, oldest first, and then `file`."""
    return group_parts([file])[file]


def group_parts(files: list[str]) -> dict[str, list[str]]:
    """Map each of `files` to its older parts and itself, omitting those that are an older part of another."""
    directories: dict[Path, dict[str, list[Path]]] = {}
    streams = {}
    for file in files:
        path = to_path(file)
        if path.parent not in directories:
            directories[path.parent] = _index_directory(path.parent)
        siblings = directories[path.parent].get(_split_part_path(path)[0], [])
        streams[file] = [*map(str, _select_older_parts(path, siblings)), file]
    older = {to_path(part).absolute() for parts in streams.values() for part in parts[:-1]}
    return {file: parts for file, parts in streams.items() if to_path(file).absolute() not in older}


def _index_directory(directory: Path) -> dict[str, list[Path]]:
    """Group the files in `directory` by their name before rotation. An unreadable directory is empty."""
    index: dict[str, list[Path]] = {}
    with suppress(OSError), convert_remote_errors():
        for path in directory.iterdir():
            index.setdefault(_split_part_path(path)[0], []).append(path)
    return index


def _select_older_parts(path: Path, siblings: list[Path]) -> list[Path]:
    """Return those of `siblings` that are earlier rotated parts of the trace `path`, oldest first."""
    if len(siblings) < 2:
        return []
    heads = {sibling: _read_head(sibling) for sibling in siblings if sibling.is_file()}
    if path not in heads or not any(map(_EVENT_START.match, heads.values())):
        return []
    for plain in list(heads):
        # `gzip --keep` leaves two copies of one part.
        compressed = plain.with_name(f"{plain.name}.gz")
        if plain in heads and heads.get(compressed) == heads[plain]:
            del heads[plain if compressed == path else compressed]
    ordered = sorted(heads, key=lambda part: _make_sort_key(part, heads[part]))
    return ordered[: ordered.index(path)]


def _read_head(path: Path) -> bytes:
    """Return the first decompressed bytes of `path`, or b"" if it is unreadable."""
    try:
        with open_decompressed(str(path)) as stream:
            return stream.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error):  # reported when the part is read
        return b""


def _make_sort_key(part: Path, head: bytes) -> tuple[bool, float, bool, int, str]:
    """Order by the first event's time, then by descending index or ascending date. The active file is last."""
    base_name, label = _split_part_path(part)
    time = _EVENT_TIME.search(head)
    index = _parse_index(label) or 0
    return part.name == base_name, float(time[1]) if time else 0, not label, -index, part.name
