"""Adapters that put a gate between a host (a framework, a coding agent, an MCP or HTTP client) and its tools.

An adapter translates the host's tool call into a `ToolCall` for `execution.invoke`, and the result back. The framework
modules share `adapter.Adapter`, which resolves the session, forwards approval responses and returns an `AdapterReply`.
`hooks`, `mcp` and `http` implement the commands `hook`, `mcp` and `serve`. Third-party dependencies are optional
extras.
"""
