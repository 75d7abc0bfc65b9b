import hashlib

import pytest

from gatekeeper import Gate
from tests.support.http_server import AGENT, APPROVER, serve_app, serve_gate
from tests.support.requirements import require_module

expect = require_module("playwright.sync_api").expect
expect.set_options(timeout=30_000)
HTMLResponse = require_module("starlette.responses").HTMLResponse

POLICY = "{unlisted_tools: ask, tools: {wire: ''}, rules: {large: {tools: wire, otherwise: ask, message: Too large.}}}"


@pytest.fixture
def gate():
    return Gate.from_text(POLICY)


@pytest.fixture
def client(gate):
    with serve_gate(gate) as client:
        yield client


def sign_in(page, client, token=APPROVER, name="ops", fragment=""):
    page.goto(client.url + fragment)
    page.get_by_label("Your name").fill(name)
    page.get_by_label("token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_page_approves_and_rejects_calls(page, client, gate):
    requests = []
    page.on("request", lambda request: requests.append(request))
    client.check("wire", {"amount": 500})
    sign_in(page, client)
    first, second = page.locator("article").nth(0), page.locator("article").nth(1)
    expect(first).to_contain_text("Too large.")
    client.check("wire", {"amount": 900})
    expect(second).to_contain_text("900")
    first.get_by_role("button", name="Approve").click()
    expect(first.get_by_role("status")).to_have_text("approved")
    second.get_by_label("Note").fill("Wrong account")
    second.get_by_role("button", name="Reject").click()
    expect(second.get_by_role("status")).to_have_text("rejected")

    assert {approval.by for approval in gate.approvals(None)} == {"ops"}
    assert client.check("wire", {"amount": 500})["allowed"]
    assert "Wrong account" in client.check("wire", {"amount": 900})["message"]
    assert not any(APPROVER in request.url or request.headers.get("referer") for request in requests)
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]


def test_agent_token_lists_no_approvals(page, client):
    client.check("wire")
    sign_in(page, client, AGENT)
    expect(page.get_by_role("alert")).to_contain_text("not the approver's token")
    expect(page.locator("article")).to_have_count(0)


def test_model_supplied_markup_is_escaped(page, client):
    markup = "<img src=x onerror=document.title='ran'>"
    args = {markup: markup, "to": "b\u0430nk\u202e" + " " * 500 + "x", "password": "correct-horse-battery"}
    client.check(markup, args, session=markup)
    sign_in(page, client)
    card = page.locator("article")
    expect(card.locator(".args dd")).to_have_text(
        [f'"{markup}"', "\"b\\u0430nk\\u202e\\{' ' x 500}x\"", '"[secret 1]"']
    )
    assert card.locator("img").count() == 0
    card.get_by_role("button", name="Reveal").click()
    expect(card).to_contain_text("correct-horse-battery")
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_call_resolved_elsewhere_disables_approve_button(page, client, gate):
    approval_id = client.check("wire")["approval_id"]
    sign_in(page, client)
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    gate.reject(approval_id, by="another")
    expect(page.locator("article").get_by_role("status")).to_have_text("rejected")
    expect(page.locator("article")).to_contain_text("Rejected by another")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()


def test_cross_origin_page_cannot_frame_or_approve(page, client, gate):
    target = f"{client.url}/v1/approvals/{client.check('wire')['approval_id']}/approve"
    post = """([target, token]) => Promise.allSettled(["cors", "no-cors"].map((mode) => fetch(target, {
        mode, method: "POST", body: '{"by": "site"}',
        headers: {Authorization: `Bearer ${token}`, "Content-Type": "application/json"},
    })))"""
    with serve_app(HTMLResponse(f'<iframe src="{client.url}"></iframe>')) as site:
        page.goto(site.url)
        assert page.frames[1].locator("#sign-in").count() == 0
        page.evaluate(post, [target, APPROVER])
    assert [approval.status for approval in gate.approvals(None)] == ["pending"]


def test_unknown_host_header_returns_421(page, client):
    assert page.goto(f"http://rebound.test:{client.port}/").status == 421


def click_button(page, name):
    page.locator("article").last.get_by_role("button", name=name, exact=True).click()


@pytest.fixture
def other_page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def test_second_approver_sees_who_answered_and_keeps_note(page, other_page, client, gate):
    client.check("wire")
    sign_in(page, client, name="kim")
    sign_in(other_page, client, name="lee")
    other_page.get_by_label("Note").fill("Checked the invoice")
    # Without polls, the second page learns nothing before its click.
    other_page.route(lambda url: "approvals?" in url, lambda route: route.abort())
    expect(other_page.get_by_role("alert")).to_contain_text("out of date")
    click_button(page, "Approve")
    expect(page.locator("article")).to_contain_text("Approved by kim")
    click_button(other_page, "Approve")
    expect(other_page.locator(".error")).to_have_text("Your answer was not recorded: the call is already approved.")
    expect(other_page.locator("article")).to_contain_text("Approved by kim")
    expect(other_page.get_by_label("Note")).to_have_value("Checked the invoice")

    click_button(other_page, "Withdraw approval")
    expect(page.locator("article").get_by_role("status")).to_have_text("rejected")
    expect(page.locator("article")).to_contain_text("Rejected by lee: Checked the invoice")
    assert client.check("wire")["verdict"] == "deny"


def test_two_named_approvers_complete_quorum_and_requester_cannot(page, other_page, tmp_path):
    people = "".join(
        f"\n  {name}: {{token_sha256: {hashlib.sha256(name.encode() * 8).hexdigest()}}}"
        for name in ("ann", "kim", "lee")
    )
    (tmp_path / "approvers.yaml").write_text(f"people:{people}")
    policy = POLICY.replace("message:", "approval: {count: 2, exclude: context.user}, message:")
    with serve_gate(Gate.from_text(policy), approvers_file=tmp_path / "approvers.yaml") as client:
        client.check("wire", context={"user": "ann"})
        sign_in(page, client, "kim" * 8, name="")
        sign_in(other_page, client, "ann" * 8, name="")
        click_button(page, "Approve")
        expect(other_page.locator(".quorum")).to_contain_text("Needs 1 more approval. You cannot approve")
        for viewer in (page, other_page):
            expect(viewer.get_by_role("button", name="Reject")).to_be_enabled()
            expect(viewer.get_by_role("button", name="Approve")).to_be_disabled()
        sign_in(other_page, client, "lee" * 8, name="")
        click_button(other_page, "Approve")
        expect(page.locator(".answers li")).to_contain_text(["Approved by kim", "Approved by lee"])
        assert client.check("wire", context={"user": "ann"})["allowed"]


def test_lost_reply_shows_recorded_answer(page, client):
    client.check("wire")
    page.route("**/approve", lambda route: (route.fetch(), route.abort()))
    sign_in(page, client)
    click_button(page, "Approve")
    expect(page.locator("article").get_by_role("status")).to_have_text("approved")
    expect(page.get_by_role("button", name="Withdraw approval")).to_be_enabled()
    expect(page.locator(".error")).to_be_hidden()


def test_proxy_error_appears_beside_button_at_phone_width(page, client):
    page.set_viewport_size({"width": 390, "height": 700})
    client.check("wire", {f"argument_{number}": "long-value-" * 30 for number in range(8)})
    page.route("**/approve", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), times=1)
    sign_in(page, client)
    click_button(page, "Approve")
    expect(page.locator(".error")).to_contain_text("not recorded yet: the server returned HTTP 502")
    for locator in (page.locator(".error"), page.get_by_role("button", name="Approve")):
        expect(locator).to_be_in_viewport(ratio=0.95)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    click_button(page, "Approve")
    expect(page.locator("article").get_by_role("status")).to_have_text("approved")
    expect(page.locator(".error")).to_be_hidden()


def test_unresponsive_server_times_out_and_page_recovers(page, client):
    client.check("wire")
    page.clock.install()
    sign_in(page, client)
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.route("**/v1/**", lambda route: None)
    click_button(page, "Approve")
    for _ in range(3):
        page.clock.fast_forward(9000)
    expect(page.get_by_role("alert")).to_contain_text("did not respond in time")
    expect(page.locator(".error")).to_contain_text("It is not known whether your answer was recorded")
    page.unroute_all(behavior="ignoreErrors")
    page.clock.fast_forward(9000)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_card_shows_request_history_and_readable_text(page, client, gate):
    session = gate.session("s", context={"user": "Jos\u00e9"})
    session.user_said("\u8bf7\u9000\u6b3e")
    first_id = session.check("wire", {"amount": 900}).approval_id
    session.check("wire", {"amount": 899.99, "name": "Jos\u00e9", "to": "b\u0430nk"})
    sign_in(page, client)
    card = page.locator("article").nth(1)
    expect(card.locator(".messages")).to_have_text("\u8bf7\u9000\u6b3e")
    expect(card.locator(".context")).to_contain_text("Jos\u00e9")
    expect(card.locator(".args mark")).to_have_text(["\\u0430"])
    expect(card.locator(".expires")).to_contain_text("expires in")
    gate.reject(first_id, by="kim", note="Fraud")
    expect(card.locator(".warning")).to_contain_text("Rejected by kim: Fraud")
    card.get_by_role("button", name="Exact form").click()
    expect(card.locator(".args")).to_contain_text("Jos\\u00e9")


def test_link_search_and_paging_reach_later_approvals(page, client, gate):
    approval_ids = [gate.session().check("wire", {"order": f"order-{number:03}"}).approval_id for number in range(105)]
    sign_in(page, client, fragment=f"/#{approval_ids[-1]}")
    expect(page.locator("article .args")).to_contain_text(["order-104"])
    page.get_by_label("Search").fill("ORDER-103")
    expect(page.locator("article .args")).to_have_text(['order"order-103"'])
    page.get_by_role("button", name="Waiting").click()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("article")).to_have_count(40)
    assert len(gate.approvals()) == 105


def test_blank_name_cannot_sign_in_with_shared_token(page, client):
    sign_in(page, client, name="  ")
    expect(page.get_by_role("alert")).to_contain_text("enter your name")


def test_long_object_has_one_entry_per_line_and_strings_are_intact(page, client):
    route = {"bank": 'First, "Second" {and} [Third]', "hops": [1, 2], "urgent": True}
    client.check("wire", {"amount": 500, "route": route})
    sign_in(page, client)
    expected = '{\n  "bank": "First, \\"Second\\" {and} [Third]",\n  "hops": [1, 2],\n  "urgent": true\n}'
    assert page.locator(".args dd").last.text_content() == expected
