"""Runs the gate as a hook of Claude Code, Codex or Gemini CLI. The host runs the tools and sends events.

`client` reads an event and passes it to a `HookService`, in a resident `worker` or in its own process. The service
parses it into a `HookEvent`, and `HookHandler` applies that to a `HostSession` and builds the reply in the format of
the `Host`. `install` edits the host's settings file.
"""
