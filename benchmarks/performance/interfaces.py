"""Each way of sending a call through the gate.

An interface is opened on a workload and an empty directory. It yields a `Route`, whose `prepare` does what is not timed
and returns what is. That raises unless the call was allowed and has run.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from benchmarks import hooks, serve
from benchmarks.performance import frameworks
from benchmarks.performance.workloads import CONTEXT, WORKSPACE, Call, Workload
from gatekeeper import Gate, Session
from tests.support.faults.stores import create_empty_store, list_store_kinds


class Route(NamedTuple):
    # What it returns may be sync or async.
    prepare: Callable[[Call], Callable[[], Any]]
    # The process that holds the gate.
    pid: Callable[[], int] = os.getpid


def _write_policy(workload: Workload, directory: Path) -> str:
    (file := directory / "policy.yaml").write_text(workload.policy)
    return str(file)


@contextmanager
def _enter_session(
    workload: Workload, directory: Path, store: str = "memory", **options: Any
) -> Iterator[tuple[Gate, Session]]:
    with (
        create_empty_store(store, directory) as url,
        Gate(_write_policy(workload, directory), store=url, **options) as gate,
        gate.session(context=CONTEXT) as session,
    ):
        yield gate, session


def _create_route(session: Session, prepare: Callable[[Call], Callable[[], Any]]) -> Route:
    def prepare_after_message(call: Call) -> Callable[[], Any]:
        if call.words:
            session.user_said(call.words)
        return prepare(call)

    return Route(prepare_after_message)


@contextmanager
def open_direct_route(store: str, traced: bool, workload: Workload, directory: Path) -> Iterator[Route]:
    with _enter_session(workload, directory, store, trace=directory / "trace.jsonl" if traced else None) as (
        _,
        session,
    ):

        def run(call: Call) -> None:
            session.record(session.check(call.tool, call.args), call.result)
            session.redact(call.tool, call.result)

        yield _create_route(session, lambda call: partial(run, call))


@contextmanager
def open_hosted_route(
    build: Callable[..., Any], gated: bool, is_async: bool, workload: Workload, directory: Path
) -> Iterator[Route]:
    with _enter_session(workload, directory) as (gate, session):
        scripted_call = frameworks.ScriptedCall()
        tools = [scripted_call.create_tool(name, parameters, is_async) for name, parameters in workload.tools.items()]
        run, created = build(gate if gated else None, tools, scripted_call), count()

        def prepare(call: Call) -> Callable[[], Any]:
            assert scripted_call.calls == next(created), f"{scripted_call.tool} did not run"
            scripted_call.tool, scripted_call.args, scripted_call.result = call.tool, call.args, call.result
            return run

        yield _create_route(session, prepare)


def _build_decorated_agent(gate: Gate, tools: list[Any], scripted_call: frameworks.ScriptedCall) -> Callable[[], Any]:
    named = {tool.__name__: gate.tool(tool) for tool in tools}
    return lambda: named[scripted_call.tool](**scripted_call.args)


def _build_claude_callbacks(gate: Gate, tools: list[Any], scripted_call: frameworks.ScriptedCall) -> Callable[[], Any]:
    """The callbacks alone, since the SDK's agent is a program that needs a model."""
    from claude_agent_sdk import ClaudeAgentOptions

    from gatekeeper.integrations.claude_agent_sdk import guard

    callbacks = guard(ClaudeAgentOptions(cwd=WORKSPACE), gate).hooks

    async def run() -> None:
        for event in hooks.build_call_events(
            WORKSPACE, "s", scripted_call.calls, scripted_call.tool, scripted_call.args, scripted_call.get_result()
        ):
            assert await callbacks[event["hook_event_name"]][0].hooks[0](event, event["tool_use_id"], None) == {}

    return run


@contextmanager
def open_mcp_route(gated: bool, workload: Workload, directory: Path) -> Iterator[Route]:
    from benchmarks.proxy import BARE_SERVER

    result, numbers = directory / "result", count()
    proxy = [sys.executable, "-m", "gatekeeper", "mcp", "--policy", _write_policy(workload, directory)]
    server = [sys.executable, "-c", BARE_SERVER, result]
    command = [*proxy, f"--context=workspace={WORKSPACE}", "--", *server] if gated else server
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def send_request(method: str, **params: Any) -> None:
            request = {"jsonrpc": "2.0", "id": next(numbers), "method": method, "params": params}
            process.stdin.write(orjson.dumps(request) + b"\n")
            process.stdin.flush()
            assert not (answer := orjson.loads(process.stdout.readline())["result"]).get("isError"), answer

        def prepare(call: Call) -> Callable[[], Any]:
            result.write_text(call.result)
            return partial(send_request, "tools/call", name=call.tool, arguments=call.args)

        send_request(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "c", "version": "1"}
        )
        yield Route(prepare, lambda: process.pid)


@contextmanager
def start_http_server(store: str, policy: str, directory: Path) -> Iterator[tuple[Callable[..., Any], int]]:
    """A function that posts to `gatekeeper serve`, and the server's process id."""
    headers = {"Authorization": f"Bearer {serve.TOKEN}", "Content-Type": "application/json"}
    with (
        create_empty_store(store, directory) as url,
        serve.start_server("gatekeeper", "serve", "--policy", policy, "--port", "0", "--store", url) as (pid, port),
        closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):

        def post(endpoint: str, **body: Any) -> Any:
            connection.request("POST", f"/v1/{endpoint}", orjson.dumps(body), headers)
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return orjson.loads(response.read())

        yield post, pid


def post_call(post: Callable[..., Any], session: str, call: Call) -> None:
    allowed = post("check", session=session, context=CONTEXT, tool=call.tool, args=call.args)
    post("record", session=session, call=allowed["call"], result=call.result)


@contextmanager
def open_http_route(store: str, workload: Workload, directory: Path) -> Iterator[Route]:
    with start_http_server(store, _write_policy(workload, directory), directory) as (post, pid):

        def prepare(call: Call) -> Callable[[], Any]:
            if call.words:
                post("messages", session="s", text=call.words)
            return partial(post_call, post, "s", call)

        yield Route(prepare, lambda: pid)


@contextmanager
def open_hook_route(workload: Workload, directory: Path) -> Iterator[Route]:
    command = [*hooks.COMMAND, "claude-code", "--policy", _write_policy(workload, directory)]
    command.append(f"--context=workspace={WORKSPACE}")
    numbers = count()

    def send(*events: bytes) -> None:
        for event in events:
            hooks.time_process_ms(command, event)

    def prepare(call: Call) -> Callable[[], Any]:
        before, after = hooks.build_call_events(WORKSPACE, "s", next(numbers), call.tool, call.args, call.result)
        if call.words:
            send(json.dumps({**before, "hook_event_name": "UserPromptSubmit", "prompt": call.words}).encode())
        return partial(send, orjson.dumps(before), orjson.dumps(after))

    with hooks.isolate_hook_state(directory, directory) as workers:
        yield Route(prepare, lambda: int(next(workers.glob("*.pid")).read_text()))


STORES = {"memory": "memory", "sqlite": "SQLite", "postgresql": "PostgreSQL"}
_FRAMEWORKS = {
    "LangChain": frameworks.build_langchain_agent,
    "OpenAI Agents": frameworks.build_openai_agent,
    "Pydantic AI": frameworks.build_pydantic_ai_agent,
    "Google ADK": frameworks.build_adk_agent,
}
_SIDES = {"": True, ", no gate": False}
INTERFACES = {
    **{f"session, {STORES[kind]}": partial(open_direct_route, kind, False) for kind in list_store_kinds()},
    "session, traced": partial(open_direct_route, "memory", True),
    "decorator": partial(open_hosted_route, _build_decorated_agent, True, False),
    "decorator, async": partial(open_hosted_route, _build_decorated_agent, True, True),
    "tool loop": partial(open_hosted_route, frameworks.build_tool_loop, True, True),
    "Claude Agent SDK": partial(open_hosted_route, _build_claude_callbacks, True, True),
    "model API": partial(open_hosted_route, frameworks.build_model_api_agent, True, True),
    **{
        name + side: partial(open_hosted_route, build, gated, True)
        for name, build in _FRAMEWORKS.items()
        for side, gated in _SIDES.items()
    },
    **{f"MCP{side}": partial(open_mcp_route, gated) for side, gated in _SIDES.items()},
    **{f"HTTP, {STORES[kind]}": partial(open_http_route, kind) for kind in ("memory", "sqlite")},
    "hook": open_hook_route,
}
