"""Serialize a scenario, and the policy files that accompany it, as YAML."""

import io
import json
import os
import re
from collections.abc import Mapping
from typing import Any

import yaml

from gatekeeper.policy import shipped
from gatekeeper.policy.yaml_reader import parse_generated_scalar

# Text that needs no quotes inside brackets, and outside them. PyYAML is slow, so it is asked only about the rest.
_is_plain_in_flow = re.compile(r"[A-Za-z_](?:[\w ./-]*\w)?", re.ASCII).fullmatch
_is_plain_in_block = re.compile(r"(?!.*(?:: | #))[A-Za-z_][ -~]*(?<![ :])").fullmatch


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indent a list below its key, which PyYAML does not do by default."""
        super().increase_indent(flow, False)


def _represent_string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Represent `text`, also quoting strings such as `1e5` and `089` that the policy reader parses as numbers."""
    is_plain = (
        text.isprintable() and not text[:1].isdigit() and parse_generated_scalar(text) == text and text[:1] not in "+-"
    )
    return dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, None if is_plain else "'" if text.isprintable() else '"'
    )


_Dumper.add_representer(str, _represent_string)


def serialize_scenario(scenario: Mapping[str, Any]) -> str:
    """Return `scenario` as YAML text, with its `steps` last."""
    header = {key: value for key, value in scenario.items() if key != "steps"}
    steps = (_dump_mapping(step).rstrip("\n").replace("\n", "\n    ") for step in scenario["steps"])
    return _dump_mapping(header) + "steps:\n" + "".join(f"  - {step}\n" for step in steps)


def _dump_mapping(mapping: Mapping[str, Any]) -> str:
    """Serialize `mapping` with one key per line and each innermost collection in flow style."""
    node = _Dumper(io.StringIO(), default_flow_style=None, sort_keys=False).represent_data(dict(mapping))
    assert isinstance(node, yaml.MappingNode)
    node.flow_style = False
    return str(yaml.serialize(node, Dumper=_Dumper, allow_unicode=True, width=2**30))


def format_inline_yaml(value: Any) -> str:
    """Format the JSON `value` as single-line YAML that is valid as a mapping key or value."""
    if isinstance(value, str) and _is_plain_in_block(value) and parse_generated_scalar(value) == value:
        return value
    return _format_flow_yaml(value)


def _format_flow_yaml(value: Any) -> str:
    """Format the JSON `value` in YAML flow style, quoting strings only where needed."""
    match value:
        case dict():
            entries = (f"{_format_flow_yaml(key)}: {_format_flow_yaml(item)}" for key, item in value.items())
            return f"{{{', '.join(entries)}}}"
        case list():
            return f"[{', '.join(map(_format_flow_yaml, value))}]"
        case str() if _is_plain_in_flow(value) and parse_generated_scalar(value) == value:
            return value
    return str(yaml.dump([value], Dumper=_Dumper, default_flow_style=True, allow_unicode=True, width=2**30))[1:-2]


def rename_policy_files(sources: Mapping[str, str], stem: str) -> dict[str, str]:
    """Return `sources` under file names derived from `stem`, main file first, with `include` paths updated."""
    names = {_normalize_path(file): f"{stem}{f'-{index}' if index else ''}.yaml" for index, file in enumerate(sources)}
    return {names[_normalize_path(file)]: _rewrite_includes(file, text, names) for file, text in sources.items()}


def _normalize_path(file: str) -> str:
    return os.path.abspath(file)  # noqa: PTH100 (the file may exist only in the trace)


def _rewrite_includes(file: str, text: str, names: Mapping[str, str]) -> str:
    """Return `text` with each `include` path replaced by its entry in `names`."""
    root = yaml.compose(text, yaml.SafeLoader)
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        if key.value == "include":
            for item in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                if name := names.get(_normalize_path(shipped.resolve_include(item.value, including_file=file))):
                    quoted = json.dumps(name, ensure_ascii=False)
                    text = f"{text[: item.start_mark.index]}{quoted}{text[item.end_mark.index :]}"
    return text
