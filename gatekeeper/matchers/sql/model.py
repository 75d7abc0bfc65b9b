"""The result types of SQL analysis."""

from typing import NamedTuple


class Statement(NamedTuple):
    """The effects of one statement. A field is None if undetermined, as with an unknown function."""

    kind: str
    read_only: bool | None
    missing_where: bool
    tables: tuple[str, ...] | None
    written_tables: tuple[str, ...] | None
    schemas: tuple[str, ...] | None


# The statements of a text, as one dialect parses it.
DialectParse = tuple[Statement, ...]
