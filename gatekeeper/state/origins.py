"""The provenance of values: which fields of which results showed them, and whether those fields are trusted.

Each combination of result labels has its own text index. A search stops after the first few matches in each, so its
cost does not grow with the session, and it still finds every combination under which the value appeared.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import Any, NamedTuple

import orjson

from gatekeeper.expr.functions import list_scalars
from gatekeeper.expr.values import EvaluationError
from gatekeeper.expr.view import MAX_STEPS, StepLimitError
from gatekeeper.policy.labels import RESULT_LABELS
from gatekeeper.policy.model import Tool
from gatekeeper.state import mentions, text_index
from gatekeeper.state.fields import Field, format_path, list_fields
from gatekeeper.state.payloads import replace_surrogates
from gatekeeper.state.view import StateView

MAX_RESULTS_PER_INDEX = 4
MAX_FIELDS_PER_RESULT = 4
MAX_LISTED = 64
# Stands for the tools of calls that ran while the policy did not track origins.
UNTRACKED_CALLS = "an untracked call"

_TABLE = "origin"
_HAS_SUBAGENT = "has subagent"
_WRITTEN = "origin:written"
_UNTRUSTED = frozenset({"untrusted"})
_SOURCES = {
    frozenset(labels): f"origin:{'+'.join(labels) or 'trusted'}"
    for labels in ((), ("private",), ("untrusted",), RESULT_LABELS)
}
# The tokenizer ends every value at `|`, and NUL is removed from the fields.
_SEPARATOR = " |\0| "
_MIN_SUBSTRING_LENGTH = 6
_MAX_NAME_LENGTH = 80
_EMAIL_ADDRESS = r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
# An argument with no origin is usually a query or an option, but one of these forms may be an encoded value:
# a long token that is not a time, or a run of base64 or hexadecimal digits, or of character codes.
_ENCODED_VALUE = r"\A(?![\d:.TZ+-]+\Z)\S{12,}\Z|(?<![\w+/])(?=[a-zA-Z+/]*+\d)[a-zA-Z\d+/]{16}|(?:\b\d{2,3}\b[ ,]+){8}"
# A link, whose scheme, `www.` and trailing slash do not change where it leads. Group 1 is the rest.
_LINK = r"(?:https?://)?(?:www\.)?([^\s/@]+\.[^\W\d_]+(?:[/:?]\S*?)??)/?"
_compile_pattern = cache(re.compile)
_USER_ORIGIN = {
    "source": "user",
    "tool": "",
    "call": 0,
    "field": "",
    "labels": [],
    "trusted": True,
    "echo": False,
    "error": False,
    "whole": False,
    "arguments": [],
    "text": "",
    "siblings": {},
    "object_count": 0,
    "keywords": [],
    "untrusted_keywords": [],
    "addresses": [],
    "description": "the user's messages",
}


class ResultRow(NamedTuple):
    """Where the fields of one result are stored."""

    call: str
    # How many calls of the session had started when the result arrived.
    started_count: int
    # The tool's result labels at that time.
    label_signature: str
    # By text index name: the index of the text, and the path and `is_key` of each of its fields.
    texts: dict[str, Any]
    is_error: bool = False


def _get_summary(view: StateView) -> tuple[int, dict[str, list[str]]]:
    """Return the number of calls that were tracked, and the result labels of each tool that the model has called."""
    return view.rows.get(_TABLE, "summary") or (0, {})


def record_call(view: StateView, tool: Tool, args: dict[str, Any], is_lookup: bool) -> None:
    """Record that a call of `tool` has started: the labels that its result exposes, and the `args` that it writes."""
    rows = view.rows
    tracked_count, exposures = _get_summary(view)
    if not is_lookup:
        labels = {*exposures.get(tool.name, ()), *tool.result_labels}
        exposures = {**exposures, tool.name: sorted(labels)}
    rows.put(_TABLE, "summary", (tracked_count + 1, exposures))
    if "parent_agent" in view.context:
        rows.put(_TABLE, _HAS_SUBAGENT, True)
    if args and not tool.read_only:
        index = text_index.add_text(rows, _WRITTEN, _join_fields(list_fields(list(args.values()), {})))
        rows.put(_TABLE, (_WRITTEN, index), view.header.call_count - 1)


def record_error(view: StateView, tool: Tool) -> None:
    """Record that the model was shown an error of `tool`, which is untrusted text whatever the tool's labels."""
    tracked_count, exposures = _get_summary(view)
    labels = {*exposures.get(tool.name, ()), *_UNTRUSTED}
    view.rows.put(_TABLE, "summary", (tracked_count, {**exposures, tool.name: sorted(labels)}))


def list_exposures(view: StateView, label: str) -> list[str]:
    """Return the tools that the model has called and whose results carry `label`, then or under the current policy."""
    tracked_count, exposures = _get_summary(view)
    names = [
        name
        for name, labels in exposures.items()
        if label in labels or label in view.policy.get_tool(name).result_labels
    ]
    return names if tracked_count == view.header.call_count else [*names, UNTRACKED_CALLS]


def record_result(view: StateView, tool: Tool, call: str, result: Any, succeeded: bool) -> None:
    """Index the fields of `result`, which the model was shown for `call`."""
    fields = list_fields(result, tool.result_labels)
    if not succeeded or (not tool.declares_result_labels and _has_untrusted_input(view, call)):
        fields = [field._replace(labels=field.labels | _UNTRUSTED) for field in fields]
    rows, texts = view.rows, {}
    result_index = rows.get(_TABLE, "count") or 0
    for labels, source in _SOURCES.items():
        if selected := [field for field in fields if field.labels == labels]:
            index = text_index.add_text(rows, source, _join_fields(selected))
            rows.put(_TABLE, (source, index), result_index)
            paths = [[replace_surrogates(s) if type(s) is str else s for s in field.path] for field in selected]
            texts[source] = index, paths, [field.is_key for field in selected]
    rows.put(_TABLE, result_index, ResultRow(call, view.header.call_count, tool.label_signature, texts, not succeeded))
    rows.put(_TABLE, "count", result_index + 1)


def _join_fields(fields: list[Field]) -> str:
    return replace_surrogates(_SEPARATOR.join(field.text.replace("\0", " ") for field in fields))


def _has_untrusted_input(view: StateView, call: str) -> bool:
    """Return whether `call` may have transformed untrusted text, from an argument or as the answer of a sub-agent."""
    if not list_exposures(view, "untrusted"):
        return False
    if view.rows.get(_TABLE, _HAS_SUBAGENT):
        return True
    steps = 0

    def consume_steps(count: int) -> None:
        nonlocal steps
        if (steps := steps + count) > MAX_STEPS:
            raise StepLimitError

    def is_untrusted(value: str) -> bool:
        if origins := OriginSearch(view, value, consume_steps).list_origins():
            return not any(origin["trusted"] for origin in origins)
        return _compile_pattern(_ENCODED_VALUE).search(value) is not None

    values = list_scalars(orjson.loads(view.rows.get("call", call)[1]))
    strings = [value for value in values if type(value) is str]
    if _compile_pattern(_ENCODED_VALUE).search(" ".join(str(value) for value in values if type(value) is int) + " "):
        return True
    try:
        return len(strings) > MAX_LISTED or any(map(is_untrusted, strings))
    except (StepLimitError, EvaluationError):
        return True


class OriginSearch:
    """Finds the origins of one value."""

    def __init__(self, view: StateView, value: str | float, consume_steps: Callable[[int], None]) -> None:
        self.view, self.rows, self.consume_steps = view, view.rows, consume_steps
        self.value = value
        self.text = str(int(value) if type(value) is float and value.is_integer() else value).strip().lower()
        self.query = mentions.build_query(value, False, consume_steps, view.locale)

    def list_origins(self) -> list[dict[str, Any]]:
        """Return the origins of the value and of its equivalent spellings."""
        origins = self._list_exact_origins()
        for spelling in _list_spellings(self.value) if type(self.value) is str else ():
            if spelling != self.value:
                origins += OriginSearch(self.view, spelling, self.consume_steps)._list_exact_origins()
        return origins

    def _list_exact_origins(self) -> list[dict[str, Any]]:
        """Return the user's messages if they have the value, and then its earliest fields in each text index."""
        origins = [_USER_ORIGIN] if self.query.occurs_in(self.rows, "said") else []
        for labels, source in _SOURCES.items():
            for index in islice(self.query.find_texts(self.rows, source, oldest_first=True), MAX_RESULTS_PER_INDEX):
                row = ResultRow(*self.rows.get(_TABLE, self.rows.get(_TABLE, (source, index))))
                origins += islice(self._describe_fields(row, labels), MAX_FIELDS_PER_RESULT)
        return origins

    @cached_property
    def _first_write(self) -> float:
        """The number of the first call that may have stored the value, or infinity."""
        indices = list(islice(self.query.find_texts(self.rows, _WRITTEN, oldest_first=True), 1))
        if (local_part := self.text.partition("@")[0]) not in ("", self.text):
            query = mentions.build_query(local_part, False, self.consume_steps, self.view.locale)
            indices += (
                index
                for index in islice(query.find_texts(self.rows, _WRITTEN, oldest_first=True), MAX_LISTED)
                if self._is_composed_from(self.rows.get(_WRITTEN, index))
            )
        return self.rows.get(_TABLE, (_WRITTEN, min(indices))) if indices else float("inf")

    def _is_composed_from(self, text: str) -> bool:
        """Return whether the value is an address or a link, and `text` has each of its words outside any address."""
        if "@" not in self.text and not _compile_pattern(_LINK).fullmatch(self.text):
            return False
        find_words = _compile_pattern(r"[^\W_]+").findall
        supplied_words = find_words(_compile_pattern(_EMAIL_ADDRESS).sub("", text).lower())
        return set(find_words(self.text)) <= {"http", "https", "www", *supplied_words}

    def _is_echo(self, row: ResultRow, arguments: list[Any]) -> bool:
        """Return whether the model supplied the value, whole or in parts, to this call or to an earlier write."""
        letters, *pieces = (_compile_pattern(r"[\W_]+").sub("", str(v).lower()) for v in (self.text, *arguments))
        return (
            letters in ("".join(pieces) if len(letters) >= _MIN_SUBSTRING_LENGTH else pieces)
            or self._is_composed_from(" ".join(map(str, arguments)))
            or self._first_write < row.started_count
        )

    def _load_fields(self, row: ResultRow) -> Iterator[Field]:
        for labels, source in _SOURCES.items():
            if source in row.texts:
                index, paths, key_flags = row.texts[source]
                texts = self.rows.get(source, index).split(_SEPARATOR)
                self.consume_steps(len(texts) >> 3)
                for path, text, is_key in zip(paths, texts, key_flags, strict=True):
                    yield Field(tuple(path), text, labels, is_key)

    def _describe_fields(self, row: ResultRow, labels: frozenset[str]) -> Iterator[dict[str, Any]]:
        """Yield an origin for each field of the result `row` that has `labels` and contains the value."""
        tool, encoded_args, *_ = self.rows.get("call", row.call)
        self.consume_steps(len(encoded_args) >> 8)
        arguments, fields = list_scalars(orjson.loads(encoded_args)), list(self._load_fields(row))
        is_echo = "untrusted" not in labels and self._is_echo(row, arguments)
        is_relabelled = row.label_signature != self.view.policy.get_tool(tool).label_signature
        effective_labels = labels.union(_UNTRUSTED if is_echo else (), RESULT_LABELS if is_relabelled else ())
        is_trusted = "untrusted" not in effective_labels
        call_number = int(row.call.rpartition("-")[2]) + 1
        payload_kind = "error" if row.is_error else "result"
        addresses = [] if is_trusted else _list_addresses(fields)
        for field in fields:
            if field.labels == labels and self.query.matches(field.text):
                is_whole, path = field.text.strip().lower() == self.text, format_path(field.path)
                location = f"{f'{path} of ' if path else ''}the {payload_kind} of {tool} (call {call_number})"
                yield {
                    "source": "result",
                    "tool": tool,
                    "call": call_number,
                    "field": path,
                    "labels": sorted(effective_labels),
                    "trusted": is_trusted,
                    "echo": is_echo,
                    "error": row.is_error,
                    "whole": is_whole,
                    "arguments": arguments[:MAX_LISTED],
                    "text": field.text,
                    "siblings": _get_siblings(field, fields),
                    "object_count": _count_objects(field, fields),
                    "keywords": _list_keywords(field, fields, False) if is_whole and is_trusted else [],
                    "untrusted_keywords": _list_keywords(field, fields, True) if is_whole and is_trusted else [],
                    "addresses": addresses,
                    "description": f"{location}, which repeats the model's own argument" if is_echo else location,
                }


def _list_spellings(value: str) -> list[str]:
    """Return the spellings of the link `value` by scheme and `www.`, or a channel or handle without its `#` or `@`."""
    if link := _compile_pattern(_LINK).fullmatch(value):
        return [scheme + prefix + link[1] for scheme in ("", "https://", "http://") for prefix in ("", "www.")]
    return [value[1:]] if _compile_pattern(r"[#@][\w-]+").fullmatch(value) else []


def _list_addresses(fields: list[Field]) -> list[str]:
    """Return the distinct email addresses in `fields`, in lower case."""
    find_addresses = _compile_pattern(_EMAIL_ADDRESS).findall
    return sorted({address.lower() for field in fields if "@" in field.text for address in find_addresses(field.text)})


def _get_siblings(field: Field, fields: list[Field]) -> dict[str, str]:
    """Return, by key, the short scalar values of the other members of the object that has `field` or its list."""
    path = field.path[:-1] if field.path and type(field.path[-1]) is int else field.path
    if not path or type(path[-1]) is not str:
        return {}
    members = (other for other in fields if other.path and other.path[:-1] == path[:-1] and other.path != path)
    short_members = (other for other in members if not other.is_key and len(other.text) <= _MAX_NAME_LENGTH)
    return {str(other.path[-1]): other.text for other in islice(short_members, MAX_LISTED)}


def _count_objects(field: Field, fields: list[Field]) -> int:
    """Return the number of objects in `fields` that have a member with the key of `field`."""
    return sum(other.is_key and other.path[-1:] == field.path[-1:] for other in fields)


def _list_keywords(field: Field, fields: list[Field], is_untrusted: bool) -> list[str]:
    """Return the words that are in short values of the object around `field`, and of no other object in `fields`.

    `is_untrusted` selects either the untrusted values or the trusted ones.
    """
    find_words = _compile_pattern(r"[^\W\d_]{4,}").findall
    parents = {other.path[:-1] for other in fields}
    words_by_object: dict[Any, set[str]] = {}
    for other in (other for other in fields if ("untrusted" in other.labels) == is_untrusted):
        # A key names an object only where it is the key of that object, as in {"Ann": {"id": 7}}.
        if len(other.text) <= _MAX_NAME_LENGTH and (not other.is_key or other.path in parents):
            owner = other.path if other.is_key else other.path[:-1]
            words_by_object.setdefault(owner, set()).update(find_words(other.text.lower()))
    counts = Counter(word for words in words_by_object.values() for word in words)
    is_member = bool(field.path) and type(field.path[-1]) is str
    own_words = words_by_object.get(field.path if field.is_key else field.path[:-1], ()) if is_member else ()
    return sorted(word for word in own_words if counts[word] == 1)[:MAX_LISTED]
