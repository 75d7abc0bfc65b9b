"""The git policy, against real repositories."""

import os
import shutil

import pytest

from benchmarks.git_losses import run_trials
from gatekeeper import Gate
from gatekeeper.matchers.git import repository as repository_module
from tests.support.cli import run_cli
from tests.support.git_repositories import BASE_SCRIPT, run_script

DIRTY = "echo changed >> a.txt; echo new > notes.txt"
STASHED = "echo changed >> a.txt; git stash -q"
SUBMODULE = "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library; git commit -qm s"
REMOTE = "git clone -q --bare . ../remote; git remote add origin ../remote; git fetch -q; git remote set-head origin"


@pytest.fixture(scope="module")
def gate():
    return Gate("git")


@pytest.fixture(scope="module")
def base_repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("base")
    run_script(directory, BASE_SCRIPT)
    return directory


@pytest.fixture
def repository(base_repository, tmp_path):
    return shutil.copytree(base_repository, tmp_path / "repository")


@pytest.fixture
def session(gate, repository):
    return gate.session(context={"workspace": str(repository)})


def preview(session, command):
    decision = session.preview("Bash", {"command": command})
    assert decision.error is None
    return decision


def get_result(session, command):
    """Return "allow", the commands of the remedy's steps, or else the verdict."""
    decision = preview(session, command)
    steps = [step.args["command"] for step in decision.remedy.steps] if decision.remedy else []
    return "; ".join(steps) or decision.verdict


def run_guarded(session, repository, command):
    decision = session.check("Bash", {"command": command})
    assert decision.allowed, decision.message
    session.record(decision, run_script(repository, command))


def test_random_commands_are_blocked_exactly_when_real_git_loses_work(tmp_path):
    trials = run_trials(24, 3, tmp_path)
    assert {trial.result for trial in trials} == {"passed", "blocked"}, trials
    assert {trial.remedy_result for trial in trials} == {"", "kept"}, trials


@pytest.mark.parametrize(
    ("setup", "command", "expected"),
    [
        ("", "git reset --hard HEAD~1", "allow"),
        (DIRTY, "git fetch && git reset --hard origin/main", "git stash -u"),
        (DIRTY, "git stash -u && git reset --hard && git clean -fd", "allow"),
        (DIRTY, "git stash && git clean -fd", "git stash -u"),
        (DIRTY, "git stash -u; git reset --hard", "git stash -u"),
        (DIRTY, "git stash push src && git reset --hard", "git stash -u"),
        (DIRTY, "git stash list && git reset --hard", "git stash -u"),
        (DIRTY, "git commit -m x && git reset --hard", "git stash -u"),
        (DIRTY, "git add . && git commit -m x && git reset --hard", "allow"),
        (DIRTY, "git stash && git stash drop", "ask"),
        (DIRTY, "git stash && git pull && git stash apply && git stash drop", "allow"),
        (DIRTY, "git stash && git stash pop && git reset --hard", "ask"),
        (DIRTY, 'git checkout -- "$FILE"', "git stash -u"),
        (DIRTY, "git diff --name-only | xargs git checkout --", "git stash -u"),
        (DIRTY, "git checkout src/b.py && git restore --staged . && git clean -n", "allow"),
        (DIRTY, "rm notes.txt && mv a.txt z.txt && find . -name '*.pyc' -delete", "allow"),
        (DIRTY, "rm a.txt", "git stash -u"),
        (DIRTY, "nodemon --exec git reset --hard", "git stash -u"),
        (DIRTY, "git diff | git apply -R", "git stash -u"),
        (DIRTY, "git diff HEAD 2> errors.log | patch -Rp1", "git stash -u"),
        (DIRTY, "git apply --reverse <(git diff a.txt)", "git stash -u"),
        (DIRTY, "git diff -R -- a.txt | git apply", "git stash -u"),
        (DIRTY, "git diff > a.patch && git apply -R a.patch && rm a.patch", "git stash -u"),
        (DIRTY + "; git add .", "git diff --cached | git apply -R --index", "git stash -u"),
        (DIRTY + "; git add .", "git diff --cached | git apply -R", "allow"),
        (DIRTY, "git diff > a.patch && patch -R -p1 < a.patch", "allow"),
        (DIRTY, "git diff src | git apply -R", "allow"),
        (DIRTY, "git diff | git apply -R --check", "allow"),
        (DIRTY, "git diff | git -C ../copy apply", "allow"),
        (DIRTY, "git diff HEAD~1 HEAD | git apply -R && git diff main..topic | patch -R", "allow"),
        (DIRTY, "git show HEAD | git apply -R && git apply -R fix.patch", "allow"),
        ("", "git diff HEAD~1 | git apply -R", "allow"),
        (DIRTY, "git checkout -- *.txt", "allow"),
        (DIRTY, "git checkout -- '*.txt'", "git stash -u"),
        ("echo changed >> a.txt", "git checkout -- *", "git stash -u"),
        ("echo x >> src/b.py; touch src/new.py", "git -C src checkout -- *.py", "git stash -u"),
        (DIRTY, ": > a.txt", "git stash -u"),
        (DIRTY, "truncate -s 0 a.txt", "git stash -u"),
        ("echo new > src/new.py", "rsync -a --delete docs/ src/", "git stash -u"),
        ("echo new > notes.txt", "git add -A && git reset --hard", "git stash -u"),
        ("echo new > src/new.py", "rm -rf src", "git stash -u"),
        ("echo new > src/new.py", "find . -name '*.py' -delete", "git stash -u"),
        ("touch src/b.pyc", "find . -name '*.pyc' -delete", "allow"),
        ("echo new > notes.txt", "git add -A && git checkout -f topic", "git stash -u"),
        ("mkdir build; touch build/x", "rm -rf build/* build", "allow"),
        ("touch run.log", "git clean -fdx", "ask"),
        ("", 'cd "$OTHER" && git reset --hard', "ask"),
        ("", "GIT_DIR=../other/.git git reset --hard", "ask"),
        ("", "git clone ../other new && cd new && git reset --hard v1", "allow"),
        ("touch run.log", "git add -A && git commit -m x && git clean -fdX", "allow"),
        ("touch run.log", "git commit --allow-empty -m x && git clean -fdX", "ask"),
        ("touch run.log", "echo x > a.txt && git commit -am x && git clean -fdX", "ask"),
        ("touch run.log; git config core.hooksPath hooks", "git commit -m x && git clean -fdX", "ask"),
        ("touch run.log; rm a.txt", "git commit -am x && git clean -fdX", "ask"),
        ("echo x > run.log", "git stash --all && git stash drop", "ask"),
        ("echo x > src/new.py; git add src", "git stash && git stash pop && git clean -f src", "allow"),
        ("echo x > src/new.py; git stash -qu", "git stash pop && git clean -f src", "ask"),
        (STASHED, "git stash pop && git checkout src", "allow"),
        (DIRTY, "git stash && git stash pop && git stash drop", "allow"),
        (f"{STASHED}; echo x >> src/b.py", "git stash && git stash pop && git stash clear", "ask"),
        (STASHED, "git stash drop", "ask"),
        (STASHED, "git stash pop && git checkout .", "ask"),
        (STASHED, "git stash pop && git checkout topic", "allow"),
        (STASHED + "; git stash apply", "git stash drop", "allow"),
        ("", "git stash clear", "allow"),
        ("", "git branch -D topic", "ask"),
        ("", "git merge topic && git branch -D topic merged", "allow"),
        ("git branch copy topic", "git branch -D topic", "allow"),
        ("git branch copy topic", "git branch -D topic && git branch -D copy", "ask"),
        ("", "git reflog expire --expire=now --all && git gc --prune=now", "allow"),
        ("git reset -q --hard HEAD~1", "git reflog expire --expire=now --all", "ask"),
        (STASHED + "; git stash drop", "git gc --prune=now", "ask"),
        ("git worktree add -q w topic", "git worktree remove --force w", "allow"),
        ("git worktree add -q w topic; touch w/x", "git worktree remove -f w", "git -C ROOT/w stash -u"),
        ("git worktree add -q ../w topic; touch ../w/x", "git worktree remove -f w", "ask"),
        (SUBMODULE, "git submodule deinit -f --all", "allow"),
        (SUBMODULE + "; echo x >> library/a.txt", "git reset --hard --recurse-submodules", "ask"),
        ("git merge -q topic; git checkout -q -m merged", "git filter-branch --all", "ask"),
        ("", "rm -rf .git", "ask"),
        ("", "rm -r .git/objects", "ask"),
        ("", "rm -f .git/index.lock", "allow"),
        ("git clone -q . copy", "rm -rf copy", "allow"),
        ("git clone -q . copy; git -C copy commit -q --allow-empty -m x", "rm -rf copy", "ask"),
        ("echo broken > .git/index", "git reset --hard", "ask"),
        ("", "git push --force-with-lease origin topic", "allow"),
        ("", "git push --force-with-lease origin topic:refs/heads/main", "deny"),
        ("", "git push --force-with-lease", "deny"),
        ("", "git push --force-with-lease origin +topic", "deny"),
        ("git checkout -q topic", "git push --force-with-lease", "allow"),
        ("git checkout -q topic", 'git push --force-with-lease origin "$(git branch --show-current)"', "allow"),
        ("git checkout -q topic", "git checkout main && git push --force-with-lease", "deny"),
        ("git checkout -q topic", "git push --force-with-lease --all", "deny"),
        (REMOTE + " topic", "git push --force-with-lease origin topic", "deny"),
        ("", "git push origin :main", "ask"),
        ("", "git push -d origin topic", "ask"),
        ("", "git push origin topic:topic", "allow"),
    ],
)
def test_verdict_follows_repository_state(session, repository, setup, command, expected):
    run_script(repository, setup)
    assert get_result(session, command) == expected.replace("ROOT", str(repository))


def test_stash_allows_reset_only_until_next_edit(session, repository):
    for index in range(2):
        run_guarded(session, repository, f"echo {index} >> a.txt")
        assert '"git stash -u"' in preview(session, "git reset --hard").message
        run_guarded(session, repository, "git stash -u")
        assert preview(session, "git reset --hard").allowed
    run_script(repository, "git stash pop")
    assert not preview(session, "git reset --hard").allowed


def test_remedy_leaves_untracked_hook_settings_on_disk(session, repository):
    run_script(repository, f"{DIRTY}; mkdir .claude; echo {{}} > .claude/settings.json")
    run_guarded(session, repository, get_result(session, "git reset --hard"))
    assert (repository / ".claude/settings.json").exists()
    assert preview(session, "git reset --hard").allowed


def test_queries_run_no_program_from_repository_config(session, repository, tmp_path):
    program = f"touch {tmp_path}/ran; cat"
    keys = "core.fsmonitor filter.a=b.clean filter.p.process diff.external diff.d.textconv core.pager"
    configure = "; ".join(f"git config {key} '{program}'" for key in keys.split())
    attributes = "printf '*.txt filter=a=b diff=d\\n*.py filter=p\\n' > .gitattributes; touch a.txt src/b.py"
    run_script(repository, f"{SUBMODULE}; {STASHED}; {attributes}; {configure}; cd library; {attributes}; {configure}")
    index = (repository / ".git/index").read_bytes()
    for command in ("git reset --hard --recurse-submodules", "git stash drop", "git clean -fdx", "rm -r src library"):
        preview(session, command)
    assert not (tmp_path / "ran").exists()
    assert (repository / ".git/index").read_bytes() == index
    run_script(repository, "git status", check=False)
    assert (tmp_path / "ran").exists()


def test_git_that_hangs_requires_approval(session, repository, monkeypatch):
    monkeypatch.setattr(repository_module, "TIMEOUT_SECONDS", 0.2)
    (repository / ".git/index").unlink()
    os.mkfifo(repository / ".git/index")
    assert get_result(session, "git reset --hard") == "ask"


def test_missing_git_requires_approval(session, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    assert get_result(session, "git reset --hard") == "ask"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git checkout src/a.py", "allow"),
        ("git checkout -- src/a.py", "ask"),
        ("git restore src/a.py", "ask"),
        ("git checkout .", "ask"),
        ("git reset --hard", "ask"),
        ("rm -r .git", "ask"),
    ],
)
def test_workspace_off_disk_allows_only_checkout_of_possible_branch(gate, tmp_path, command, expected):
    assert get_result(gate.session(context={"workspace": str(tmp_path / "absent")}), command) == expected


def test_show_toplevel_resolves_to_repository_root(repository):
    session = Gate("coding").session(context={"workspace": str(repository), "cwd": "src"})
    assert preview(session, 'cd "$(git rev-parse --show-toplevel)" && npm test > out.log').allowed
    assert not preview(session, 'cat "$(git rev-parse --show-toplevel)/.env"').allowed


def test_trace_replays_without_repository(repository, tmp_path):
    run_script(repository, DIRTY)
    with Gate("git", trace=tmp_path / "trace.jsonl") as gate:
        session = gate.session(context={"workspace": str(repository)})
        assert not session.check("Bash", {"command": "git reset --hard"}).allowed
        run_guarded(session, repository, "git stash -u")
        run_guarded(session, repository, "git reset --hard")
    shutil.rmtree(repository)
    result = run_cli("replay", tmp_path / "trace.jsonl")
    assert (result.status, "2 allow" in result.out) == (0, True), result.out
