"""The real Codex and Gemini CLI, as `.ci/node` installs them, talking to a scripted model on loopback."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

from gatekeeper.integrations.hooks.trust import list_codex_hooks
from tests.support.requirements import require_program

_PROGRAMS = Path(
    os.environ.get("GATEKEEPER_TEST_NODE_BIN") or Path(__file__).parents[2] / ".venv-node/node_modules/.bin"
)
_CODEX_FEATURES_OFF = ("plugins", "remote_plugin", "apps", "statsig_gates", "daemon_auto_start", "daemon_updates")
_CODEX_FEATURES_OFF += ("shell_snapshot", "enable_request_compression", "unbounded_connection_retries")


class _ModelHandler(BaseHTTPRequestHandler):
    """Answer the model's endpoint with `server.host.generate_events`. Proxied requests get an error."""

    def do_POST(self):
        if not self.path.startswith("/"):
            self.send_error(502)
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.host.requests.append(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in self.server.host.generate_events(request):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *details):
        pass


class ScriptedHost:
    """A host that runs in `hook_environment`, whose model makes the (tool, arguments) calls of each turn."""

    name = ""

    def __init__(self, hook_environment):
        self.environment, self.program = hook_environment, require_program(str(_PROGRAMS / self.name))
        self.requests, self.outputs, self.turns = [], {}, []
        node_directory = Path(shutil.which("node")).parent
        hook_environment.variables["PATH"] = os.pathsep.join([str(_PROGRAMS), os.defpath, str(node_directory)])

    def get_next_calls(self):
        """Return the (id, tool, arguments) of the first turn that has no results. A turn may be a function."""
        for index, calls in enumerate(self.turns):
            if f"call_{index}_0" not in self.outputs:
                calls = self.turns[index] = calls(self.outputs) if callable(calls) else calls
                return [(f"call_{index}_{call_index}", *call) for call_index, call in enumerate(calls)]
        return []

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _ModelHandler)
        self._server.host, self.url = self, f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        # Any other request goes to this server too, which refuses it.
        self.environment.variables |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), self.url)
        self.environment.variables |= {"NO_PROXY": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
        self.environment.variables |= {"METADATA_SERVER_DETECTION": "none"}
        return self

    def __exit__(self, *exception_info):
        self._server.shutdown()
        self._server.server_close()

    def install_hook(self, *options):
        """Install the hook with `options`, and trust it as the user would."""
        completed = self.environment.run_gatekeeper("hook", "install", self.name, *options)
        # A traceback also exits with 1, and the host would then run with no hook.
        assert completed.returncode == 0 or "will not run it yet" in completed.stdout, completed.stderr
        if completed.returncode:
            self.trust_hook()

    def run_conversation(self, message, turns, *options):
        """Send `message`, and return the text that the model received for each call, grouped by turn."""
        self.turns, self.outputs = list(turns), {}
        arguments, variables = self.build_command(self.url, message, options)
        self.process = subprocess.run(
            [self.program, *arguments],
            cwd=self.environment.project,
            env=self.environment.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert self.requests, self.process.stderr
        return [
            [self.outputs.get(f"call_{index}_{call}") for call in range(1 if callable(calls) else len(calls))]
            for index, calls in enumerate(self.turns)
        ]


class Codex(ScriptedHost):
    name = "codex"

    def __init__(self, hook_environment):
        super().__init__(hook_environment)
        self.config = hook_environment.home / ".codex/config.toml"
        self.config.parent.mkdir()
        features = "".join(f"{feature} = false\n" for feature in _CODEX_FEATURES_OFF)
        self.config.write_text(
            'check_for_update_on_startup = false\nsandbox_mode = "danger-full-access"\nweb_search = "disabled"\n'
            f"[analytics]\nenabled = false\n[feedback]\nenabled = false\n[features]\n{features}"
        )

    def add_config(self, table, **values):
        """Append the TOML table `table`, a sequence of keys, with `values` to the user's configuration."""
        lines = [f"[{'.'.join(map(json.dumps, table))}]", *(f"{key} = {json.dumps(v)}" for key, v in values.items())]
        self.config.write_text(self.config.read_text() + "\n".join(lines) + "\n")

    def trust_project(self):
        self.add_config(("projects", str(self.environment.project)), trust_level="trusted")

    def trust_hook(self):
        self.trust_project()
        with mock.patch.dict(os.environ, self.environment.variables, clear=True):
            hooks = list_codex_hooks(self.program, self.environment.project)
        for hook in hooks:
            self.add_config(("hooks", "state", hook["key"]), trusted_hash=hook["currentHash"])

    def build_shell_call(self, command):
        """Return the call as current models make it, from a script."""
        return "exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))"

    def name_mcp_tool(self, server, tool):
        return f"mcp__{server.replace('-', '_')}.{tool}"

    def add_mcp_server(self, name, command, args, env):
        self.add_config(("mcp_servers", name), command=command, args=args, required=True, startup_timeout_sec=60)
        self.add_config(("mcp_servers", name, "env"), **env)

    def build_command(self, url, message, options):
        provider = f'model_providers.scripted={{name="scripted",base_url="{url}/v1",wire_api="responses"}}'
        settings = ["-c", provider, "-c", 'model_provider="scripted"', "-m", "gpt-6.3-astra", "--skip-git-repo-check"]
        return ["exec", *settings, *options, message], {}

    def generate_events(self, request):
        for item in request["input"]:
            if item.get("type", "").endswith("_call_output"):
                parts = item["output"]
                text = parts if isinstance(parts, str) else "\n".join(part.get("text", "") for part in parts)
                self.outputs[item["call_id"]] = text
        items = []
        for call_id, tool, args in self.get_next_calls():
            namespace, _, name = tool.rpartition(".")
            is_custom = isinstance(args, str)
            item = {"type": "custom_tool_call" if is_custom else "function_call", "call_id": call_id, "name": name}
            item |= {"input": args} if is_custom else {"arguments": json.dumps(args)}
            items.append(item | ({"namespace": namespace} if namespace else {}))
        done = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        yield {"type": "response.created", "response": {"id": "response"}}
        yield from ({"type": "response.output_item.done", "item": item} for item in items or [done])
        yield {"type": "response.completed", "response": {"id": "response"}}


class Gemini(ScriptedHost):
    name = "gemini"

    def __init__(self, hook_environment):
        super().__init__(hook_environment)
        self.directory = hook_environment.home / ".gemini"
        self.directory.mkdir()
        self.add_settings(
            general={"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            privacy={"usageStatisticsEnabled": False},
            telemetry={"enabled": False},
            security={"auth": {"selectedType": "gemini-api-key"}},
            tools={"useRipgrep": False},
        )

    def add_settings(self, **values):
        file = self.directory / "settings.json"
        file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | values))

    def trust_hook(self):
        (self.directory / "trustedFolders.json").write_text(json.dumps({str(self.environment.project): "TRUST_FOLDER"}))

    def build_shell_call(self, command):
        return "run_shell_command", {"command": command}

    def name_mcp_tool(self, server, tool):
        return f"mcp_{server}_{tool}"

    def add_mcp_server(self, name, command, args, env):
        # Gemini CLI passes no PYTHONPATH to a server.
        server = {"command": command, "args": ["-m", "tests.support.claude_shop_server", *args[1:]]}
        self.add_settings(mcpServers={name: server | {"cwd": env["PYTHONPATH"]}})

    def build_command(self, url, message, options):
        variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_NO_RELAUNCH": "true"}
        return ["-m", "gemini-3-pro-preview", "--approval-mode", "yolo", *options, "-p", message], variables

    def generate_events(self, request):
        for part in (part for content in request["contents"] for part in content["parts"]):
            if response := part.get("functionResponse"):
                call_id = response["id"][response["id"].index("call_") :]
                self.outputs[call_id] = "\n".join(map(str, response["response"].values()))
        calls = self.get_next_calls() if request.get("tools") else []
        parts = [{"functionCall": {"id": call_id, "name": tool, "args": args}} for call_id, tool, args in calls]
        content = {"role": "model", "parts": parts or [{"text": "Done."}]}
        yield {"candidates": [{"content": content, "finishReason": "STOP"}]}
