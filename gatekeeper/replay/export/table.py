"""Decisions as CSV that a spreadsheet shows as text."""

import csv
import re
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TextIO

import orjson

from gatekeeper.expr.template import escape_unprintable
from gatekeeper.replay.export.events import to_trace_event
from gatekeeper.replay.results import DecisionEntry, Entry

_COLUMNS = (
    "time", "file", "run", "session", "position", "tool", "verdict", "rules", "remedy", "shadow_verdict",
    "shadow_rules", "recorded_verdict", "recorded_rules", "outcome",
)  # fmt: skip
_MAX_BUFFERED_BYTES = 16 * 2**20
_CONTENT_COLUMNS = ("args", "message")
# Where the list separator is a semicolon, a cell starts after each. The last four signs are the full-width ones.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def write_csv(entries: Iterable[Entry], stream: TextIO, *, include_content: bool) -> None:
    """Write one row to `stream` for each decision in `entries`, with a last column for each dimension.

    Any decision may add a dimension, so the rows are spooled until the header is known.
    """
    columns = _COLUMNS + _CONTENT_COLUMNS if include_content else _COLUMNS
    dimension_names: dict[str, None] = {}
    with tempfile.SpooledTemporaryFile(_MAX_BUFFERED_BYTES) as spool:
        for entry in entries:
            if isinstance(entry, DecisionEntry):
                row = to_trace_event(entry, include_content=include_content)
                row |= {"time": _format_timestamp(entry.time), "file": entry.run.file, "run": entry.run.position}
                dimension_names.update(dict.fromkeys(entry.dimensions))
                values = (*map(row.get, columns), *map(entry.dimensions.get, dimension_names))
                spool.write(orjson.dumps(list(map(_format_cell, values)), option=orjson.OPT_APPEND_NEWLINE))
        header = [*columns, *map(_format_cell, dimension_names)]
        writer = csv.writer(stream, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(header)
        spool.seek(0)
        writer.writerows(cells + [""] * (len(header) - len(cells)) for cells in map(orjson.loads, spool))


def _format_timestamp(seconds: float) -> str:
    """Return the Unix time `seconds` in ISO 8601 UTC, or as a plain number if it is out of range."""
    try:
        return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    except (ValueError, OverflowError, OSError):
        return str(seconds)


def _format_cell(value: object) -> str:
    """Format `value` as cell text that a spreadsheet does not evaluate as a formula."""
    if isinstance(value, dict):
        value = orjson.dumps(value, str).decode()
    elif isinstance(value, list):
        value = " ".join(value)
    return "" if value is None else _FORMULA_START.sub("'", escape_unprintable(str(value)))
