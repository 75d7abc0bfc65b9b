import os
import random
import shutil
import subprocess
from functools import cache

import pytest

from gatekeeper import Gate


@cache
def create_gate(condition):
    return Gate.from_text(
        f"define: {{s: shell(args.c), c: 's.commands[-1]'}}\n"
        f"tools: {{t: }}\nrules:\n r:\n  tools: t\n  require: |\n   {condition}"
    )


def evaluate_condition(condition, command, workspace="/project"):
    """True, False, or None for unknown."""
    session = create_gate(condition).session(context={"workspace": str(workspace), "home": "/home/kim"})
    decision = session.check("t", {"c": command})
    return decision.allowed or {"false": False, "unknown": None}[decision.reasons[0].state]


@pytest.mark.parametrize("command", ["rm -rf x", "rm -fR x", "rm x --force --recursive", "A=1 /bin/'rm' --rec -f -- x"])
def test_equivalent_flag_forms_are_normalized(command):
    flags = "['--force', '--recursive', '-R', '-f', '-r']"
    assert evaluate_condition(f"c.program == 'rm' and c.flags == {flags} and c.operands == ['x']", command)


@pytest.mark.parametrize(
    ("command", "condition", "expected"),
    [
        ("sudo git -C a -c k=v push o", "c.subcommand == 'push' and c.wrappers == ['sudo'] and c.network", True),
        ("cd a && cat b > ~/c", "[f.text for f in s.reads + s.writes] == ['/project/a/b', '/home/kim/c']", True),
        ("cd a; rm b", "sorted([f.text for f in s.deletes]) == ['/project/a/b', '/project/b']", True),
        ("curl x | sort | wc", "[d.program for d in c.input_from] == ['curl', 'sort'] and c.code_from == []", True),
        ("rm a $X", "c.program == 'rm' and 'a' in c.operands and not s.network", True),
        ("rm a $X", "'-r' in c.flags", None),
        ("rm a -- $X", "'-r' in c.flags", False),
        ("rm a $X", "all(f.under('.') for f in s.deletes)", None),
        ("rm a $X", "all(f.under('.') for f in s.understood.deletes)", True),
        ("$X; ls", "s.network", None),
        ("$X; curl a", "s.network", True),
    ],
)
def test_shell_field_has_expected_value(command, condition, expected):
    assert evaluate_condition(condition, command) is expected


def test_glob_expansion_matches_bash(tmp_path):
    (tmp_path / ".env").touch()
    results = [
        evaluate_condition("any(f.name == '.env' for f in s.reads)", f"cat {glob}", tmp_path)
        for glob in (".e*", "'.e*'", "*")
    ]
    assert results == [True, False, False]


WORDS = [
    *(
        "a",
        "'b c'",
        '"d e"',
        r"f\ g",
        "h''i",
        "$V",
        '"$V"',
        "${V}x",
        "${E:-j}",
        "{k,l}m",
        "n{1..3}",
        r"$'\x6f'",
        "p\\\nq",
    ),
    *("$(echo r s)", '"`echo t`"', "''", "$E", "u#v", r'"\$w\x"', "~/y", "é"),
]
FORMS = [
    *("{0}; {1}", "{0} && {1}", "{0}\n{1}", "{0} | {1}", "( {0} )", "{{ {0}; }}", "! {{ {0}; }} || {1}", ": $( {0} )"),
    *("if {0}; then {1}; fi", "for i in 1 2; do {0}; done", "f{n}() {{ {0}; }}; f{n}", ': "${{E:-$( {0} )}}"'),
    *("{{ : <<E{n}\n $( {0} )\nE{n}\n}}", "case a in a) {0};; esac", "eval {quoted}", "{{ {0}; }} > /dev/null"),
]


def generate_script(rng, depth):
    if depth == 0:
        head = rng.choice(["one", "'two'", r"\one", "A=1 two", "command one", "$P"])
        return " ".join([head, *rng.choices(WORDS, k=rng.randrange(4))])
    parts = [generate_script(rng, rng.randrange(depth)) for _ in range(2)]
    quoted = "'" + parts[0].replace("'", r"'\''") + "'"
    return rng.choice(FORMS).format(*parts, n=rng.randrange(10**6), quoted=quoted)


def test_parsed_commands_match_bash_execution(tmp_path):
    bash = shutil.which("bash")
    if bash is None or os.name != "posix":
        pytest.skip("bash is not installed")
    log = tmp_path / "log"
    for name in ("one", "two"):
        (tmp_path / name).write_text(f'#!/bin/sh\nl={name}; for a; do l="$l|$a"; done; printf "%s\\n" "$l" >> "$LOG"\n')
        (tmp_path / name).chmod(0o700)
    results = []
    gate = Gate.from_text(
        """
tools: {t: }
rules:
  r:
    tools: t
    require: >-
      note(['|'.join([c.program] + c.operands) for c in shell(args.c).commands if c.program in ['one', 'two']])
""",
        functions={"note": lambda commands: results.extend(commands) is None},
    )
    session = gate.session(context={"workspace": str(tmp_path), "home": str(tmp_path)})
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path), "LOG": str(log)}
    rng, parsed_count = random.Random(7), 0
    for _ in range(150):
        text = "V='1 2' E= P=two; " + generate_script(rng, 3)
        log.write_text("")
        results.clear()
        subprocess.run([bash, "-c", text], cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        if session.preview("t", {"c": text}).allowed:
            parsed_count += 1
            assert set(results) == set(log.read_text(encoding="utf-8").splitlines()), text
    assert parsed_count >= 130


def test_random_text_causes_no_parser_error():
    tokens = [
        *"$(){}[]<>|&;'\"`\\\n#=*~! ",
        "<<E",
        "\nE\n",
        "$(",
        "${a",
        " if ",
        " then ",
        " fi",
        "for a in ",
        " do ",
        " done",
    ]
    tokens += [
        f" {word} " for word in ("cd", "git", "find", "-exec", "xargs", "sh -c", "env", "cp", "ln -s", "-t", "a")
    ]
    gate = Gate("coding")
    session, rng = gate.session(context={"workspace": "/project"}), random.Random(3)
    for _ in range(500):
        text = "".join(rng.choices(tokens, k=rng.randrange(1, 9)))
        decision = session.preview("Bash", {"command": text})
        assert decision.error is None and all(reason.state != "error" for reason in decision.reasons), text


@pytest.mark.parametrize(
    "condition",
    [
        "all('-f' not in c.flags for c in s.commands)",
        "not any(f.name == 'b' for f in s.deletes)",
        "all(c.program == 'rm' for c in s.commands) and not contains(args.c, 'b')",
        "all(c.program == 'rm' for c in s.commands) and not contains(s.text, 'b')",
        "not any(contains(str(c), 'b') for c in s.commands)",
    ],
)
def test_lines_with_same_programs_are_judged_by_their_own_words(condition):
    policy = f"define: {{s: shell(args.c)}}\ntools: {{t: }}\nrules:\n r:\n  tools: t\n  require: |\n   {condition}"
    session = Gate.from_text(policy).session(context={"workspace": "/project"})
    assert [session.preview("t", {"c": c}).allowed for c in ("rm a", "rm -f b", "rm a")] == [True, False, True]


def test_lines_with_same_programs_are_judged_by_current_context():
    rule = '{tools: t, require: "all(c.program != context.banned for c in shell(args.c).commands)"}'
    gate = Gate.from_text(f"tools: {{t: }}\nrules: {{r: {rule}}}")
    verdicts = [gate.session(context={"banned": name}).preview("t", {"c": "ls"}).allowed for name in ("rm", "ls")]
    assert verdicts == [True, False]
