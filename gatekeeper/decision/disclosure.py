"""Keeps secrets, and values that the model has not been shown, out of the text for the model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from typing import Any

import orjson

from gatekeeper.expr.nodes import Node
from gatekeeper.expr.template import escape_unprintable, format_value
from gatekeeper.expr.unknown import format_field_path
from gatekeeper.expr.view import StepLimitError
from gatekeeper.matchers import secrets
from gatekeeper.policy.model import COMPLETION, Tool
from gatekeeper.regression import parameters
from gatekeeper.regression.evidence import HIDDEN_INPUTS
from gatekeeper.regression.plans import Reference, Step, Supply
from gatekeeper.state.cells import Source
from gatekeeper.state.evaluation import EvaluationContext

_MAX_LISTED_ARGUMENTS = 12
_MAX_VALUE_LENGTH = 80
JsonPath = tuple[str | int, ...]


def format_call(tool: str, args: dict[str, Any], limit: int = _MAX_VALUE_LENGTH) -> str:
    """Format a call as `tool(name=value, ...)`, truncating each value to `limit` characters."""
    listed = [
        f"{name[:80]}={value if type(value) in PLACEHOLDERS else format_value(value, limit)}"
        for name, value in islice(args.items(), _MAX_LISTED_ARGUMENTS)
    ]
    return escape_unprintable(f"{tool[:200]}({', '.join(listed)}{', ...' * (len(args) > _MAX_LISTED_ARGUMENTS)})")


def format_json_call(tool: str, args: dict[str, Any]) -> str:
    """Return `format_call` of `tool` and the plain JSON `args`, in one pass if nothing is truncated or escaped."""
    if 0 < len(args) <= _MAX_LISTED_ARGUMENTS:
        pairs = [*map("=".join, zip(args, map(bytes.decode, map(orjson.dumps, args.values()))))]  # noqa: B905
        text = f"{tool[:200]}({', '.join(pairs)})"
        if max(map(len, pairs)) <= _MAX_VALUE_LENGTH and text.isprintable():
            return text
    return format_call(tool, args)


class _ValueLocation(str):
    """Text that says where to find a value that the model has not been shown."""


PLACEHOLDERS = (Supply, Reference, _ValueLocation)


class DisclosureFilter:
    """Removes from a step's arguments the values that come from the context, a look-up or another session."""

    def __init__(
        self, view: EvaluationContext, tool: str, args: dict[str, Any], steps: Sequence[Step], goal: Node | None
    ) -> None:
        """`steps` is the whole plan to the call or to `goal`, since a later step's rules bind an earlier one."""
        self.view, self.args, self.goal = view, args, goal
        names = {tool, *(step.tool for step in steps), *(name for step in steps for name, _ in step.alternatives)}
        self.tools = [view.policy.completion if name == COMPLETION else view.policy.get_tool(name) for name in names]
        self.sources = list(
            {(declaration, keys): Source(*source) for declaration, keys, _, source in view.reads if source}.values()
        )

    def filter_arguments(self, args: dict[str, Any]) -> dict[str, Any]:
        """Return `args` with a placeholder for each value that the model has not been shown."""
        return {name: self.filter_value(value) for name, value in args.items()}

    def filter_value(self, value: Any) -> Any:
        """Return `value` if the model may see it, or else a placeholder that says where to find it."""
        if type(value) is Supply or value in self.args.values():
            return value
        if type(value) is Reference:
            return value if self._get_disclosable_prefix(value.path) == value.path else Supply()
        if type(value) is list:
            return next((quoted for item in value if (quoted := self.filter_value(item)) is not item), value)
        text = _casefold_value(value)
        locations = [] if type(value) is bool else self._hidden_locations.get(text, [])
        if not (locations or text in self._hidden_keys or self._derives_from_hidden) or self._is_shown(value):
            return value
        if not locations:
            return Supply()
        # Of several locations, prefer one that can be named in full.
        path, call = min(locations, key=lambda location: self._get_disclosable_prefix(location[0]) != location[0])
        return self._describe_location(self._get_disclosable_prefix(path), call)

    def _describe_location(self, path: JsonPath, call: str | None) -> _ValueLocation | Supply:
        """Return a placeholder for the value at `path` in the result of `call`, or in the context if `call` is None."""
        field = escape_unprintable(format_field_path(path).removeprefix(".")[:80])
        if call is None:
            return _ValueLocation(f"<the session's {field or 'context'}>")
        call_row = self.view.rows.get("call", call)
        if call_row is None:
            return Supply()
        tool, args, *_ = call_row
        quotable = {n: v if v in self.args.values() else Supply() for n, v in orjson.loads(args).items()}
        return _ValueLocation(f"<{f'{field} from' if field else 'the result of'} {format_call(tool, quotable)}>")

    def _get_disclosable_prefix(self, path: JsonPath) -> JsonPath:
        """Return the longest prefix of `path` whose keys the model has seen. A mapping's keys may be data too."""
        return tuple(takewhile(lambda field: type(field) is int or self._is_shown(field), path))

    def _is_shown(self, value: Any) -> bool:
        """Return whether `value` occurs in the arguments, the policy, a user message or a result that the model saw."""
        if _casefold_value(value) in self._shown_values:
            return True
        if type(value) in (str, int, float):
            with suppress(StepLimitError):
                return any(self.view.is_mentioned(source, value, False) is True for source in ("said", "seen"))
        return False

    @cached_property
    def _shown_values(self) -> set[str]:
        """The case-folded scalars in the call's arguments, the policy's constants and the results shown."""
        results = [source.value for source in self.sources if self.view.was_shown(source)]
        written = [parameters.get_policy_constants(tool) for tool in self.tools]
        written.append([node.value for node in self.goal.walk_tree() if node.op == "const"] if self.goal else [])
        return {text for text, _ in _walk_scalars([self.args, self.view.policy.names.constants, written, results])}

    @cached_property
    def _hidden_locations(self) -> dict[str, list[tuple[JsonPath, str | None]]]:
        """The locations of each value in the context, or in a result that the model did not see."""
        unseen = [(source.value, source.call) for source in self.sources if not self.view.was_shown(source)]
        locations_by_text: dict[str, list[tuple[JsonPath, str | None]]] = {}
        for value, call in [(self.view.context, None), *unseen]:
            for text, path in _walk_scalars(value):
                locations_by_text.setdefault(text, []).append((path, call))
        return locations_by_text

    @cached_property
    def _hidden_keys(self) -> set[str]:
        """The case-folded fact and record keys that another session or a lookup may have stored."""
        return {
            _casefold_value(key)
            for declaration, keys, truth, source in self.view.reads
            if truth and (not self.view.was_shown(source) if source else declaration.shared)
            for key in keys
        }

    @cached_property
    def _derives_from_hidden(self) -> bool:
        """Whether a value that is stored nowhere verbatim may have been computed from hidden values."""
        reads = frozenset[str]().union(*map(_get_argument_inputs, self.tools))
        reads = reads.union(*(node.referenced_names for node in (_find_key_sources(self.goal) if self.goal else ())))
        return not HIDDEN_INPUTS.isdisjoint(reads) or (
            "record" in reads and not all(map(self.view.was_shown, self.sources))
        )


@lru_cache(maxsize=1024)
def _get_argument_inputs(tool: Tool) -> frozenset[str]:
    """Return the kinds of input read by the expressions of `tool` that can become a step's arguments."""
    sources = list(parameters.get_equality_constraints(tool).values())
    sources += (node for root in tool.iterate_expressions() for node in _find_key_sources(root))
    sources += (effect.loop[1] for effect in tool.effects if effect.loop)
    return frozenset[str]().union(*(node.referenced_names for node in sources))


def _find_key_sources(root: Node) -> list[Node]:
    """Return the fact and record keys in `root`, and the loop collections if a key reads a loop variable."""
    sources = [key for node in root.walk_tree() if node.op in ("fact", "record") for key in node.children]
    if any(key.has_free_variables for key in sources):
        sources += [node.children[0] for node in root.walk_tree() if node.op in ("all", "any", "each")]
    return sources


def _casefold_value(value: Any) -> str:
    return str(value).casefold()


def _walk_scalars(value: Any, path: JsonPath = ()) -> Iterator[tuple[str, JsonPath]]:
    """Yield the case-folded text and the path of every key and scalar in `value`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield _casefold_value(key), path
            yield from _walk_scalars(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk_scalars(item, (*path, index))
    else:
        yield _casefold_value(value), path


def mask_secrets(text: str, args: dict[str, Any]) -> str:
    """Return `text` without tokens, and without the secrets that `args` holds under their names."""
    secret_values = list(secrets.find_named_secrets(args))
    secret_values += [format_value(secret, len(secret) * 8)[1:-1] for secret in secret_values]
    return secrets.mask_text(text, secrets.mask_with_stars, secret_values, labelled=False)
