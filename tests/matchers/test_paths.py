import os
import random
import tempfile
from pathlib import Path

import pytest

from gatekeeper import Gate
from gatekeeper.cli import main
from tests.matchers.probe import evaluate_condition


@pytest.fixture
def disk(tmp_path):
    for directory in ("real/src", "home/.ssh", "elsewhere"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "real/src/app.py").touch()
    (tmp_path / "workspace").symlink_to("real")
    (tmp_path / "real/out").symlink_to("../elsewhere")
    (tmp_path / "real/keys").symlink_to("../home/.ssh")
    return tmp_path


def check_path(disk, condition, path_text, **context):
    gate = Gate.from_text(f"tools: {{t: }}\nrules: {{r: {{tools: t, require: {condition!r}}}}}")
    context = {"workspace": str(disk / "workspace"), "home": str(disk / "home"), **context}
    return gate.session(context=context).check("t", {"p": path_text.format(disk=disk)})


@pytest.mark.parametrize(
    ("path_text", "is_inside"),
    [
        ("src/app.py", True),
        (".", True),
        ("new/folder/file", True),
        ("{disk}/real/src", True),
        ("{disk}//workspace/./src/../x", True),
        ("src/../../home/.ssh/id_rsa", False),
        ("missing/../../x", False),
        ("out/file", False),
        ("out/../file", False),
        ("{disk}/workspace-2/x", False),
        ("{disk}/REAL/src", False),
        ("~/x", False),
        ("/proc/self/cwd/x", False),
        ("a\0b", False),
        ("a/" * 5000, False),
        ("", False),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_under_uses_resolved_path(disk, path_text, is_inside):
    decision = check_path(disk, "path(args.p).under(context.workspace)", path_text)
    assert (decision.allowed, decision.error) == (is_inside, None)


def test_link_created_between_decisions_is_followed(disk):
    gate = Gate.from_text("tools: {t: }\nrules: {r: {tools: t, require: 'path(args.p).under(context.workspace)'}}")
    session = gate.session(context={"workspace": str(disk / "workspace")})
    assert session.preview("t", {"p": "src/new/file"}).allowed
    (disk / "real/src/new").symlink_to(disk / "elsewhere")
    assert not session.preview("t", {"p": "src/new/file"}).allowed


@pytest.mark.parametrize(
    ("glob", "path_text", "expected"),
    [
        ("*.py", "src/app.py", True),
        (".env*", "a/b/.env.local", True),
        (".git", ".git/hooks/pre-commit", True),
        ("src/*.py", "src/app.py", True),
        ("src/*.py", "lib/src/app.py", False),
        ("src/**/*.py", "src/a/b/c.py", True),
        ("**/.ssh/id_*", "~/.ssh/id_rsa", True),
        ("~/.ssh", "keys/id_rsa", True),
        ("keys/*", "~/.ssh/id_rsa", True),
        ("/etc/*", "/etcetera/x", False),
    ],
)
def test_glob_matches_expected_paths(disk, glob, path_text, expected):
    assert check_path(disk, f'path(args.p).matches("{glob}")', path_text).allowed is expected


def test_relative_path_resolves_from_cwd(disk):
    assert check_path(disk, "path(args.p).is_file", "app.py", cwd=str(disk / "workspace/src")).allowed
    assert not check_path(disk, "path(args.p).exists", "app.py").allowed
    assert "`cwd` or `workspace`" in check_path(disk, "not path(args.p).exists", "x", workspace=None).message


def test_process_specific_path_is_unknown_under_negation(disk):
    for condition in ('path(args.p).under("/etc")', 'not path(args.p).under("/etc")'):
        assert check_path(disk, condition, "/proc/self/root/etc").reasons[0].state == "unknown"


def test_equivalent_paths_share_fact_key(disk):
    session = Gate.from_text("""
facts: {read(file): }
tools: {read: {read_only: true, effects: [set: read(path(args.p))]}, edit: }
rules: {r: {tools: edit, require: read(path(args.p))}}
""").session(context={"workspace": str(disk / "workspace")})
    (step,) = session.check("edit", {"p": "src/app.py"}).remedy.steps
    assert step.args == {"p": str(disk / "real/src/app.py")}
    session.record(session.check(step.tool, step.args), "")
    assert session.check("edit", {"p": "./src/../src/app.py"}).allowed


def test_gate_files_cover_policy_store_and_trace(disk):
    policy = disk / "policy.yaml"
    policy.write_text("tools: {t: }\nrules: {r: {tools: t, when: path(args.p).under(gate_files())}}")
    with Gate(policy, store=f"sqlite:///{disk}/gate.db", trace=disk / "trace.jsonl") as gate:
        session = gate.session(context={"workspace": str(disk)})
        names = ["policy.yaml", "gate.db", "gate.db-wal", "trace.jsonl", "other"]
        assert [name for name in names if session.check("t", {"p": name})] == ["other"]


def test_shipped_policy_is_included_by_name():
    gate = Gate.from_text("include: [shop]\nconstants: {refund_limit: 5}", store="memory://")
    assert list(gate.policy.sources) == ["<policy>", "gatekeeper:shop"]
    assert Gate("shop", store="memory://").policy.name == "shop"


@pytest.mark.parametrize(
    "path_text",
    [
        "loop",
        "loop/../out/x",
        "here/x",
        "/proc/self/../self/cwd",
        "/proc/1/../self/root",
        "/dev/fd/../cwd",
        "bytes",
        "~no-such-user/x",
        "x" * 300,
        "a/" * 2_000_000,
    ],
    ids=lambda path_text: path_text[:30],
)
def test_unresolvable_path_is_unknown(disk, path_text):
    for name, target in {"loop": "loop", "here": "/proc/self/cwd", "bytes": os.fsdecode(b"\xff")}.items():
        (disk / "real" / name).symlink_to(target)
    assert check_path(disk, "path(args.p).under(context.workspace)", path_text).reasons[0].state == "unknown"


@pytest.mark.parametrize("name", ["a\nb", " ", "-rf", "$HOME", "*", "~$draft.docx", "..\\..\\x", "%2e%2e", "é"])
def test_special_characters_in_file_name_are_literal(disk, name):
    assert (
        evaluate_condition(
            "path(args.p).parent == path('.') and path(args.p).name == args.p", {"cwd": str(disk)}, p=name
        )
        is True
    )


def test_home_and_standard_stream_paths_resolve(disk):
    assert evaluate_condition("path('~root/x').parent == path(args.p)", p=str(Path("~root").expanduser())) is True
    assert evaluate_condition("path('/dev/./stdout').text == '/dev/stdout'") is True
    assert evaluate_condition("path('/proc/self/environ').text == '/proc/self/environ'") is True


def test_hard_link_does_not_imply_case_insensitivity(disk):
    (disk / "real/note").touch()
    if not (disk / "real/NOTE").exists():
        (disk / "real/NOTE").hardlink_to(disk / "real/note")
        assert not check_path(disk, 'path(args.p).under("note")', "NOTE").allowed


@pytest.fixture
def case_insensitive_directory(tmp_path):
    with tempfile.TemporaryDirectory(dir=os.environ.get("GATEKEEPER_TEST_CASELESS_DIR", tmp_path)) as directory:
        Path(directory, "Secrets").mkdir()
        if not Path(directory, "SECRETS").exists():
            pytest.skip("set GATEKEEPER_TEST_CASELESS_DIR to a directory on a case-insensitive file system")
        yield directory


@pytest.mark.parametrize(
    "condition",
    [
        "path('SECRETS/key').under('secrets')",
        "path('new/.ENV').matches('.env')",
        "path('secrets/A.pem').matches('Secrets/*.PEM')",
        "path('New.txt') == path('nEW.TXT')",
        "path('../.ENV').matches('.env')",
    ],
)
def test_case_is_ignored_on_case_insensitive_file_system(case_insensitive_directory, condition):
    assert evaluate_condition(condition, {"cwd": case_insensitive_directory}) is True


def test_replay_does_not_read_file_system(disk):
    policy, trace = disk / "policy.yaml", disk / "trace.jsonl"
    policy.write_text("""
tools: {t: }
rules: {r: {tools: t, require: path(args.p).parent.under(context.workspace) and path(args.p).exists}}""")
    with Gate(policy, trace=trace) as gate:
        session = gate.session(context={"workspace": str(disk / "workspace")})
        assert [session.check("t", {"p": p}).allowed for p in ("src/app.py", "out/x")] == [True, False]
    (disk / "real/src/app.py").unlink()
    (disk / "real/out").unlink()
    (disk / "real/out").mkdir()
    (disk / "real/out/x").touch()
    assert main(["replay", str(trace)]) == 0


def test_random_path_resolution_matches_realpath(disk):
    names = ["..", "..", ".", "", "src", "out", "keys", "real", "workspace", "home", "app.py", "new"]
    rng, context = random.Random(3), {"cwd": str(disk / "workspace")}
    for _ in range(500):
        path_text = "./" + "/".join(rng.choices(names, k=rng.randint(1, 6)))
        real = os.path.realpath(disk / "workspace" / path_text)
        is_unambiguous = real == os.path.realpath(disk / "workspace" / os.path.normpath(path_text))
        expected = True if is_unambiguous else "unknown"
        assert evaluate_condition("path(args.p).text == args.real", context, p=path_text, real=real) == expected, (
            path_text
        )


@pytest.mark.parametrize("path_text", ["deep/../../x", "{disk}/real/deep/../../x", "~/../real/deep/../../x"])
def test_parent_of_a_symlink_that_resolves_two_ways_is_denied(disk, path_text):
    (disk / "real/src/a/b").mkdir(parents=True)
    (disk / "real/deep").symlink_to("src/a/b")
    assert not check_path(disk, "path(args.p).under(context.workspace)", path_text).allowed
    assert check_path(disk, "path(args.p).under(context.workspace)", "deep/c/../x").allowed


@pytest.mark.parametrize("condition", ["not path(args.p).matches('.env*')", "path(args.p).matches('.env*')"])
def test_glob_that_matches_only_the_symlink_name_is_denied_either_way(disk, condition):
    (disk / "real/.env").symlink_to("src/app.py")
    assert not check_path(disk, condition, ".env").allowed
