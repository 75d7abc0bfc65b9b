"""Tool schemas in a JSON, JSON Lines or YAML file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gatekeeper.analysis.tool_schemas.listing import ToolSchema, parse_tool_list, raise_source_error
from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.policy.yaml_reader import YamlError, parse_generated_scalar, read_yaml
from gatekeeper.replay.work_items import YAML_SUFFIXES

MAX_BYTES = 64 * 1024 * 1024
_NEXT_VALUE = re.compile(r"\S").search


def read_file_tools(file: str) -> list[ToolSchema]:
    """Return the tools defined in the JSON, JSON Lines or YAML `file`. Raise InputError if it is invalid."""
    text = _read_text(file)
    try:
        data = (
            read_yaml(text, parse_generated_scalar)
            if file.lower().endswith(YAML_SUFFIXES)
            else list(_parse_json_values(text))
        )
        return list(parse_tool_list(file, data or []))
    except json.JSONDecodeError as error:
        raise InputError([Diagnostic(file, error.lineno, error.colno, f"not valid JSON: {error.msg}")]) from None
    except YamlError as error:
        raise InputError([Diagnostic(file, error.line, error.column, error.message)]) from None
    except (RecursionError, ValueError):
        raise_source_error(file, "it is nested too deeply, or holds a number that is too long")


def _read_text(file: str) -> str:
    """Return the decoded contents of `file`. Raise InputError if it is unreadable, not text or over MAX_BYTES."""
    try:
        with Path(file).open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise_source_error(file, f"larger than the limit of {MAX_BYTES >> 20} MiB")
        # PowerShell's `>` writes UTF-16.
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise_source_error(file, "the file is not UTF-8 text", "save it as UTF-8; a server's command goes after --")
    except OSError as error:
        raise_source_error(file, f"cannot read the file: {error.strerror}")


def _parse_json_values(text: str) -> Iterator[Any]:
    """Yield each of the consecutive JSON values in `text`."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NEXT_VALUE(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value
