"""Where each fuzzer starts, and the words that it knows: all taken from the repository's own files."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parent.parent.parent
_EXPRESSION_KEYS = ("require", "when", "if", "value", "failed_if", "sum", "by", "risk", "goal", "holds")


def read_files(*patterns: str) -> list[str]:
    return [path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def extract_yaml_blocks() -> list[str]:
    return [
        block for page in read_files("README.md", "docs/*.md") for block in re.findall(r"```yaml\n(.*?)```", page, re.S)
    ]


def extract_literals(*patterns: str) -> list[str]:
    """The strings in some Python files."""
    nodes = (node for source in read_files(*patterns) for node in ast.walk(ast.parse(source)))
    result = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return sorted(text for text in result if 0 < len(text) < 2000 and not re.search("[\ud800-\udfff]", text))


def extract_words(*patterns: str) -> list[str]:
    """The short strings in some source files: the keys, names and marks that a reader looks for."""
    result = (text.split() if text.islower() and "," not in text else [text] for text in extract_literals(*patterns))
    return sorted({word for group in result for word in group if len(word) <= 24})


def collect_policies() -> list[str]:
    small = [text for text in read_files("policies/*.yaml") if len(text) < 6000]
    source_value = [
        *extract_yaml_blocks(),
        *extract_literals("tests/policy/*.py", "tests/regression/*.py", "tests/decision/*.py", "tests/state/*.py"),
    ]
    return small + [text for text in source_value if re.search(r"^\s*(tools|rules|limits):", text, re.M)]


def collect_expressions() -> list[str]:
    source_value = [
        result for text in read_files("policies/*.yaml") for result in _find_expressions(yaml.safe_load(text))
    ]
    return (
        source_value
        + extract_literals("tests/expr/*.py")
        + [text for text in extract_literals("tests/matchers/*.py") if "args." in text]
    )


def _find_expressions(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _find_expressions(inner, "require" if key == "define" else name)
    elif isinstance(value, list):
        for inner in value:
            yield from _find_expressions(inner)
    elif key in _EXPRESSION_KEYS:
        yield str(value)


def collect_scenarios() -> list[str]:
    source_value = [
        *read_files("scenarios/**/*.yaml"),
        *extract_yaml_blocks(),
        *extract_literals("tests/replay/test_scenarios.py"),
    ]
    result = [text for text in source_value if "steps:" in text and len(text) < 4000]
    named = [re.sub(r"policy: \S*?(\w+)\.yaml", r"policy: gatekeeper:\1", text) for text in result]
    return [text if "policy:" in text else f"policy: gatekeeper:shop\n{text}" for text in named]


def collect_transcripts() -> list[str]:
    function = {"name": "get_order", "arguments": '{"order_id": "A1"}'}
    chat = [
        {"role": "user", "content": "Refund A1", "timestamp": "2027-01-02T10:00:00"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"id": "A1", "total": 90}'},
    ]
    runs = [
        chat,
        [{"task_id": 1, "trial": 0, "traj": chat}],
        {"simulations": [{"task_id": "1", "trial": 0, "messages": chat}]},
        {"suite_name": "shop", "user_task_id": "u", "injection_task_id": None, "messages": chat},
    ]
    return [*read_files("tests/replay/samples/*"), *map(json.dumps, runs), "\n".join(map(json.dumps, chat))]


def collect_matcher_inputs() -> list[str]:
    tested = extract_literals("tests/matchers/*.py", "tests/shipped_policies/test_coding.py")
    return [text for text in tested if "args." not in text and len(text) < 300]
