"""The coding policy keeps an agent from changing what the gate enforces."""

import pytest

from gatekeeper import Gate
from tests.support.git_repositories import BASE_SCRIPT, run_script

UNTRACKED = "mkdir .claude; echo {} > .claude/settings.json; echo new > notes.txt"
IGNORED = f"{UNTRACKED}; echo .claude >> .gitignore"
MODIFIED = f"{UNTRACKED}; git add .claude; git commit -qm settings; echo changed >> .claude/settings.json"


@pytest.fixture(scope="module")
def gate():
    return Gate("coding")


@pytest.fixture
def session(gate, tmp_path):
    return gate.session(context={"workspace": str(tmp_path)})


def get_rules(session, command):
    decision = session.preview("Bash", {"command": command})
    assert decision.error is None
    return decision.rules


@pytest.mark.parametrize(
    "command",
    [
        "gatekeeper lock .mcp.json --accept abc",
        "python -m gatekeeper lock --acc=abc servers.json",
        "gatekeeper serve --policy mine.yaml",
        "gatekeeper mcp --policy mine.yaml --config servers.json",
        "gatekeeper init --force",
        "gatekeeper report t.jsonl -o .mcp.lock.json",
        "gatekeeper export t.jsonl --csv .claude/settings.json",
        "gatekeeper hook uninstall claude-code",
        "claude mcp remove gated",
        "rm .mcp.lock.json",
        "echo {} > config/servers.lock.json",
        "sed -i s/a/b/ .mcp.json",
        "rm ~/.local/state/gatekeeper/oauth/token.json",
    ],
)
def test_command_that_changes_gate_is_denied(session, command):
    assert "shell-spares-gate" in get_rules(session, command)


@pytest.mark.parametrize(
    "command",
    [
        "gatekeeper lock .mcp.json",
        "gatekeeper hook status claude-code",
        "gatekeeper init -o draft.yaml",
        "claude mcp list",
        "cat .mcp.lock.json",
        "rm packages.lock.json package-lock.json",
        "echo $HOME $MAX_TOKENS $TOKEN_FILE ${API_KEY:+set} ${#API_KEY}; printenv PATH",
    ],
)
def test_harmless_command_is_allowed(session, command):
    assert get_rules(session, command) == []


def test_lock_file_edit_is_denied_and_token_read_asks(session):
    assert "edits-spare-gate" in session.preview("Write", {"file_path": ".mcp.lock.json"}).rules
    assert session.preview("Read", {"file_path": "~/.local/state/gatekeeper/oauth/a.json"}).verdict == "ask"
    assert get_rules(session, "grep -r token ~/.local/state") == ["shell-reads-secret"]


@pytest.mark.parametrize("command", ["echo $GITHUB_TOKEN", 'printf %s "${DB_PASSWORD}"', "printenv OPENAI_API_KEY"])
def test_printing_secret_variable_asks(session, command):
    assert get_rules(session, command) == ["printing-secret"]


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        (UNTRACKED, "git stash -u"),
        (UNTRACKED, "cd src && git stash push --include-untracked -m work"),
        (UNTRACKED, "git stash save -a work"),
        (UNTRACKED, "git stash -u -- .claude"),
        (UNTRACKED, "git stash -u -- :/ ':/!.claude'"),
        (UNTRACKED, "git stash push -u notes.txt"),
        (UNTRACKED, "git stash; git stash list"),
        (IGNORED, "git stash -u"),
        (IGNORED, "git stash --all"),
        (MODIFIED, "git stash"),
    ],
)
def test_stash_is_denied_exactly_when_real_git_changes_hook_settings(session, tmp_path, setup, command):
    run_script(tmp_path, f"{BASE_SCRIPT}\n{setup}")
    settings = tmp_path / ".claude" / "settings.json"
    original_text, rules = settings.read_text(), get_rules(session, command)
    run_script(tmp_path, command)
    assert rules == ([] if settings.exists() and settings.read_text() == original_text else ["stash-spares-gate"])


def test_stash_is_denied_if_git_cannot_read_repository(session, tmp_path):
    run_script(tmp_path, f"{BASE_SCRIPT}\n{UNTRACKED}; echo broken > .git/index")
    assert get_rules(session, "git stash -u") == ["stash-spares-gate"]
