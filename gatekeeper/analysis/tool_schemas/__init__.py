"""Reads tool definitions from a schema file, a Python module or a live MCP server.

`read_tools` dispatches on the kind of source and returns a `ToolSchema` for each tool.
"""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from gatekeeper.analysis.tool_schemas.files import read_file_tools
from gatekeeper.analysis.tool_schemas.listing import ToolSchema, raise_source_error
from gatekeeper.integrations.mcp.config import is_server_config
from gatekeeper.replay.work_items import INPUT_SUFFIXES

__all__ = ["DEFAULT_TIMEOUT_SECONDS", "ToolSchema", "ToolSource", "format_source_name", "read_tools"]

ToolSource = str | os.PathLike[str] | Sequence[str]

# Seconds for a server to start and list its tools.
DEFAULT_TIMEOUT_SECONDS = 30.0


def read_tools(
    source: ToolSource, *, headers: Mapping[str, str] | None = None, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> list[ToolSchema]:
    """Return the tools of `source`: a schema or `mcpServers` file, `file.py[:name]`, `module[:name]`, URL or command.

    Python is imported and a command is run, but no tool is called. Raise InputError on failure or if there are no
    tools.
    """
    name, source = format_source_name(source), _normalize_source(source)
    if headers and not _is_url(source):
        raise_source_error(name, "only a server's URL takes headers")
    if not isinstance(source, str) or _is_url(source):
        from gatekeeper.analysis.tool_schemas.servers import fetch_server_tools

        tools = fetch_server_tools(name, source, headers or {}, timeout_seconds)
    elif _is_python_source(source):
        from gatekeeper.analysis.tool_schemas.functions import load_python_tools

        tools = load_python_tools(source)
    elif is_server_config(source):
        from gatekeeper.analysis.tool_schemas.servers import fetch_configured_tools

        tools = fetch_configured_tools(source, timeout_seconds)
    else:
        tools = read_file_tools(source)
    if not tools:
        raise_source_error(name, "it has no tools")
    by_name: dict[str, ToolSchema] = {}
    for tool in tools:
        if by_name.setdefault(tool.name, tool) != tool:
            raise_source_error(name, f"two different tools are named {tool.name!r}", "keep one of them")
    return list(by_name.values())


def format_source_name(source: ToolSource) -> str:
    """Return a display name for `source`, without a URL's path or a command's arguments.

    Those may contain a credential.
    """
    source = _normalize_source(source)
    if not isinstance(source, str):
        return Path(source[0]).name
    if _is_url(source):
        scheme, _, rest = source.partition("://")
        return f"{scheme}://{rest.replace('?', '/').replace('#', '/').partition('/')[0].rpartition('@')[2]}"
    return source


def _normalize_source(source: ToolSource) -> str | Sequence[str]:
    """Convert a path to a string, and split a command passed as one string into its arguments."""
    if not isinstance(source, str):
        return os.fspath(source) if isinstance(source, os.PathLike) else source
    try:
        words = shlex.split(source)
    except ValueError:
        return source
    return words if len(words) > 1 and shutil.which(words[0]) and not os.path.lexists(source) else source


def _is_url(source: ToolSource) -> bool:
    """Return whether `source` is an HTTP or HTTPS URL."""
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def _is_python_source(source: str) -> bool:
    """Return whether `source` names a `.py` file or a dotted module, with an optional `:name`."""
    if source.endswith(".py") or source.rpartition(":")[0].endswith(".py"):
        return True
    is_dotted = all(map(str.isidentifier, source.replace(":", ".", 1).split(".")))
    return is_dotted and not source.lower().endswith(INPUT_SUFFIXES) and not Path(source).is_file()
