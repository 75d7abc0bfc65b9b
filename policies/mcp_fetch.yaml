# Labels for mcp-server-fetch. The URL itself can carry data out.
version: 1
name: mcp_fetch
include: [provenance]

tools:
  fetch: {read_only: true, labels: {untrusted: true, external: [url]}}
