"""The program specifications: the shipped files, and the `programs` section of a policy."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gatekeeper import Gate, PolicyError
from gatekeeper.matchers import programs
from gatekeeper.matchers.programs.catalog import index_shipped_entries, parse_shipped_entry
from gatekeeper.matchers.programs.model import ProgramSpec
from gatekeeper.policy.programs import ProgramEntry


def test_shipped_entries_are_valid_under_the_policy_schema():
    index = index_shipped_entries()
    for name, texts in index.items():
        for entry in map(parse_shipped_entry, texts):
            ProgramEntry.model_validate(entry)
            assert entry.get("alias_of", entry.get("extends", name)) in index


def test_index_finds_the_same_entries_as_a_yaml_parser():
    keys = [
        key.value
        for file in Path(programs.__file__).parent.glob("*.yaml")
        for key, _ in yaml.compose(file.read_text(), yaml.CSafeLoader).value
    ]
    assert len(keys) == len(set(keys))
    assert sum(len(key.split()) for key in keys) == sum(map(len, index_shipped_entries().values()))


def test_specification_has_every_field_of_the_schema():
    assert {*ProgramSpec._fields, "extends"} == set(ProgramEntry.model_fields)


def evaluate_condition(condition, command, programs=None):
    """Return the verdict of a rule on `c`, the last command of `command`."""
    policy = {
        "programs": programs,
        "define": {"c": "shell(args.command).commands[-1]"},
        "tools": {"run": {}},
        "rules": {"probe": {"tools": ["run"], "require": condition}},
    }
    session = Gate.from_text(yaml.safe_dump(policy)).session(context={"workspace": "/project"})
    return session.preview("run", {"command": command}).allowed


@pytest.mark.parametrize(
    ("command", "condition"),
    [
        ("kubectl -n a get pods --namespace=b", "c.options['-n'] == ['a', 'b'] == c.options['--namespace']"),
        ("kubectl get pods -n=a -nb", "c.options['-n'] == ['a', 'b'] and c.operands == ['pods']"),
        ("acmectl --zone=a", "c.options == {'--zone': ['a']}"),
        ("aws --profile prod s3 ls", "c.subcommand == 's3' and c.options['--profile'] == ['prod']"),
        ("cd a && terraform -chdir=b plan", "c.directory == path('/project/a/b')"),
        ("echo 'select * from a' | psql -c 'select * from b'", "[q.tables for q in c.sql] == [['b'], ['a']]"),
        ("docker exec db psql -c 'drop table a'", "c.hazards == ['deletes_data'] and not c.sql[0].read_only"),
        ("npm publish --dry-run", "c.hazards == []"),
    ],
)
def test_command_exposes_parsed_fields(command, condition):
    assert evaluate_condition(condition, command)


@pytest.mark.parametrize("command", ["kubectl get pods -n a $MORE", "kubectl get pods -n $NAME", "$PROGRAM -n a"])
def test_options_are_unknown_if_a_word_is_unknown(command):
    assert not evaluate_condition("c.options.get('-n', []) == ['a']", command)
    assert not evaluate_condition("c.options.get('-n', []) != ['a']", command)


def test_policy_adds_a_program_and_extends_a_shipped_one():
    programs = {
        "shipit": {"options": "e,env=", "hazards": {"publishes": ["release -e=prod*"]}, "dry_run": ["--plan"]},
        "kubectl": {"hazards": {"changes_infrastructure": ["apply"]}, "harmless": ["delete pod"]},
        "k": {"alias_of": "kubectl"},
    }
    expected_hazards = {
        "shipit --env production release": ["publishes"],
        "shipit release -e staging": [],
        "shipit release -e prod --plan": [],
        "k apply -f a.yaml": ["changes_infrastructure"],
        "k delete ns a": ["changes_infrastructure"],
        "k delete pod a": [],
    }
    for command, hazards in expected_hazards.items():
        assert evaluate_condition(f"c.hazards == {hazards}", command, programs), command
    assert evaluate_condition("c.hazards == []", "kubectl apply -f a.yaml")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"hazards": {"delete_data": ["rm"]}}, "deletes_data"),
        ({"hazards": {"deletes_data": ["rm -f|force"]}}, "invalid token '-f|force'"),
        ({"options": "--force"}, "invalid option '--force'"),
        ({"extends": "kubctl"}, "unknown program 'kubctl'"),
        ({"hazard": {}}, "hazards"),
    ],
)
def test_invalid_entry_is_a_load_error(entry, message):
    with pytest.raises(PolicyError) as error:
        evaluate_condition("true", "ls", {"shipit": entry})
    assert message in str(error.value)


def test_later_file_may_add_only_effects_to_a_tool():
    text = "include: [shell]\nfacts: {ran: }\ntools: {Bash: {%s}}"
    assert len(Gate.from_text(text % "effects: [set: ran]").policy.tools["Bash"].effects) == 1
    with pytest.raises(PolicyError, match="'Bash' is already in"):
        Gate.from_text(text % "effects: [set: ran], read_only: true")


@pytest.mark.parametrize("listing", ["raise PermissionError", "return []"])
def test_unreadable_or_missing_specifications_deny(listing):
    program = f"""
import os, gatekeeper
gate = gatekeeper.Gate("coding")
def list_directory(path): {listing}
import gatekeeper.expr.parsed.shell, pathlib
pathlib.Path.iterdir = pathlib.Path.glob = lambda path, *_: list_directory(path)
print(gate.session(context={{"workspace": "/project"}}).check("Bash", {{"command": "rm /outside"}}).rules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "['gate.failure']\n", result.stderr
