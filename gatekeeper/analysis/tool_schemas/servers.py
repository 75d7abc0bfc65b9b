"""Lists the tools of live MCP servers through the proxy's relay, so it supports the same servers."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from gatekeeper.analysis.tool_schemas.listing import ToolSchema, parse_tool_list, raise_source_error
from gatekeeper.integrations.mcp.config import UpstreamFactory, read_server_config
from gatekeeper.integrations.mcp.messages import RpcError, describe_failure
from gatekeeper.integrations.mcp.server_connection import ServerConnection, index_by_key
from gatekeeper.integrations.mcp.tool_lock import Definitions, ToolLock, add_pins, get_default_lock_path
from gatekeeper.integrations.mcp.upstream import ProcessUpstream


def fetch_server_tools(
    name: str, server: str | Sequence[str], headers: Mapping[str, str], timeout_seconds: float
) -> list[ToolSchema]:
    """Return the tools of `server`, a URL or a command. `name` identifies it in errors."""
    create_upstream: UpstreamFactory = partial(ProcessUpstream, server)
    if isinstance(server, str):
        from gatekeeper.integrations.mcp.http_upstream import HttpUpstream

        create_upstream = partial(HttpUpstream, server, headers)
    return list(parse_tool_list(name, [asyncio.run(_fetch_tool_list(name, create_upstream, timeout_seconds))]))


def fetch_configured_definitions(file: str, timeout_seconds: float) -> Definitions:
    """Return the tool definitions of each server in the `mcpServers` file `file`."""
    factories = read_server_config(file)

    async def fetch_all() -> list[list[Any]]:
        """Return each server's tool list, fetched concurrently."""
        return await asyncio.gather(
            *(_fetch_tool_list(f"{file}: {name}", factory, timeout_seconds) for name, factory in factories.items())
        )

    return {name: index_by_key(tools, "name") for name, tools in zip(factories, asyncio.run(fetch_all()), strict=True)}


def fetch_configured_tools(file: str, timeout_seconds: float) -> list[ToolSchema]:
    """Return the tools of the servers in the `mcpServers` file `file`, under the names that the proxy offers."""
    pins = ToolLock(get_default_lock_path(file)).read_pins()
    definitions = fetch_configured_definitions(file, timeout_seconds)
    add_pins(pins, definitions)
    tools = [
        definition | {"name": pins[server][tool]["name"]}
        for server, server_tools in definitions.items()
        for tool, definition in server_tools.items()
    ]
    return list(parse_tool_list(file, [tools]))


async def _fetch_tool_list(name: str, create_upstream: UpstreamFactory, timeout_seconds: float) -> list[Any]:
    """Return the tools of the server that `create_upstream` connects to, or raise InputError under `name`."""
    try:
        async with ServerConnection(create_upstream()).open(timeout_seconds) as connection:
            if connection.initialize_result.get("capabilities") and not connection.has_capability("tools"):
                return []
            return await asyncio.wait_for(connection.fetch_items("tools/list", "tools"), timeout_seconds)
    except TimeoutError:
        raise_source_error(name, f"the server did not list its tools within {timeout_seconds:g} s")
    except RpcError as error:
        raise_source_error(name, f"the server did not list its tools: {describe_failure(error)}")
