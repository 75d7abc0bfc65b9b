"""Changes to an input that keep most of its structure, so that they reach past the parser."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any

import yaml

_EDGE_VALUES = [
    *(None, True, False, 0, -1, 1.5, 2**63, 2**64, 10**40, 1e308, -1e308, 1e-320, float("nan"), float("inf")),
    *("", " ", "\0", "\ud800", "é", "İß²", "\n", "{", "{args}", "*", "_", "9" * 400, "999999999999d", "a" * 600),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", [], {}, [[]], [None], [{}], {"": None}, {"a": {}}),
]
_TOKEN = re.compile(rb"\w+|\s+|.", re.DOTALL)


def mutate_input(data: bytes, rng: Random, seeds: Sequence[bytes], words: Sequence[str], *, nested: bool) -> bytes:
    """`nested` says that the input is YAML, JSON or JSON Lines."""
    other = rng.choice(seeds)
    if nested and rng.random() < 0.8:
        with suppress(yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return _change_value(_parse_documents(data), _parse_documents(other), rng, words)
    return _change_text(data, other, rng, words)


def _change_text(data: bytes, other: bytes, rng: Random, words: Sequence[str]) -> bytes:
    tokens, donor_items = _TOKEN.findall(data), _TOKEN.findall(other)
    index, start, length = rng.randint(0, len(tokens)), rng.randint(0, len(donor_items)), rng.choice([0, 1, 1, 1, 3, 8])
    tokens[index : index + length] = rng.choice(
        [
            [],
            [rng.randbytes(1)],
            [rng.choice(words).encode()],
            [rng.choice(words).encode()],
            donor_items[start : start + rng.randint(1, 12)],
            donor_items,
            tokens[index : index + length] * rng.choice([2, 3, 70, 400]),
        ]
    )
    return b"".join(tokens)


def _parse_documents(data: bytes) -> list[Any]:
    with suppress(ValueError):
        return [json.loads(line) for line in data.splitlines()]
    # Through JSON, so that dates become text. No aliases, which could make that endless.
    if b"&" in data and b"*" in data:
        raise ValueError
    return [json.loads(json.dumps(yaml.load(data, yaml.CSafeLoader), default=str))]


def _list_slots(value: Any) -> list[tuple[Any, Any]]:
    """Each container, with each of its keys."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [slot for key in keys for slot in [(value, key), *_list_slots(value[key])]]


def _change_value(documents: list[Any], others: list[Any], rng: Random, words: Sequence[str]) -> bytes:
    (container, key), donor_items = rng.choice(_list_slots(documents)), _list_slots(others)
    old, (donor, name) = container[key], rng.choice(donor_items)
    match rng.randrange(7):
        case 0:
            del container[key]
        case 1 if isinstance(container, dict):
            container[rng.choice([name, rng.choice(words)])] = rng.choice([old, donor[name]])
        case 1:
            container.insert(rng.randint(0, len(container)), rng.choice([old, donor[name]]))
        case 2:
            container[key] = rng.choice([item[key] for item, result in donor_items if result == key] or [[old]])
        case 3 | 4 if isinstance(old, str):
            text = _change_text(old.encode(errors="replace"), str(donor[name]).encode(errors="replace"), rng, words)
            container[key] = text.decode(errors="replace")
        case _:
            container[key] = rng.choice([donor[name], rng.choice(words), *rng.choices(_EDGE_VALUES, k=4)])
    return "\n".join(map(json.dumps, documents)).encode()
