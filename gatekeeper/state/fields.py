"""Splits a result into its scalar fields, each with the labels that its tool declares for it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gatekeeper.policy.labels import RESULT_LABELS

FieldPath = tuple[str | int, ...]

# A key may be untrusted text, so a path quotes only the keys that look like field names.
_PLAIN_KEY = re.compile(r"[\w-]{1,32}").fullmatch
_NON_SPACE = re.compile(r"\S")
_MAX_EMBEDDED_DEPTH = 64


class Field(NamedTuple):
    """A key or a scalar of a result."""

    path: FieldPath
    text: str
    labels: frozenset[str]
    is_key: bool


def list_fields(result: Any, labels: Mapping[str, tuple[str, ...]]) -> list[Field]:
    """Return the fields of `result`, given the field names that each of `labels` lists.

    A label covers the whole result if it lists no field, or if the result has none of those that it lists. The text of
    a content block counts as a result of its own, since it may repeat a labelled field as prose.
    """
    declared = {label: names for label, names in labels.items() if label in RESULT_LABELS}
    selectors = [(label, tuple(name.split("."))) for label, names in declared.items() for name in names]
    applied: set[str] = set()
    pending: list[tuple[Any, FieldPath, frozenset[str]]] = [(result, (), frozenset())]

    def visit_value(
        value: Any, path: FieldPath, keys: tuple[str, ...], inherited: frozenset[str], is_in_record: bool = False
    ) -> Iterator[Field]:
        """Yield the fields of `value` at `path` recursively, each with the `inherited` labels and its own.

        `is_in_record` says that an enclosing object has several members, and so is not a wrapper of the result.
        """
        if type(value) is str and value.lstrip()[:1] in ("{", "[") and len(path) < _MAX_EMBEDDED_DEPTH:
            with suppress(ValueError, RecursionError):
                document = _parse_documents(value)
                if (keys and "untrusted" in inherited) or (is_in_record and declared.get("untrusted") == ()):
                    # An outsider wrote this document, so its keys must not pose as fields such as a sender.
                    inherited = inherited.union(declared)
                else:
                    value = document
        if isinstance(value, list | dict) and len(path) > 2 * _MAX_EMBEDDED_DEPTH:
            yield Field(path, json.dumps(value), inherited.union(declared), False)
        elif isinstance(value, dict):
            is_in_record = is_in_record or len(value) - ("_text" in value) > 1
            for key, item in value.items():
                item_keys = (*keys, key)
                matched = {label for label, names in selectors if item_keys[-len(names) :] == names}
                applied.update(matched)
                yield Field((*path, key), key, inherited, True)
                if key == "_text" or (key == "text" and value.get("type") == "text"):
                    pending.append((item, (*path, key), inherited | matched))
                else:
                    yield from visit_value(item, (*path, key), item_keys, inherited | matched, is_in_record)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from visit_value(item, (*path, index), keys, inherited, is_in_record)
        elif value is not None and value != "":
            yield Field(path, str(value), inherited, False)

    fields: list[Field] = []
    for part, part_path, part_labels in pending:  # visiting a part appends its content blocks
        applied.clear()
        part_fields = list(visit_value(part, part_path, (), part_labels))
        unapplied = declared.keys() - applied
        fields += (
            [field._replace(labels=field.labels | unapplied) for field in part_fields] if unapplied else part_fields
        )
    return fields


def _parse_documents(text: str) -> Any:
    """Parse `text` as a JSON document, or as a list of them in sequence, which is how content blocks are joined."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_require_unique_keys)
    documents, index = [], 0
    while start := _NON_SPACE.search(text, index):
        document, index = decoder.raw_decode(text, start.start())
        documents.append(document)
    if not all(isinstance(document, dict | list) for document in documents):
        raise ValueError("a scalar follows a document")
    return documents[0] if len(documents) == 1 else documents


def _require_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dictionary, or raise ValueError if that would drop text that the model was shown."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def format_path(path: FieldPath) -> str:
    """Format `path` as `[3].body`, with `*` for a key that is not a plain name."""
    steps = (f"[{step}]" if type(step) is int else f".{step if _PLAIN_KEY(str(step)) else '*'}" for step in path)
    return "".join(steps).removeprefix(".")
