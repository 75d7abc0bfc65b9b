"""Encode policy expressions as SMT terms. Each case mirrors the one in `expr.compiler`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gatekeeper.analysis.smt.arithmetic import add_rounding_axioms
from gatekeeper.analysis.smt.functions import encode_function_call
from gatekeeper.analysis.smt.interning import ExpressionInterner
from gatekeeper.analysis.smt.semantics import encode_comparison, encode_kleene, encode_strict
from gatekeeper.analysis.smt.symbolic_state import (
    HIGH_PRIORITY,
    LOW_PRIORITY,
    MEDIUM_PRIORITY,
    UNROLLED_ITEM_COUNT,
    SymbolicCell,
    SymbolicLoop,
    SymbolicState,
)
from gatekeeper.analysis.smt.terms import Term, encode_real
from gatekeeper.expr.compiler import is_call_count
from gatekeeper.expr.nodes import Node
from gatekeeper.policy.model import Policy

# The maximum number of unrolled copies of one loop body, including enclosing loops.
MAX_UNROLLED_COPIES = 64
MAX_RELATED_LOOPS = 6

VariableTerms = dict[Any, Term]


class ExpressionEncoder:
    """Translates the expression nodes of `policy` to terms over `state`, for a call of `tool`."""

    def __init__(self, state: SymbolicState, interner: ExpressionInterner, policy: Policy, tool: Term) -> None:
        self.state, self.interner, self.policy, self.tool = state, interner, policy, tool
        self._unroll_count = 1

    def encode_condition(self, node: Node, variables: VariableTerms | None = None) -> Term:
        """Return a term for `node` that evaluates to yes, no, unknown or error."""
        term = self.encode_value(node, variables or {})
        is_condition = node.op in ("compare", "and", "or", "not", "all", "any", "has", "known", "fact")
        return term if is_condition else self.state.define_term(f"(condition {term})")

    def encode_value(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for the value of `node`, with loop variables taken from `variables`."""
        term = _ENCODERS[node.op](self, node, variables)
        return term if term in self.state.constants or term[0] != "(" else self.state.define_term(term)

    def _encode_children(self, node: Node, variables: VariableTerms) -> list[Term]:
        return [self.encode_value(part, variables) for part in node.children]

    def _encode_uninterpreted(self, node: Node, variables: VariableTerms) -> Term:
        """Return an uninterpreted term for `node`, shared by all structurally equal expressions."""
        for part in node.walk_tree():
            if part.op == "field" and part.children[0].op in ("args", "context") and not part.has_free_variables:
                self.encode_value(part, {})  # so that a witness supplies it
        inputs = variables if node.has_free_variables else {}
        return self.state.declare_uninterpreted(
            self.interner.intern_expression(node, self.policy, tuple(inputs)), self.tool, *inputs.values()
        )

    def _encode_field(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for `container[key]`, which is an error if the member is missing."""
        container, key = self._encode_children(node, variables)
        member_value = self.state.encode_lookup(container, key)
        missing = (
            f"(or (= {member_value} absent) (= {member_value} null))"
            if node.children[0].is_argument_derived
            else f"(= {member_value} absent)"
        )
        term = self.state.define_term(f"(strict {container} {key} (ite {missing} error {member_value}))")
        if container in self.state.json_terms:
            self.state.json_terms.add(term)
        return term

    def _encode_has(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for `has(a.b.c)`: whether the whole field path leads to a non-null value."""
        parts = node.children
        while parts[0].op == "field":
            parts = (*parts[0].children, *parts[1:])
        container, *keys = (self.encode_value(part, variables) for part in parts)
        return self._encode_has_path(container, keys)

    def _encode_has_path(self, container: Term, keys: list[Term]) -> Term:
        """Return a term for whether the nested `keys` lead to a non-null value in `container`."""
        if not keys:
            return f"(ite (is-open {container}) {container} yes)"
        member_value = self.state.encode_lookup(container, keys[0])
        rest = self._encode_has_path(member_value, keys[1:])
        missing = f"(or (= {member_value} absent) (= {member_value} null))"
        # A failed lookup ends the path, whatever the later keys evaluate to.
        return f"(strict {container} {keys[0]} (ite {missing} no (ite (= {member_value} error) error {rest})))"

    def _encode_cell(self, node: Node, variables: VariableTerms) -> tuple[list[Term], Term]:
        """Return the key terms of the fact or record `node`, and its value given that the keys are valid."""
        state, declaration = self.state, self.policy.declarations[node.value]
        parts = self._encode_children(node, variables)
        keys = [state.define_term(f"(key {part})") for part in parts]
        table_id = declaration.table, declaration.shared
        value, age = (
            state.declare_uninterpreted(table_id, *keys),
            state.declare_uninterpreted(("age", table_id), *keys, sort="Real"),
        )
        state.cells[value] = SymbolicCell(declaration, tuple(parts), value, age)
        for part in parts:
            state.add_soft_constraint(f"(not (is-int {part}))", MEDIUM_PRIORITY)
        if not declaration.is_record:
            state.add_axiom(f"(or (is-boolean {value}) (= {value} unknown))")
            state.add_soft_constraint(f"(is-boolean {value})", HIGH_PRIORITY)
            state.add_soft_constraint(f"(= {value} no)", LOW_PRIORITY)
            return keys, value
        state.add_axiom(f"(or (is-json {value}) (= {value} unknown))")
        state.mark_json_value(value)
        state.add_soft_constraint(f"(= {age} 0.0)", MEDIUM_PRIORITY)
        state.add_soft_constraint(f"(and (>= {age} 0.0) (is_int {age}))", HIGH_PRIORITY)
        return (
            keys,
            f"(ite (> {age} {encode_real(declaration.max_age)}) unknown {value})" if declaration.max_age else value,
        )

    def _encode_state_read(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for the value of the fact or record `node`, propagating unknown or invalid keys."""
        term = self.state.define_term(encode_strict(*self._encode_cell(node, variables)))
        self.state.json_terms.add(term)
        return term

    def _encode_known(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for `known(record)`, which is unknown while a running call may be learning the record."""
        keys, value = self._encode_cell(node.children[0], variables)
        declaration = self.policy.declarations[node.children[0].value]
        running = self.state.declare_uninterpreted(
            ("running", declaration.table, declaration.shared, declaration.max_age), *keys, sort="Bool"
        )
        self.state.add_soft_constraint(f"(not {running})", HIGH_PRIORITY)
        return encode_strict(keys, f"(ite (= {value} unknown) (ite {running} unknown no) yes)")

    def _encode_connective(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for the three-valued `and` or `or` `node`."""
        operands = [self.encode_condition(part, variables) for part in node.children]
        return encode_kleene(operands, dominant_value="yes" if node.op == "or" else "no")

    def _encode_if(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for the conditional expression `node`; an unknown or failing test propagates."""
        test = self.encode_condition(node.children[0], variables)
        then, otherwise = (self.encode_value(part, variables) for part in node.children[1:])
        term = self.state.define_term(f"(ite (= {test} yes) {then} (ite (= {test} no) {otherwise} {test}))")
        if self.state.json_terms.issuperset((then, otherwise)):
            self.state.json_terms.add(term)
        return term

    def _encode_comparison(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for the comparison `node`, and add axioms for rounding and list equality."""
        if node.value == "in":
            return self._encode_membership(node, variables)
        if any(map(is_call_count, node.children)):
            return self._encode_count_comparison(node, variables)
        left, right = self._encode_children(node, variables)
        add_rounding_axioms(self.state, left, right)
        add_rounding_axioms(self.state, right, left)
        if node.value != "==" and any(type(self.state.constants.get(side)) is str for side in (left, right)):
            self.state.needs_string_order = True
        if node.value != "==":
            return encode_comparison(node.value, left, right)
        term = self._encode_equality(left, right)
        builds_list = self.state.detailed and not node.referenced_names.isdisjoint(("each", "[]"))
        if builds_list or left in self.state.literal_items or right in self.state.literal_items:
            pairs = zip(self.state.encode_first_items(left), self.state.encode_first_items(right), strict=True)
            items_equal = encode_kleene(
                [f"(ite {exists} (equal {a} {b}) yes)" for (exists, a), (_, b) in pairs], dominant_value="no"
            )
            same_size = f"(and (is-list {left}) (is-list {right}) (= (size {left}) (size {right})))"
            self.state.add_axiom(
                f"(=> (and {same_size} (<= (size {left}) {UNROLLED_ITEM_COUNT})) (= {term} {items_equal}))"
            )
        return term

    def _encode_equality(self, left: Term, right: Term) -> Term:
        """Return a term for `left == right`, and add soft constraints that prefer simple operands."""
        state, term = self.state, self.state.define_term(encode_comparison("==", left, right))
        if all(side not in state.constants or type(state.constants[side]) in (list, dict) for side in (left, right)):
            state.add_soft_constraint(
                f"(=> (or (is-list {left}) (is-object {left})) (= (= {term} yes) (= {left} {right})))", MEDIUM_PRIORITY
            )
            if left not in state.constants and right not in state.constants:
                state.add_soft_constraint(f"(is-text {left})", LOW_PRIORITY)
        return term

    def _encode_membership(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for `value in collection`, where the collection is a list, an object or its keys."""
        state, right = self.state, node.children[1]
        value = self.encode_value(node.children[0], variables)
        is_keys = right.op == "apply" and right.value.name == "keys" and not right.value.is_external
        collection = self.encode_value(right, variables)
        if is_keys:
            owner = self.encode_value(right.children[0], variables)
            member_value = f"(verdict (not (= {state.encode_lookup(owner, value)} absent)))"
            fallback = f"(condition {state.declare_uninterpreted('in keys', value, owner)})"
            result = f"(ite (and (is-object {owner}) (is-text {value})) {member_value} {fallback})"
            state.add_axiom(f"(=> (is-object {owner}) (is-list {collection}))")
            state.add_soft_constraint(f"(and (is-object {owner}) (is-text {value}))", MEDIUM_PRIORITY)
        elif collection in state.literal_items:
            result = encode_kleene(
                [self._encode_equality(value, item) for item in state.literal_items[collection]], dominant_value="yes"
            )
        else:
            fallback = (
                f"(condition {state.declare_uninterpreted(('in', right.is_argument_derived), value, collection)})"
            )
            list_result = self._encode_quantifier(
                collection, lambda item: self._encode_equality(value, item), "yes", fallback
            )
            member_value = state.encode_lookup(collection, value)
            missing = (
                f"(or (= {member_value} absent) (= {member_value} null))"
                if right.is_argument_derived
                else f"(= {member_value} absent)"
            )
            object_result = f"(ite (= (key {value}) error) error (verdict (not {missing})))"
            result = f"(ite (is-object {collection}) {object_result} {list_result})"
            state.add_soft_constraint(f"(not (is-object {collection}))", LOW_PRIORITY)
        return f"(strict {value} {collection} {result})"

    def _encode_quantifier(
        self, collection: Term, test: Callable[[Term], Term], dominant_value: Term, fallback: Term
    ) -> Term:
        """Combine `test` over the items of `collection`: `all` if `dominant_value` is no, `any` if yes.

        The result is exact for a short list. `fallback` is used for a longer list, an object or a set.
        """
        state, neutral = self.state, "yes" if dominant_value == "no" else "no"
        tests = [
            state.define_term(f"(ite {exists} {test(item)} {neutral})")
            for exists, item in state.encode_first_items(collection)
        ]
        first = state.define_term(encode_kleene(tests, dominant_value=dominant_value))
        longer = encode_kleene([first, state.define_term(fallback)], dominant_value=dominant_value)
        list_result = f"(ite (<= (size {collection}) {UNROLLED_ITEM_COUNT}) {first} {longer})"
        non_list_result = f"(ite (or (is-object {collection}) (is-other {collection})) {fallback} error)"
        return f"(ite (is-list {collection}) {list_result} {non_list_result})"

    def _encode_count_range(self, node: Node) -> tuple[Term, Term] | None:
        """Return lower and upper bounds for `calls(tool)`, or None unless `node` is one with a constant tool."""
        if not is_call_count(node) or node.value.is_external or node.children[0].op != "const":
            return None
        if type(tool := node.children[0].value) is not str:
            return None
        min_count, max_count = (
            self.state.declare_uninterpreted((end, tool), sort="Int") for end in ("least calls", "most calls")
        )
        self.state.add_axiom(f"(<= 0 {min_count} {max_count})")
        self.state.add_soft_constraint(f"(= {min_count} {max_count})", HIGH_PRIORITY)
        self.state.add_soft_constraint(f"(= {min_count} 0)", LOW_PRIORITY)
        self.state.call_counts[tool] = min_count
        return f"(int {min_count})", f"(int {max_count})"

    def _encode_count_comparison(self, node: Node, variables: VariableTerms) -> Term:
        """Encode a comparison of call counts, which is unknown if it varies within their ranges."""
        ranges = []
        for part in node.children:
            if (bounds := self._encode_count_range(part)) is None and is_call_count(part):
                return f"(condition {self._encode_uninterpreted(node, variables)})"
            ranges.append(bounds or (self.encode_value(part, variables),) * 2)
        corners = [
            self.state.define_term(encode_comparison(node.value, left, right))
            for left in ranges[0]
            for right in ranges[1]
        ]
        common_result = f"(ite (= {' '.join(corners)}) {corners[0]} unknown)"
        if node.value != "==":
            return common_result
        # The ends of a range can both differ from a number that lies between them.
        (a, b), (c, d) = ranges
        overlap = f"(and (= (at-most {a} {d}) yes) (= (at-most {c} {b}) yes) (= {corners[0]} no))"
        are_integers = f"(and (is_int (number {a})) (is_int (number {c})))"
        return f"(ite (and {overlap} {are_integers}) unknown {common_result})"

    def _encode_application(self, node: Node, variables: VariableTerms) -> Term:
        """Return a term for the function call or arithmetic operation `node`."""
        if bounds := self._encode_count_range(node):
            return f"(ite (= {bounds[0]} {bounds[1]}) {bounds[0]} unknown)"
        return encode_function_call(self.state, self.policy, node, self._encode_children(node, variables))

    def _encode_loop(self, node: Node, variables: VariableTerms) -> Term:
        """Encode an `all`, `any` or comprehension, unrolling it over the first items where feasible."""
        state, opaque = self.state, self._encode_uninterpreted(node, variables)
        collection = self.encode_value(node.children[0], variables)
        literal_items = state.literal_items.get(collection)
        copies = self._unroll_count * (UNROLLED_ITEM_COUNT if literal_items is None else len(literal_items))
        body = partial(self._encode_loop_body, node, variables, copies)
        dominant_value = "no" if node.op == "all" else "yes"
        is_unrolled = state.detailed or (node.op != "each" and not variables)
        if (
            not is_unrolled
            or copies > MAX_UNROLLED_COPIES
            or any(part.may_contain_parsed_value for part in node.children)
        ):
            result = opaque if node.op == "each" else f"(condition {opaque})"
        elif node.op == "each":
            result = self._encode_comprehension(collection, body, opaque)
        elif literal_items is not None:
            result = encode_kleene([body(item) for item in literal_items], dominant_value=dominant_value)
        else:
            state.add_soft_constraint(f"(not (is-object {collection}))", MEDIUM_PRIORITY)
            result = self._encode_quantifier(collection, body, dominant_value, f"(condition {opaque})")
        term = state.define_term(encode_strict([collection], result))
        if node.op != "each" and literal_items is None and not variables:
            expression_id = self.interner.intern_expression(node, self.policy)
            self._add_loop_axioms(
                collection,
                expression_id,
                SymbolicLoop(
                    term, dominant_value, body, state.declare_uninterpreted(("reason", expression_id), self.tool)
                ),
            )
        return term

    def _encode_loop_body(self, loop: Node, variables: VariableTerms, copies: int, item: Term) -> Term:
        """Encode the body of `loop` with its variables bound to `item`."""
        self.state.solver.check_deadline()
        inner = dict(variables)
        matches_pattern = self._bind_variables(loop.value, item, inner)
        outer, self._unroll_count = self._unroll_count, copies
        term = (self.encode_value if loop.op == "each" else self.encode_condition)(loop.children[1], inner)
        self._unroll_count = outer
        return (
            term
            if matches_pattern == "true"
            else self.state.define_term(f"(ite {matches_pattern} {term} (ite (= {item} unknown) unknown error))")
        )

    def _encode_comprehension(self, collection: Term, body: Callable[[Term], Term], fallback: Term) -> Term:
        """Encode a comprehension as the concatenation of the lists that `body` returns for each item."""
        state = self.state
        first, second = (body(item) for _, item in state.encode_first_items(collection)[:2])
        is_empty, has_one_item, has_two_items = (
            f"(and (is-list {collection}) (= (size {collection}) {size}))" for size in range(3)
        )
        state.add_axiom(f"(or (is-list {fallback}) (is-open {fallback}))")
        state.add_concatenation_axioms(
            f"(and {has_two_items} (is-list {first}) (is-list {second}))", first, second, fallback
        )
        state.add_soft_constraint(f"(is-list {collection})", MEDIUM_PRIORITY)
        longer = f"(ite {has_two_items} {encode_strict([first, second], fallback)} {fallback})"
        return f"(ite {is_empty} {state.encode_constant([])} (ite {has_one_item} {first} {longer}))"

    def _add_loop_axioms(self, collection: Term, expression_id: int, loop: SymbolicLoop) -> None:
        """Relate `loop` to the other loops over `collection`, for a list of any length.

        The item that decides one loop is also visited by each of the others.
        """
        others = self.state.loops.setdefault(collection, {})
        if expression_id in others or len(others) >= MAX_RELATED_LOOPS:
            return
        for first, other in (
            pair for existing_loop in list(others.values()) for pair in ((loop, existing_loop), (existing_loop, loop))
        ):
            is_decided = f"(and (is-list {collection}) (not (= {first.result} (negation {first.dominant_value}))))"
            combined = encode_kleene(
                [other.body(first.deciding_item), other.result], dominant_value=other.dominant_value
            )
            self.state.add_axiom(
                f"(=> {is_decided} (and (= {first.result} {first.body(first.deciding_item)}) "
                f"(= {other.result} {combined})))"
            )
        others[expression_id] = loop

    def _bind_variables(self, slots: Any, item: Term, variables: VariableTerms) -> Term:
        """Bind `slots` to `item` in `variables`, and return a formula for whether `item` can be unpacked."""
        if type(slots) is not tuple:
            variables[slots] = item
            return "true"
        parts = [self.state.encode_lookup(item, self.state.encode_constant(index)) for index in range(len(slots))]
        inner = " ".join(self._bind_variables(slot, part, variables) for slot, part in zip(slots, parts, strict=True))
        return f"(and (is-list {item}) (= (size {item}) {len(slots)}) {inner})"


_ENCODERS: dict[str, Callable[[ExpressionEncoder, Node, VariableTerms], Term]] = {
    "const": lambda encoder, node, variables: encoder.state.encode_constant(node.value),
    "args": lambda encoder, node, variables: encoder.state.args,
    "context": lambda encoder, node, variables: encoder.state.context,
    "messages": lambda encoder, node, variables: encoder.state.messages,
    "tool": lambda encoder, node, variables: encoder.tool,
    "now": lambda encoder, node, variables: f"(time {encoder.state.now})",
    "variable": lambda encoder, node, variables: variables[node.value],
    "not": lambda encoder, node, variables: f"(negation {encoder.encode_condition(node.children[0], variables)})",
    "field": ExpressionEncoder._encode_field,
    "has": ExpressionEncoder._encode_has,
    "fact": ExpressionEncoder._encode_state_read,
    "record": ExpressionEncoder._encode_state_read,
    "known": ExpressionEncoder._encode_known,
    "and": ExpressionEncoder._encode_connective,
    "or": ExpressionEncoder._encode_connective,
    "if": ExpressionEncoder._encode_if,
    "all": ExpressionEncoder._encode_loop,
    "any": ExpressionEncoder._encode_loop,
    "each": ExpressionEncoder._encode_loop,
    "compare": ExpressionEncoder._encode_comparison,
    "apply": ExpressionEncoder._encode_application,
}
