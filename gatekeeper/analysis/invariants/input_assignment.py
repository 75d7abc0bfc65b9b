"""Give an expression a value by changing the argument, context or earlier result that it reads."""

from collections.abc import Mapping
from datetime import datetime
from random import Random
from typing import Any

from gatekeeper.analysis.invariants.candidate_trace import (
    MAX_EVENTS,
    CandidateTrace,
    EffectConstraint,
    JsonPath,
    TraceEvent,
    iterate_paths,
    read_path,
)
from gatekeeper.expr import values
from gatekeeper.expr.compiler import compile_expression, evaluate_keys
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import MissingRecord, Unknown
from gatekeeper.state.evaluation import EvaluationContext
from gatekeeper.state.payloads import PayloadError, copy_as_json

ValueLocation = tuple[TraceEvent, JsonPath]

# Functions whose result resembles their operand.
_CONVERSIONS = ("path", "time", "str", "int", "float", "set", "list", "sorted")
_TRANSPARENT_FUNCTIONS = frozenset(
    {*_CONVERSIONS, "abs", "round", "ceil", "floor", "lower", "upper", "casefold", "strip"}
)


class InputAssigner:
    """Locates and assigns the inputs of expressions at one event of a trace.

    `events_by_call` maps the id of each call so far to its event.
    """

    def __init__(
        self,
        trace: CandidateTrace,
        event: TraceEvent,
        view: EvaluationContext,
        events_by_call: Mapping[str, TraceEvent],
        random: Random,
    ) -> None:
        self.trace, self.event, self.view, self.random = trace, event, view, random
        self.args: dict[str, Any] = event.values["args"]
        self._events_by_call = events_by_call
        self._variable_locations: dict[Any, ValueLocation | None] = {
            "result": (event, ("result",)),
            "text": (event, ("result",)),
        }

    def evaluate_node(self, node: Node) -> Any:
        """Return the value of `node` for this event's arguments and state."""
        return compile_expression(node)(self.args, self.view)

    def bind_variables(self, slots: Any, value: Any, location: ValueLocation | None) -> None:
        """Bind the variables `slots` to `value`, which is stored at `location` in the trace."""
        if type(slots) is not tuple:
            self.view.variables[slots], self._variable_locations[slots] = value, location
            return
        for index, slot in enumerate(slots):
            part = read_path(value, (index,))
            self.bind_variables(slot, Unknown(()) if part is None else part, _extend_location(location, index))

    def bind_item(self, slots: Any, collection: Node, index: int) -> None:
        """Bind the variables `slots` to the item of `collection` at `index`."""
        current_value = self.evaluate_node(collection)
        location = _extend_location(self.find_location(collection), index) if type(current_value) is list else None
        self.bind_variables(slots, values.require_items(current_value)[index], location)

    def shuffle_or_grow_items(self, collection: Node, *, grow: bool) -> list[int]:
        """Return the indexes of `collection` in random order, or add an item to it and return [].

        An item is added if it is not yet a collection, or at random if `grow` is set.
        """
        current_value = self.evaluate_node(collection)
        size = len(current_value) if isinstance(current_value, list | dict) else None
        if size is None or (grow and self.random.random() < 1 / (1 + 4 * size)):
            self.supply_value(
                collection, [*(current_value if type(current_value) is list else ()), self.trace.generate_name()]
            )
            return []
        return self.random.sample(range(size), size)

    def find_location(self, node: Node) -> ValueLocation | None:
        """Return the event and path at which the value of `node` is stored, or None if it is computed."""
        if node.op in ("args", "context"):
            return self.event, (node.op,)
        if node.op == "variable":
            return self._variable_locations.get(node.value)
        if node.op == "record":
            return self._find_record_source(node)
        if node.op in ("field", "has") or (node.op == "apply" and node.value.name == "get"):
            key = self.evaluate_node(node.children[1])
            return _extend_location(self.find_location(node.children[0]), key) if type(key) in (str, int) else None
        return None

    def _find_record_source(self, record: Node) -> ValueLocation | None:
        """Return the location of the result or host-supplied value that `record` was learned from."""
        keys: Any
        keys, unknown = evaluate_keys(record, self.args, self.view)
        declaration = self.view.policy.declarations[record.value]
        if unknown is not None:
            return None
        truth, _, source = self.view.read_cell(declaration, keys)
        event = self._events_by_call.get(source[1]) if truth else None
        if event is None or event.tool is None:
            return self._find_initial_value(declaration.name, keys)
        result_fields = (
            e.value.get_field_path("result") for e in event.tool.effects if e.target is declaration and e.value
        )
        result_paths = [("result", *path) for path in result_fields if path is not None]
        return next(
            (
                (event, p)
                for p in (*result_paths, *iterate_paths(event.values))
                if read_path(event.values, p) == source[0]
            ),
            None,
        )

    def _find_initial_value(self, record: str, keys: tuple[str, ...]) -> ValueLocation | None:
        """Return the location of the host-supplied value of `record` at `keys`, or None."""
        for event in self.trace.events:
            for index, initial_value in enumerate(event.values["given"]):
                if initial_value["name"] == record and tuple(map(str, initial_value["keys"])) == keys:
                    return event, ("given", index, "value")
        return None

    def assign_value(self, node: Node, value: Any) -> None:
        """Change an input of `node` so that it may evaluate to `value`."""
        if location := self.find_location(node):
            self.store_value(location, value)
            return
        name = node.value.name if node.op == "apply" else ""
        changeable = [part for part in node.children if part.op != "const"]
        if node.op in ("each", "all", "any"):
            for index in self.shuffle_or_grow_items(node.children[0], grow=True)[:1]:
                self.bind_item(node.value, node.children[0], index)
                self.supply_value(node.children[1], value)
        elif name == "len" and type(value) is int and 0 <= value <= MAX_EVENTS:
            self.assign_value(node.children[0], [self.trace.generate_name() for _ in range(value)])
        elif name == "path" and not str(value).startswith("/"):
            self.assign_value(node.children[0], f"/{value}")
        elif name in ("keys", "values") and type(value) is list:
            fresh = [self.trace.generate_name() for _ in value]
            pairs = zip(map(str, value), fresh, strict=True) if name == "keys" else zip(fresh, value, strict=True)
            self.assign_value(node.children[0], dict(pairs))
        elif name in ("+", "-") and changeable:
            self._solve_for_operand(node, node.children.index(self.random.choice(changeable)), value)
        elif changeable:
            unknown_parts = [part for part in changeable if type(self.evaluate_node(part)) is Unknown]
            if name == "[]" and type(value) is list and value:
                value = self.random.choice(value)
            elif name not in _TRANSPARENT_FUNCTIONS and self.random.random() < 0.4:
                value = self.guess_value(node)
            self.assign_value(self.random.choice(unknown_parts or changeable), value)

    def _solve_for_operand(self, node: Node, side: int, value: Any) -> None:
        """Assign the operand at `side` so that the sum or difference `node` equals `value`."""
        other = self.evaluate_node(node.children[1 - side])
        try:
            if node.value.name == "+":
                value = values.subtract(value, other)
            else:
                value = values.subtract(other, value) if side else values.add(value, other)
        except values.EVALUATION_ERRORS:
            value = self.guess_value(node)
        self.assign_value(node.children[side], value)

    def store_value(self, location: ValueLocation, value: Any) -> None:
        """Store `value` at `location`.

        A generated name is usually replaced throughout the trace, so that its calls still refer to one entity.
        """
        try:
            value = copy_as_json(value.isoformat() if type(value) is datetime else values.to_plain_value(value))[0]
        except (PayloadError, *values.EVALUATION_ERRORS):
            return
        event, path = location
        old = read_path(event.values, path)
        is_name = type(old) in (str, int) and str(old) in self.trace.generated_names and type(value) in (str, int)
        if is_name and self.random.random() < 0.7:
            self.trace.replace_value(old, value)
        elif path[1:] or path[0] == "result" or type(value) is dict:
            self.trace.write_value(event, path, value)

    def guess_value(self, node: Node) -> Any:
        """Return a random value: a fresh name, a common default or a constant from `node`."""
        constants = [part.value for part in node.walk_tree() if part.op == "const"]
        now = datetime.fromtimestamp(self.view.now, self.view.timezone)
        return self.random.choice(
            [self.trace.generate_name(), self.trace.generate_name(), 1, 1, True, [], now, *constants[-3:]]
        )

    def supply_value(self, node: Node, value: Any) -> None:
        """Insert a producer of a record that `node` lacks, or else assign `value` to `node`."""
        if not self.insert_missing_lookup(node):
            self.assign_value(node, value)

    def insert_missing_lookup(self, node: Node) -> bool:
        """Insert a producer of a record that `node` lacks, and return whether there was one."""
        current_value = self.evaluate_node(node)
        for cause in current_value.causes if type(current_value) is Unknown else ():
            if type(cause) is MissingRecord and all(type(key) is str for key in cause.keys):
                return self.insert_producer(cause.record, list(cause.keys), True)
        return False

    def insert_producer(self, name: str, keys: list[Any], adds: bool) -> bool:
        """Add or remove `name` at `keys` before this event, by a host-supplied value or an inserted call.

        Return False if nothing can do so.
        """
        if adds and name in self.trace.host_supplied:
            self.event.values["given"].append({"name": name, "keys": keys, "value": self.trace.generate_name()})
            return True
        producers = self.view.policy.producers.get((name, adds))
        if producers:
            weights = [(1 + 9 * tool.read_only) / (1 + len(tool.rules)) ** 2 for tool, _ in producers]
            ((tool, effect),) = self.random.choices(producers, weights)
            self.trace.insert_call(
                self.choose_insertion_index(), tool, self.event.session, [EffectConstraint(effect, keys)]
            )
        return bool(producers)

    def choose_insertion_index(self) -> int:
        """Return the index of this event, or occasionally a random earlier index."""
        index = self.trace.events.index(self.event)
        return index if self.random.random() < 0.8 else self.random.randint(0, index)


def _extend_location(location: ValueLocation | None, step: str | int) -> ValueLocation | None:
    """Return `location` with `step` appended to its path, or None if `location` is None."""
    return location and (location[0], (*location[1], step))
