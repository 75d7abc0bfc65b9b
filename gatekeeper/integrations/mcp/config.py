"""Reads the `mcpServers` file that MCP clients use."""

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.integrations.mcp.messages import print_warning
from gatekeeper.integrations.mcp.upstream import ProcessUpstream, Upstream
from gatekeeper.state.payloads import Json

UpstreamFactory = Callable[[], Upstream]

# VS Code uses the second.
_SERVER_MAP_KEYS = ("mcpServers", "servers")
_MAX_BYTES = 16 * 2**20
_URL_KEYS = ("url", "httpUrl", "serverUrl")
_FILTER_KEYS = ("disabledTools", "excludeTools", "includeTools")
_COMMENT = r"//[^\n]*+|(?>/\*.*?(?:\*/|\Z))"
# A string, or else a comment or trailing comma, which editors accept in these files.
_STRING_OR_EXTENSION = re.compile(rf'("(?:[^"\\]|\\.)*+"?)|{_COMMENT}|,(?=(?:\s|{_COMMENT})*+[\]}}])', re.DOTALL)
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")


def is_server_config(file: str) -> bool:
    """Return whether `file` is a JSON object with a map of servers."""
    try:
        # Reading a pipe would consume it.
        return Path(file).is_file() and Path(file).stat().st_size < _MAX_BYTES and _read_entries(file) is not None
    except InputError:
        return False


def read_server_config(file: str) -> dict[str, UpstreamFactory]:
    """Return by name a factory for each enabled server in `file`. Raise InputError if an entry is invalid."""
    entries = _read_entries(file)
    if entries is None:
        raise InputError([Diagnostic(file, 0, 0, 'expected a JSON object with an "mcpServers" object')])
    factories = {}
    for name, entry in entries.items():
        try:
            if type(entry) is not dict:
                raise ValueError("expected an object")
            if any(type(entry.get(key, False)) is not bool for key in ("disabled", "enabled")):
                raise ValueError('"disabled" and "enabled" must be true or false, without quotes')
            if entry.get("disabled") is True or entry.get("enabled") is False or _is_this_proxy(entry):
                continue
            if entry.get("type") == "sse":
                print_warning(f"the server {name!r} is skipped: the HTTP+SSE transport is not supported")
                continue
            for key in filter(entry.get, _FILTER_KEYS):
                print_warning(f'"{key}" of the server {name!r} is ignored: deny those tools in the policy')
            factories[name] = _create_factory(entry)
        except ValueError as error:
            raise InputError([Diagnostic(file, 0, 0, f"the server {name!r}: {error}")]) from None
    if not factories:
        raise InputError([Diagnostic(file, 0, 0, "it lists no enabled server")])
    return factories


def _read_entries(file: str) -> Json | None:
    """Return the server entries in the JSON `file` by name, or None if it has no map of servers."""
    try:
        content = Path(file).read_bytes()
        text = content.decode(json.detect_encoding(content))
        # Spaces keep the line and column of an error.
        document = json.loads(_STRING_OR_EXTENSION.sub(lambda match: match[1] or re.sub(".", " ", match[0]), text))
    except OSError as error:
        raise InputError([Diagnostic(file, 0, 0, f"cannot be read: {error.strerror}")]) from None
    except json.JSONDecodeError as error:
        raise InputError([Diagnostic(file, error.lineno, error.colno, f"not valid JSON: {error.msg}")]) from None
    except (ValueError, RecursionError):
        raise InputError([Diagnostic(file, 0, 0, "not valid JSON")]) from None
    maps = map(document.get, _SERVER_MAP_KEYS) if type(document) is dict else ()
    return next((entries for entries in maps if type(entries) is dict), None)


def _is_this_proxy(entry: Json) -> bool:
    """Return whether `entry` runs `gatekeeper mcp --config`, which would start itself without end."""
    return re.search(r"gatekeeper.*'mcp'.*'--config", str([entry.get("command"), entry.get("args")])) is not None


def _create_factory(entry: Json) -> UpstreamFactory:
    """Return the factory for the server `entry`, or raise ValueError."""
    if entry.get("command"):
        if type(arguments := entry.get("args", [])) is not list:
            raise ValueError('"args" must be a list')
        command = [_expand_variables(entry["command"], "command"), *(_expand_variables(a, "args") for a in arguments)]
        directory = _expand_variables(entry["cwd"], "cwd") if entry.get("cwd") else None
        return partial(ProcessUpstream, command, _read_string_map(entry, "env"), directory)
    url = next((_expand_variables(entry[key], key) for key in _URL_KEYS if key in entry), "")
    if not url.startswith(("http://", "https://")):
        raise ValueError('expected a "command", or a "url" that starts with http:// or https://')
    from gatekeeper.integrations.mcp.http_upstream import HttpUpstream
    from gatekeeper.integrations.mcp.oauth import create_auth_factory

    headers = _read_string_map(entry, "headers")
    if not all(re.fullmatch("[ -~]*", name + value) for name, value in headers.items()):
        raise ValueError('each of "headers" must be one line of ASCII')
    if "authorization" in map(str.lower, headers):
        return partial(HttpUpstream, url, headers)
    return partial(HttpUpstream, url, headers, create_auth_factory(url, _read_string_map(entry, "oauth")))


def _read_string_map(entry: Json, key: str) -> dict[str, str]:
    """Return the object `entry[key]` with its values expanded. The items of a list are joined by spaces."""
    if type(mapping := entry.get(key) or {}) is not dict:
        raise ValueError(f'"{key}" must be an object')
    return {
        name: _expand_variables(" ".join(map(str, value)) if type(value) is list else value, key)
        for name, value in mapping.items()
    }


def _expand_variables(value: Any, key: str) -> str:
    """Return the scalar `value` as text, with `${NAME}` and `${NAME:-default}` replaced from the environment."""

    def get_value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name not in os.environ and default is None:
            raise ValueError(f'"{key}" uses the environment variable {name}, which is not set')
        return os.environ.get(name) or default or ""

    if type(value) not in (str, int, float, bool) or "\0" in str(value):
        raise ValueError(f'"{key}" must hold text or a number, with no NUL character')
    return _VARIABLE.sub(get_value, value if type(value) is str else json.dumps(value))
