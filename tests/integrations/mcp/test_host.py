"""The proxy between the official client and real servers."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tests.integrations.contract import IntegrationContract
from tests.support.mcp_peers import (
    FILESYSTEM_SERVER,
    ROOT,
    build_proxy_command,
    build_sdk_server_command,
    prepare_scripted_server,
    start_mcp_server,
)
from tests.support.requirements import require_module, require_program
from tests.support.shop import CARD

mcp = require_module("mcp")
types = require_module("mcp_types")

HANDSHAKE, STATELESS = "legacy", "2026-07-28"
parametrize_mode = pytest.mark.parametrize("mode", [HANDSHAKE, "auto"])
parametrize_transport = pytest.mark.parametrize("transport", ["stdio", "http"])


@contextmanager
def start_proxy(shop, transport, *upstream):
    if transport == "http":
        with start_mcp_server(build_proxy_command(shop, "--http", 0, "--session", "chat", *upstream)) as url:
            yield url
    else:
        command, *args = build_proxy_command(shop, *upstream)
        yield mcp.StdioServerParameters(command=command, args=args, cwd=ROOT)


def run_client(server, mode, script, form=None, **options):
    async def answer_elicitation(context, params):
        return types.ElicitResult(action="accept", content=form)

    async def run():
        elicitation_handler = form and answer_elicitation
        async with (
            asyncio.timeout(60),
            mcp.Client(server, mode=mode, elicitation_callback=elicitation_handler, **options) as client,
        ):
            return await script(client)

    return asyncio.run(run())


async def call_tool_for_text(client, tool, args=None, **options):
    return "\n".join(block.text for block in (await client.call_tool(tool, args, **options)).content)


class TestHandshake(IntegrationContract):
    mode = HANDSHAKE
    forwards_user_messages = supports_completion = False

    def run_conversation(self, shop, message, turns, approve):
        async def script(client):
            return [await asyncio.gather(*(call_tool_for_text(client, *call) for call in turn)) for turn in turns]

        options = ["--goal", shop.goal] if shop.goal else []
        with start_proxy(shop, "stdio", *options, "--", *build_sdk_server_command(shop)) as server:
            return run_client(server, self.mode, script, {"approve": approve})

    def test_listing_omits_only_tools_that_can_never_be_allowed(self, shop):
        async def script(client):
            return [tool.name for tool in (await client.list_tools()).tools]

        shop.policy.write_text("""
facts: {ready: the order is ready}
tools: {ship: {}, refund: {}, wire: {}, take_slot: {}, get_order: {}}
rules:
  later: {tools: ship, require: ready}
  banned: {tools: refund}
  admins: {tools: wire, require: context.role == 'admin'}
  clerks: {tools: take_slot, require: context.role == 'clerk'}
  reviewed: {tools: get_order, otherwise: ask}
""")
        with start_proxy(shop, "stdio", "--context", "role=clerk", "--", *build_sdk_server_command(shop)) as server:
            assert sorted(run_client(server, self.mode, script)) == ["get_order", "ship", "take_slot"]


class TestStateless(TestHandshake):
    mode = STATELESS


@parametrize_mode
def test_proxy_with_http_client_and_upstream_enforces_policy(shop, mode):
    shop.policy.write_text(shop.policy.read_text().replace("said(args.email)", "true") + "unlisted_tools: allow\n")
    progress = []

    async def note(done, total, message):
        progress.append((done, total))

    async def script(client):
        assert (client.protocol_version == STATELESS) == (mode == "auto")
        assert "Now call print_label" in await call_tool_for_text(client, "ship", {"order_id": "A1"})
        assert await call_tool_for_text(client, "refund", {"order_id": "A1", "amount": 4}) == "money returned"
        assert await call_tool_for_text(client, "wire", {"amount": 500}) == "money sent"
        profile = await client.call_tool("get_profile", {"email": "me@example.com"})
        assert profile.structured_content == {"result": "gold member, card [redacted card]"}
        assert CARD not in profile.model_dump_json()
        assert await call_tool_for_text(client, "restock", progress_callback=note) == "restocked"
        assert (await client.read_resource("shop://hours")).contents[0].text == "nine to five"
        assert (await client.get_prompt("greet", {"name": "all"})).messages[0].content.text == "Greet all"
        assert "not known whether crash took effect" in await call_tool_for_text(client, "crash")

    with ExitStack() as stack:
        upstream = stack.enter_context(start_mcp_server([*build_sdk_server_command(shop), "http"]))
        run_client(
            stack.enter_context(start_proxy(shop, "http", "--upstream", upstream)), mode, script, {"approve": True}
        )
    assert shop.get_outcomes("crash") == ["lost"]
    assert progress == [(1, 2)]
    assert shop.executed_tools == ["get_order", "refund", "wire", "get_profile"]


@parametrize_mode
@parametrize_transport
@pytest.mark.parametrize("generation", ["handshake", "stateless"])
def test_elicitation_notifications_and_cancellation_work_across_protocol_versions(shop, mode, transport, generation):
    changed, call_started = asyncio.Event(), asyncio.Event()

    async def notice(message):
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            changed.set()

    async def begun(*progress):
        call_started.set()

    async def script(client):
        assert await call_tool_for_text(client, "paint") == "red"
        if mode == HANDSHAKE:
            await call_tool_for_text(client, "change")
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                await call_tool_for_text(client, "change")
                await anext(aiter(changes))
        call = asyncio.create_task(call_tool_for_text(client, "hang", progress_callback=begun))
        await call_started.wait()
        call.cancel()
        while not shop.get_outcomes("hang"):
            await asyncio.sleep(0.01)
        assert "exited with status 3" in await call_tool_for_text(client, "die")

    with start_proxy(shop, transport, "--", *prepare_scripted_server(shop, generation)) as server:
        run_client(server, mode, script, {"colour": "red"}, message_handler=notice)
    assert [shop.get_outcomes(tool) for tool in ("paint", "hang", "die")] == [["succeeded"], ["lost"], ["lost"]]
    assert "notifications/cancelled" in (shop.directory / "sent").read_text()


@parametrize_mode
@parametrize_transport
def test_proxy_guards_and_redacts_filesystem_server(shop, mode, transport):
    require_program(FILESYSTEM_SERVER)
    shop.policy.write_text("""
records: {"body[file]": what a file holds}
tools:
  read_text_file: {read_only: true, auto: true, effects: [{learn: "body[args.path]"}]}
  write_file: {}
rules:
  unlocked: {tools: write_file, require: "not contains(body[args.path], 'locked')"}
redact: [card]
""")
    (files := shop.directory / "files").mkdir()
    (draft := files / "draft").write_text("old")
    (final := files / "final").write_text(f"locked {CARD}")

    async def script(client):
        assert "write_file" in [tool.name for tool in (await client.list_tools()).tools]
        for file in (draft, final):
            await call_tool_for_text(client, "write_file", {"path": str(file), "content": "new"})
        return await client.call_tool("read_text_file", {"path": str(final)})

    with start_proxy(shop, transport, "--", FILESYSTEM_SERVER, files) as server:
        assert run_client(server, mode, script).structured_content == {"content": "locked [redacted card]"}
    assert draft.read_text() == "new"


@parametrize_mode
@parametrize_transport
def test_proxy_enforces_call_order_on_git_server(shop, mode, transport):
    require_module("mcp_server_git")
    shop.policy.write_text("""
facts: {looked: the status was read}
tools:
  git_status: {read_only: true, effects: [{set: looked}]}
  git_add: {}
rules:
  look-first: {tools: git_add, require: looked}
""")
    repository = shop.directory / "repository"
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    (repository / "notes").write_text("hello")
    repository_args = {"repo_path": str(repository)}

    async def script(client):
        assert "Now call git_status" in await call_tool_for_text(
            client, "git_add", {**repository_args, "files": ["notes"]}
        )
        assert "Untracked" in await call_tool_for_text(client, "git_status", repository_args)
        await call_tool_for_text(client, "git_add", {**repository_args, "files": ["notes"]})
        assert "new file" in await call_tool_for_text(client, "git_status", repository_args)

    with start_proxy(shop, transport, "--", sys.executable, "-m", "mcp_server_git", "-r", repository) as server:
        run_client(server, mode, script)
