"""Mutate a candidate trace so that a condition may get the required value.

Each mutation is a random guess, which the next execution of the trace checks.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from gatekeeper.analysis.invariants.candidate_trace import EffectConstraint, read_path
from gatekeeper.analysis.invariants.input_assignment import InputAssigner
from gatekeeper.analysis.json_schema.examples import generate_random_value
from gatekeeper.analysis.json_schema.patterns import generate_matching_strings
from gatekeeper.analysis.json_schema.references import resolve_schema
from gatekeeper.expr import values
from gatekeeper.expr.compiler import compile_condition, evaluate_keys, is_call_count
from gatekeeper.expr.nodes import Node
from gatekeeper.expr.unknown import Unknown
from gatekeeper.policy.model import Limit
from gatekeeper.policy.parameters import Parameters
from gatekeeper.state import cells
from gatekeeper.state.effects import EffectChange


class TraceMutator(InputAssigner):
    """Applies one random mutation to a trace, to satisfy a condition at one event."""

    def is_satisfied(self, node: Node, polarity: bool = True) -> bool:
        """Return whether the condition `node` equals `polarity` at this event."""
        return compile_condition(node)(self.args, self.view) is polarity

    def mutate_to_satisfy(self, node: Node, polarity: bool) -> None:
        """Apply one mutation that may make the condition `node` equal `polarity`."""
        parts, choice = node.children, self.random.choice
        if node.op == "not":
            self.mutate_to_satisfy(parts[0], not polarity)
        elif node.op in ("and", "or"):
            unsatisfied = [part for part in parts if not self.is_satisfied(part, polarity)] or parts
            self.mutate_to_satisfy(unsatisfied[0] if (node.op == "and") is polarity else choice(unsatisfied), polarity)
        elif node.op == "if":
            branch = choice((True, False))
            if self.is_satisfied(parts[0], branch):
                self.mutate_to_satisfy(parts[1] if branch else parts[2], polarity)
            else:
                self.mutate_to_satisfy(parts[0], branch)
        elif self.insert_missing_lookup(node):
            return
        elif node.op in ("fact", "known"):
            self._mutate_state(node if node.op == "fact" else parts[0], polarity)
        elif node.op in ("all", "any"):
            self._mutate_quantifier(node, polarity)
        elif node.op == "compare":
            self._mutate_comparison(node, polarity)
        elif node.op == "apply" and not self.find_location(node):
            self._mutate_predicate(node, polarity)
        elif node.op == "has":
            self.assign_value(node, self.trace.generate_name() if polarity else None)
        else:
            self.assign_value(node, polarity)

    def _mutate_state(self, node: Node, polarity: bool) -> None:
        """Change a key of the fact or record `node`, insert a call that writes it, or suppress an effect."""
        keys, _ = evaluate_keys(node, self.args, self.view)
        declaration, chance = self.view.policy.declarations[node.value], self.random.random()
        stored = list(cells.list_stored_keys(self.view.get_scope(declaration.shared), declaration.table))
        if keys and (chance < 0.3 or not all(type(key) is str for key in keys)):
            unknown_indexes = [index for index, key in enumerate(keys) if type(key) is not str]
            index = self.random.choice(unknown_indexes or range(len(keys)))
            other = self.random.choice(stored)[index] if stored and polarity else None
            self.supply_value(node.children[index], other or self.trace.generate_name())
        elif chance > 0.7 or not self.insert_producer(node.value, list(keys), polarity):
            self._suppress_earlier_effect(node.value, not polarity)

    def _suppress_earlier_effect(self, name: str, adds: bool) -> None:
        """Constrain an earlier effect on `name` with the sign `adds` not to fire, or to use other keys."""
        earlier = self.trace.events[: self.trace.events.index(self.event)]
        effects = [(event, effect) for event in earlier if event.tool for effect in event.tool.effects]
        if candidates := [(e, effect) for e, effect in effects if effect.target.name == name and effect.adds is adds]:
            event, effect = self.random.choice(candidates)
            fires = effect.condition is None or self.random.random() < 0.3
            constraint = EffectConstraint(effect, [self.trace.generate_name() for _ in effect.node.children], fires)
            event.constraints[:] = [
                *(existing for existing in event.constraints if existing.effect is not effect),
                constraint,
            ]

    def _mutate_quantifier(self, node: Node, polarity: bool) -> None:
        """Move the `all` or `any` `node` toward `polarity` by mutating one item, or by resizing its list."""
        collection, body = node.children
        is_existential = (node.op == "any") is polarity
        if not is_existential and self.random.random() < 0.1:
            self.assign_value(collection, [])
            return
        for index in self.shuffle_or_grow_items(collection, grow=is_existential):
            self.bind_item(node.value, collection, index)
            if not self.is_satisfied(body, polarity):
                self.mutate_to_satisfy(body, polarity)
                return

    def _mutate_comparison(self, node: Node, polarity: bool) -> None:
        """Move the comparison `node` toward `polarity` by assigning one operand, or inserting a counted call."""
        operand_values = [self.evaluate_node(part) for part in node.children]
        sides = [side for side in (0, 1) if node.children[side].op not in ("const", "now", "tool")]
        if not sides:
            return
        side = self.random.choice([side for side in sides if type(operand_values[side]) is Unknown] or sides)
        part, other = node.children[side], operand_values[1 - side]
        if is_call_count(part):
            tool = self.view.policy.get_tool(str(self.evaluate_node(part.children[0])))
            self.trace.insert_call(self.choose_insertion_index(), tool, self.event.session, [])
            return
        satisfying_values = []
        for value in _generate_boundary_values(other, self.trace.generate_name()):
            with suppress(*values.EVALUATION_ERRORS):
                if values.COMPARISONS[node.value](*((other, value) if side else (value, other))) is polarity:
                    satisfying_values.append(value)
        self.assign_value(part, self.random.choice(satisfying_values) if satisfying_values else self.guess_value(node))

    def _mutate_predicate(self, node: Node, polarity: bool) -> None:
        """Change the inputs of the predicate call `node`, such as `said` or `matches`, toward `polarity`."""
        if not node.children:
            return
        name, subject, fresh_name = node.value.name, self.evaluate_node(node.children[0]), self.trace.generate_name()
        operand = self.evaluate_node(node.children[-1])
        operand = self.random.choice(operand) if isinstance(operand, list) and operand else operand
        if not polarity or (type(subject) is Unknown and name in ("said", "seen")):
            self.assign_value(node.children[0], fresh_name)
        elif type(operand) is Unknown:
            self.assign_value(node.children[-1], f"/{fresh_name}")
        elif name == "said":
            self.event.values["said"].append(str(subject))
        elif name == "seen" and (index := self.choose_insertion_index()):
            self.store_value((self.trace.events[index - 1], ("result", f"shown_{fresh_name}")), subject)
        elif name == "matches":
            self.assign_value(
                node.children[0], self.random.choice(generate_matching_strings(str(operand)) or [fresh_name])
            )
        else:
            text = str(operand)
            self.assign_value(
                node.children[0],
                self.random.choice([text, text + fresh_name, fresh_name + text, f"{text}/{fresh_name}"]),
            )

    def repair_arguments(self, parameters: Parameters) -> None:
        """Fix the first violation of `parameters` in the arguments, or else drop undeclared arguments."""
        error = next(parameters.validator.iter_errors(self.args), None)
        if error is None:
            self.event.values["args"] = {k: v for k, v in self.args.items() if k in parameters.properties}
            return
        path, root = tuple(error.instance_path), parameters.schema
        generate_value = partial(
            generate_random_value, root=root, random=self.random, generate_name=self.trace.generate_name
        )
        schema = resolve_schema(root, root)
        for step in path:
            schema = resolve_schema(read_path(schema, ("items",) if type(step) is int else ("properties", step)), root)
        current_value, kind = read_path(self.args, path), read_path(schema, ("type",))
        if type(current_value) is dict and (
            absent := [name for name in read_path(schema, ("required",)) or () if name not in current_value]
        ):
            for name in absent:
                self.trace.write_value(
                    self.event, ("args", *path, name), generate_value(read_path(schema, ("properties", name)))
                )
        elif kind == "string" and type(current_value) is int:
            self.trace.write_value(self.event, ("args", *path), str(current_value))
        elif kind in ("integer", "number") and type(current_value) is str:
            self.trace.replace_value(
                current_value,
                int(current_value) if current_value.isdecimal() else 100 + len(self.trace.generated_names),
            )
        else:
            self.store_value((self.event, ("args", *path)), generate_value(schema))

    def mutate_for_limit(self, limit: Limit) -> None:
        """Apply one mutation that may let the call pass `limit`."""
        if limit.when and not self.is_satisfied(limit.when):
            self.mutate_to_satisfy(limit.when, False)
            return
        unknown_nodes = [node for node in limit.iterate_expressions() if type(self.evaluate_node(node)) is Unknown]
        node = self.random.choice(unknown_nodes or list(limit.iterate_expressions()))
        self.supply_value(node, self.trace.generate_name() if node is limit.by else 1)

    def satisfy_constraint(self, constraint: EffectConstraint) -> None:
        """Apply one mutation that may make the call's effects satisfy `constraint`."""
        effect = constraint.effect
        if constraint.fires and not effect.example.keys() <= self.args.keys():
            self.args.update(effect.example)
            return
        if effect.loop:
            indexes = self.shuffle_or_grow_items(effect.loop[1], grow=constraint.fires)
            if not indexes:
                return
            self.bind_item(*effect.loop, indexes[0])
        keys, _ = evaluate_keys(effect.node, self.args, self.view)
        if effect.condition and not self.is_satisfied(effect.condition, constraint.fires):
            self.mutate_to_satisfy(effect.condition, constraint.fires)
        elif mismatched_indexes := [
            key_index
            for key_index, key in enumerate(constraint.keys)
            if not _matches_key(effect.node.children[key_index], keys[key_index], key)
        ]:
            key_index = mismatched_indexes[0]
            if type(keys[key_index]) is str and self.find_location(effect.node.children[key_index]) is None:
                self.trace.replace_value(constraint.keys[key_index], keys[key_index])
            else:
                self.supply_value(effect.node.children[key_index], constraint.keys[key_index])
        elif effect.value:
            self.supply_value(effect.value, self.trace.generate_name())


def is_constraint_satisfied(constraint: EffectConstraint, changes: list[EffectChange]) -> bool:
    """Return whether the call's `changes` satisfy `constraint`."""
    effect_changes = [change for change in changes if change.effect is constraint.effect]
    if not constraint.fires:
        return not effect_changes
    parts = constraint.effect.node.children
    return any(
        change.certain and all(map(_matches_key, parts, change.keys, constraint.keys)) for change in effect_changes
    )


def _matches_key(part: Node, key: Any, expected: Any) -> bool:
    """Return whether the key expression `part` is a wildcard, or its value `key` equals `expected`."""
    return part.op == "wildcard" or key == str(expected)


def _generate_boundary_values(value: Any, fresh_name: str) -> list[Any]:
    """Return candidate values on both sides of any comparison with `value`."""
    if type(value) in values.NUMBER_TYPES:
        return [value, value + 1, value - 1, value / 2, [value], []]
    if type(value) in (datetime, timedelta):
        return [value, value + timedelta(hours=1), value - timedelta(hours=1)]
    if type(value) is bool:
        return [True, False]
    if isinstance(value, list | dict):
        return [value, *value, fresh_name, type(value)(), [fresh_name], 0]
    return [] if type(value) is Unknown else [value, fresh_name, [value], []]
