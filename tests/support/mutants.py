"""Every policy that differs from a given one by a single small fault."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from random import Random
from typing import Any

from gatekeeper.expr.syntax import parse_expression_syntax, parse_loop_syntax
from gatekeeper.policy.yaml_reader import YamlPath, read_yaml

EXPRESSION_KEYS = {"set", "clear", "learn", "forget", "for", "if", "value", "failed_if", "cost", "risk"}
EXPRESSION_KEYS |= {"when", "require", "penalty", "sum", "by"}
OPPOSITES = [(ast.Eq, ast.NotEq), (ast.Lt, ast.GtE), (ast.Gt, ast.LtE), (ast.In, ast.NotIn)]
NEIGHBOURS = [(ast.Lt, ast.LtE), (ast.Gt, ast.GtE)]
COUNTERPARTS = [("set", "clear"), ("learn", "forget"), ("when", "require")]
# Words, flags, file names and globs, but not regular expressions.
is_word = re.compile(r"[\w ./*~:-]*[A-Za-z][\w ./*~:-]*").fullmatch


@dataclass(frozen=True)
class Mutant:
    kind: str
    site: str
    change: str
    # The policy as JSON without indentation, which is many times faster to write. A sample needs few of the texts.
    compact_json: str

    @property
    def text(self) -> str:
        return json.dumps(json.loads(self.compact_json), indent=1)


class Mutator:
    """A change is made in place, held while its kind and description are yielded, and then undone."""

    def __init__(self, text: str, seed: int) -> None:
        # An alias shares its anchor's value, so a fault written once shows wherever that is used.
        self.data = read_yaml(text)
        self.random = Random(seed)
        self.keyed = {
            re.split(r"[(\[]", key)[0] for part in ("facts", "records", "define") for key in self.get_section(part)
        }

    def get_section(self, name: str) -> dict[str, Any]:
        return self.data.get(name, {})

    def dump_policy(self) -> str:
        return json.dumps(self.data, indent=1)

    def generate_mutants(self) -> Iterator[Mutant]:
        for container, path in list(walk_entries(self.data, (), set())):
            for kind, change in self.apply_changes(container, path):
                yield Mutant(kind, ".".join(map(str, path)), change, json.dumps(self.data))

    def apply_changes(self, container: Any, path: YamlPath) -> Iterator[tuple[str, str]]:
        key, value = path[-1], container[path[-1]]
        match path:
            case ("facts" | "records" | "define" | "constants", _):
                yield from self.misspell_key("misspelt declaration", container, key)
            case ("constants", *_, str()):
                yield from self.misspell_key("misspelt field", container, key)
            case ("tools", _):
                yield from self.misspell_key("misspelt tool", container, key)
            case ("tools", _, "params", _):
                yield from self.misspell_key("misspelt parameter", container, key)
            case ("tools", _, "optional", _):
                yield from replace_value("misspelt parameter", container, key, self.misspell_word(value))
            case ("tools", _, "effects", _):
                yield from drop_entry("dropped effect", container, key)
                yield from swap_settings(container, key)
            case ("rules" | "limits", _):
                yield from drop_entry("dropped rule", container, key)
                yield from swap_settings(container, key)
            case ("rules" | "limits", _, "tools", _):
                yield from replace_value("misspelt tool", container, key, self.misspell_word(value))
                if len(container) > 1:
                    yield from drop_entry("tool dropped from a rule", container, key)
        if not isinstance(value, str):
            return
        if path[0] == "constants":
            if is_word(value):
                yield from replace_value("misspelt value", container, key, self.misspell_word(value))
        elif path[0] in ("define", "never") or (key in EXPRESSION_KEYS and "params" not in path):
            yield from self.change_expression(container, path)

    def misspell_key(self, kind: str, mapping: dict[str, Any], key: Any) -> Iterator[tuple[str, str]]:
        before, new = dict(mapping), re.sub(r"\w+", lambda name: self.misspell_word(name[0]), key, count=1)
        mapping[new] = mapping.pop(key)
        yield kind, f"{key} -> {new}"
        mapping.clear()
        mapping.update(before)

    def misspell_word(self, word: str) -> str:
        """Two neighbouring letters change places, or else one is doubled."""
        pairs = [
            path
            for path in range(len(word) - 1)
            if word[path : path + 2].isalpha() and len(set(word[path : path + 2].lower())) > 1
        ]
        if not pairs:
            return word + word[-1]
        path = self.random.choice(pairs)
        return word[:path] + word[path + 1] + word[path] + word[path + 2 :]

    def change_expression(self, container: Any, path: YamlPath) -> Iterator[tuple[str, str]]:
        source = container[path[-1]]
        tree = parse_loop_syntax(source) if path[-1] == "for" else ast.Expression(parse_expression_syntax(source))
        for parent in list(ast.walk(tree)):
            for location, key in iterate_child_slots(parent):
                node = location[key]
                for kind, other in self.generate_variants(node, path):
                    location[key] = other
                    container[path[-1]] = ast.unparse(tree).removeprefix(" for ")
                    yield kind, f"{ast.unparse(node)} -> {ast.unparse(other)}"
                location[key] = node
        container[path[-1]] = source

    def generate_variants(self, node: ast.AST, path: YamlPath) -> Iterator[tuple[str, ast.AST]]:
        match node:
            case ast.Name(name):
                yield "misspelt name", ast.Name(self.misspell_word(name))
            case ast.keyword(str(name), value):
                yield "misspelt name", ast.keyword(self.misspell_word(name), value)
            case ast.Attribute(owner, name):
                kind = "misspelt argument" if ast.unparse(owner) == "args" else "misspelt field"
                yield kind, ast.Attribute(owner, self.misspell_word(name))
            case ast.Constant(str(word)) if is_word(word):
                yield "misspelt value", ast.Constant(self.misspell_word(word))
            case ast.UnaryOp(ast.Not(), operand):
                yield "dropped not", operand
            case ast.Compare(left, operators, rights):
                for kind, pairs in ("flipped comparison", OPPOSITES), ("moved boundary", NEIGHBOURS):
                    for n, operator in enumerate(operators):
                        if other := build_symmetric_map(pairs).get(type(operator)):
                            yield kind, ast.Compare(left, [*operators[:n], other(), *operators[n + 1 :]], rights)
            case ast.Call(ast.Name(name) as callee, keys, []) if name in self.keyed:
                for kind, others in self.generate_wrong_keys(keys, path):
                    yield kind, ast.Call(callee, others, [])
            case ast.Subscript(ast.Name(name) as record, key) if name in self.keyed:
                for kind, others in self.generate_wrong_keys(key.elts if isinstance(key, ast.Tuple) else [key], path):
                    yield kind, ast.Subscript(record, ast.Tuple(others) if len(others) > 1 else others[0])

    def generate_wrong_keys(self, keys: list[ast.expr], path: YamlPath) -> Iterator[tuple[str, list[ast.expr]]]:
        for n, key in enumerate(keys):
            if n and ast.dump(key) != ast.dump(keys[n - 1]):
                yield "swapped keys", [*keys[: n - 1], key, keys[n - 1], *keys[n + 1 :]]
            match key:
                case ast.Attribute(ast.Name("args") as args, name) if others := self.list_sibling_arguments(name, path):
                    yield "wrong key", [*keys[:n], ast.Attribute(args, self.random.choice(others)), *keys[n + 1 :]]

    def list_sibling_arguments(self, name: str, path: YamlPath) -> list[str]:
        """The other string arguments of the tools that an expression serves."""
        globs = (
            [path[1]] if path[0] == "tools" else self.data[path[0]][path[1]]["tools"] if path[0] == "rules" else ["*"]
        )
        tools = [
            spec or {} for tool, spec in self.get_section("tools").items() if any(fnmatchcase(tool, g) for g in globs)
        ]
        params = [tool["params"] for tool in tools if name in tool.get("params", ())]
        return sorted({other for item in params for other, kind in item.items() if kind == "string"} - {name})


def walk_entries(value: Any, path: YamlPath, seen: set[int]) -> Iterator[tuple[Any, YamlPath]]:
    """The holder and location of each value, once however many aliases lead to it."""
    if isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, (*path, key)
            yield from walk_entries(value[key], (*path, key), seen)


def iterate_child_slots(parent: ast.AST) -> Iterator[tuple[Any, Any]]:
    """For each child, the list or dictionary that holds it and its key there."""
    for name, value in ast.iter_fields(parent):
        if isinstance(value, list):
            yield from ((value, n) for n in range(len(value)))
        elif isinstance(value, ast.AST):
            yield vars(parent), name


def build_symmetric_map(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return dict(pairs) | {second: first for first, second in pairs}


def swap_settings(container: Any, key: Any) -> Iterator[tuple[str, str]]:
    other = {build_symmetric_map(COUNTERPARTS).get(name, name): value for name, value in container[key].items()}
    if other != container[key]:
        yield from replace_value("swapped setting", container, key, other)


def replace_value(kind: str, container: Any, key: Any, new: Any) -> Iterator[tuple[str, str]]:
    old, container[key] = container[key], new
    yield kind, f"{old} -> {new}"
    container[key] = old


def drop_entry(kind: str, container: Any, key: Any) -> Iterator[tuple[str, str]]:
    before = container.copy()
    del container[key]
    yield kind, "dropped"
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(before)
