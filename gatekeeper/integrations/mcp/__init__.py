"""The MCP proxy that `gatekeeper mcp` runs between a client and an upstream server.

`stdio_server` or `http_server` passes each client message to a `Relay`, which tracks a request as an `Exchange`.
`calls` runs `tools/call` through the gate. `VersionBridge` translates between the handshake and stateless protocol
versions, and an `Upstream` (a child process or a URL) carries the request to the server. With `--config`, the upstream
is a `ServerGroup`: it routes each request to a server that a `ServerSupervisor` keeps connected, and `tool_lock`
decides which tools it offers.
"""
