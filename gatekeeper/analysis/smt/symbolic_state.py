"""SMT variables and constraints for one call and the session state that it reads."""

from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import islice, pairwise, permutations, product
from math import copysign
from typing import Any, NamedTuple

from gatekeeper.analysis.smt.semantics import canonicalize_constant
from gatekeeper.analysis.smt.solver import Solver
from gatekeeper.analysis.smt.terms import Term, encode_and, encode_integer, encode_or, encode_real
from gatekeeper.expr.values import EVALUATION_ERRORS, OrderedSet
from gatekeeper.policy.model import Declaration, Limit

# How many of a list's items are encoded individually.
UNROLLED_ITEM_COUNT = 2
# The maximum number of optional axioms of one kind. Omitting some loses precision, not soundness.
MAX_LEMMAS = 2000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Priorities of soft constraints: the lowest is dropped first.
LOW_PRIORITY, MEDIUM_PRIORITY, HIGH_PRIORITY = range(3)
_SMT_CONSTRUCTORS: dict[type, str] = {str: "text", list: "list", dict: "object", OrderedSet: "other"}


class SymbolicCell(NamedTuple):
    """The terms of a fact or record that an expression reads."""

    declaration: Declaration
    keys: tuple[Term, ...]
    value: Term
    age: Term


class SymbolicLoop(NamedTuple):
    """The encoding of an `all` or `any`."""

    result: Term
    dominant_value: Term
    body: Callable[[Term], Term]
    # An item that gives the result, unless every item is neutral.
    deciding_item: Term


class SymbolicState:
    """Collects the declarations, axioms and soft constraints for one call, and sends them to the solver."""

    def __init__(self, solver: Solver, *, detailed: bool) -> None:
        """With `detailed`, also model lists that expressions build. A witness needs that; a proof rarely does."""
        self.solver, self.detailed = solver, detailed
        self._commands: list[str] = []
        self._names: dict[Hashable, Term] = {}
        self._axioms: set[Term] = set()
        self.constants: dict[Term, Any] = {}
        # The lists and sets whose items are known individually.
        self.literal_items: dict[Term, list[Term]] = {}
        # The terms whose value, unless it is unknown or error, came as JSON.
        self.json_terms: set[Term] = set()
        # What a witness has to supply.
        self.lookups: dict[tuple[Term, Term], None] = {}
        self.cells: dict[Term, SymbolicCell] = {}
        self.mentions: dict[Term, tuple[str, Term]] = {}
        self.call_counts: dict[str, Term] = {}
        self.external_calls: dict[Term, tuple[str, Sequence[Term]]] = {}
        # By name: a limit, how it counts, and how much of it is used.
        self.limit_totals: dict[str, tuple[Limit, Hashable, Term]] = {}
        self.sized_terms: dict[Term, None] = {}
        # Each text that is read as a time, with that time.
        self.parsed_times: list[tuple[Term, Term]] = []
        # By object, whether it has a key that nothing names.
        self.extra_key_flags: dict[Term, Term] = {}
        self.soft_constraints: dict[Term, int] = {}
        # By result: an operand, and the real function, to be evaluated on each constant string.
        self.tabulated_functions: dict[Term, tuple[Term, Callable[[Any], Any]]] = {}
        # By subject and result: `startswith`, `endswith` or `contains`, and its constant.
        self.substring_tests: dict[Term, dict[Term, tuple[str, str]]] = {}
        # By result of arithmetic: when it is a rounded number, and from what.
        self.rounded: dict[Term, tuple[Term, Term]] = {}
        # By collection and expression id, the loops over it.
        self.loops: dict[Term, dict[int, SymbolicLoop]] = {}
        # Whether any expression may compare strings by order.
        self.needs_string_order = False
        self._closed_objects: dict[Term, tuple[Term, frozenset[Term]]] = {}
        self.args, self.context = (
            self.define_term(f"(object {self.declare_uninterpreted(name, sort='Int')})") for name in ("args", "context")
        )
        self.messages = self.define_term(f"(list {self.declare_uninterpreted('messages', sort='Int')})")
        self.now = self.declare_uninterpreted("now", sort="Real")
        self.json_terms |= {self.args, self.context, self.messages}
        self.encode_constant("")

    def define_term(self, term: Term, sort: str = "Value") -> Term:
        """Return a short name for `term`, defining it on first use."""
        if (name := self._names.get(term)) is None:
            name = self._names[term] = f"t{len(self._names)}"
            self._commands.append(f"(define-fun {name} () {sort} {term})")
        return name

    def declare_uninterpreted(self, identifier: Hashable, *operands: Term, sort: str = "Value") -> Term:
        """Return a term for the uninterpreted function `identifier` applied to `operands`."""
        signature = identifier, len(operands), sort
        if (function := self._names.get(signature)) is None:
            function = self._names[signature] = f"f{len(self._names)}"
            self._commands.append(f"(declare-fun {function} ({'Value ' * len(operands)}) {sort})")
        return self.define_term(f"({function} {' '.join(operands)})", sort) if operands else function

    def create_assumption(self, formula: Term, label: Hashable = None) -> Term:
        """Return a Boolean variable that implies `formula`, for use as an assumption in queries."""
        name = self.declare_uninterpreted(("claim", formula, label), sort="Bool")
        self.add_axiom(f"(=> {name} {formula})")
        return name

    def add_axiom(self, axiom: Term) -> None:
        """Assert `axiom`, which must be true of every real call and state."""
        if axiom not in self._axioms:
            self._axioms.add(axiom)
            self._commands.append(f"(assert {axiom})")

    def add_soft_constraint(self, formula: Term, priority: int) -> None:
        """Prefer models that satisfy `formula`, to get simpler scenarios. No proof depends on it."""
        self.soft_constraints.setdefault(formula, priority)

    def encode_constant(self, value: Any) -> Term:
        """Return the term for the Python `value`, and register it in `constants`."""
        if value is None or type(value) is bool:
            term = "null" if value is None else "yes" if value else "no"
        elif type(value) is int:
            term = f"(int {encode_integer(value)})"
        elif type(value) is float:
            term = f"(float {encode_real(value)} {'true' if not value and copysign(1, value) < 0 else 'false'})"
        elif type(value) is datetime:
            term = f"(time {_encode_seconds(value - EPOCH)})"
        elif type(value) is timedelta:
            term = f"(duration {_encode_seconds(value)})"
        elif (term := self._names.get(("constant", canonicalize_constant(value)), "")) == "":
            return self._declare_sized_constant(value)
        self.constants[term] = value
        return term

    def _declare_sized_constant(self, value: Any) -> Term:
        """Return a new term for the string or collection `value`, with axioms for its size and contents."""
        kind = _SMT_CONSTRUCTORS[type(value)]
        term = self._names["constant", canonicalize_constant(value)] = f"({kind} {len(self._names)})"
        self.constants[term] = value
        self.add_axiom(f"(= (size {term}) {len(value)})")
        if isinstance(value, list):
            self.set_literal_items(term, list(map(self.encode_constant, value)))
        elif isinstance(value, dict):
            for key, item in value.items():
                self.add_axiom(f"(= (member {term} {self.encode_constant(key)}) {self.encode_constant(item)})")
        return term

    def set_literal_items(self, collection: Term, items: list[Term]) -> None:
        """Record and assert that `collection` consists of `items`."""
        self.literal_items[collection] = items
        for index, item in enumerate(items[:MAX_LEMMAS]):
            self.add_axiom(f"(=> (is-list {collection}) (= (item {collection} {index}) {item}))")

    def encode_size(self, term: Term) -> Term:
        """Return a term for the length of `term`, and add the axioms for lengths."""
        self.add_axiom(f"(>= (size {term}) 0)")
        self.add_axiom(f"(=> (and (is-text {term}) (= (size {term}) 0)) (= {term} {self.encode_constant('')}))")
        return f"(size {term})"

    def mark_json_value(self, term: Term) -> Term:
        """Record that `term` comes from JSON, and add soft constraints that prefer simple values for it."""
        self.json_terms.add(term)
        self.add_soft_constraint(f"(=> (is-float {term}) (is_int (* 100.0 (fraction {term}))))", MEDIUM_PRIORITY)
        self.add_soft_constraint(
            f"(=> (is-number {term}) (< (magnitude (number {term})) 1000000000000000.0))", MEDIUM_PRIORITY
        )
        self.add_soft_constraint(f"(=> (is-number {term}) (> (number {term}) 0.0))", LOW_PRIORITY)
        self.add_soft_constraint(f"(=> (is-number {term}) (<= (magnitude (number {term})) 10.0))", LOW_PRIORITY)
        self.add_soft_constraint(f"(not (is-float {term}))", LOW_PRIORITY)
        self.add_soft_constraint(
            f"(not (or (= {term} absent) (= {term} null) (= {term} {self.encode_constant('')})))", LOW_PRIORITY
        )
        return term

    def encode_lookup(self, container: Term, key: Term) -> Term:
        """Return a term for `container[key]`: a value, "absent" or "error"."""
        member_value = self.define_term(f"(lookup {container} {key})")
        if (container, key) in self.lookups:
            return member_value
        self.lookups[container, key] = None
        is_string_key = type(self.constants.get(key)) is str
        if key in self.constants:
            self.add_soft_constraint(f"(not (is-{'list' if is_string_key else 'object'} {container}))", MEDIUM_PRIORITY)
        if container in self.json_terms:
            member_term = f"(member {container} (key {key}))"
            self.add_axiom(f"(=> (is-object {container}) (or (= {member_term} absent) (is-json {member_term})))")
            if container == self.args:
                self.add_axiom(f"(not (= {member_term} null))")
            if not is_string_key:
                self.add_axiom(
                    f"(=> (is-list {container}) (or (= {member_value} absent) (= "
                    f"{member_value} error) (is-json {member_value})))"
                )
                self.add_soft_constraint(f"(not (is-text {container}))", MEDIUM_PRIORITY)
                self.encode_size(container)
            self.mark_json_value(member_value)
        return member_value

    def add_concatenation_axioms(self, condition: Term, left: Term, right: Term, result: Term) -> None:
        """Assert that `result` is the list `left + right` wherever `condition` holds."""
        size = self.encode_size(left)
        self.add_axiom(
            f"(=> {condition} (and (is-list {result}) (= (size {result}) (+ {size} {self.encode_size(right)}))))"
        )
        for n in range(2 * UNROLLED_ITEM_COUNT):
            source = f"(ite (< {n} {size}) (item {left} {n}) (item {right} (- {n} {size})))"
            self.add_axiom(f"(=> (and {condition} (< {n} (size {result}))) (= (item {result} {n}) {source}))")

    def encode_first_items(self, collection: Term) -> list[tuple[Term, Term]]:
        """Return an (exists, value) pair of terms for each of the first items of the list `collection`."""
        size = self.encode_size(collection)
        self.add_soft_constraint(f"(=> (is-list {collection}) (<= {size} {UNROLLED_ITEM_COUNT}))", MEDIUM_PRIORITY)
        self.add_soft_constraint(f"(=> (is-list {collection}) (= {size} 1))", LOW_PRIORITY)
        item_terms = [
            self.encode_lookup(collection, self.encode_constant(index)) for index in range(UNROLLED_ITEM_COUNT)
        ]
        return [(f"(< {index} {size})", item) for index, item in enumerate(item_terms)]

    def encode_has_only_keys(self, container: Term, names: Sequence[str]) -> Term:
        """Return a formula for whether the object `container` has no keys other than `names`."""
        term = self.declare_uninterpreted(("only", frozenset(names)), container, sort="Bool")
        self._closed_objects[term] = container, frozenset(map(self.encode_constant, names))
        for name in names:
            self.encode_lookup(container, self.encode_constant(name))
        return term

    def finalize_encoding(self) -> None:
        """Add the axioms that depend on the whole encoding, and send all commands to the solver."""
        texts = {term: value for term, value in self.constants.items() if type(value) is str}
        self._add_closed_object_axioms()
        self._tabulate_functions(texts)
        self._add_substring_axioms()
        if self.needs_string_order:
            self.add_axiom(
                encode_and(f"(< (rank {a}) (rank {b}))" for a, b in pairwise(sorted(texts, key=texts.__getitem__)))
            )
        self.flush_commands()

    def _add_closed_object_axioms(self) -> None:
        """Add axioms that closed and constant objects have no keys other than their own."""
        for term, (container, allowed) in self._closed_objects.items():
            named = [key for c, key in self.lookups if c == container and type(self.constants.get(key)) is str]
            others = encode_and(f"(= (member {container} {key}) absent)" for key in named if key not in allowed)
            has_extra_key = self.extra_key_flags[container] = self.declare_uninterpreted(
                ("stray key", container), sort="Bool"
            )
            self.add_soft_constraint(f"(not {has_extra_key})", LOW_PRIORITY)
            self.add_axiom(f"(=> (is-object {container}) (= {term} (and {others} (not {has_extra_key}))))")
        tables = {term: value for term, value in self.constants.items() if type(value) is dict}
        lookups = [(container, key) for container, key in self.lookups if container not in self.json_terms]
        for (container, key), (table, names) in islice(product(lookups, tables.items()), MAX_LEMMAS):
            if container == table or container not in self.constants:
                listed = encode_or(f"(= (key {key}) {self.encode_constant(name)})" for name in names)
                self.add_axiom(f"(=> (= {container} {table}) (or {listed} (= (member {table} (key {key})) absent)))")

    def _tabulate_functions(self, texts: dict[Term, str]) -> None:
        """Assert the real result of each tabulated function on each constant string in `texts`."""
        pairs = product(self.tabulated_functions.items(), texts.items())
        for (result, (operand, apply)), (text, value) in islice(pairs, MAX_LEMMAS):
            try:
                outcome = self.encode_constant(apply(value))
            except EVALUATION_ERRORS:
                outcome = "error"
            self.add_axiom(f"(=> (= {operand} {text}) (= {result} {outcome}))")

    def _add_substring_axioms(self) -> None:
        """Add implications and exclusions between prefix, suffix and substring tests of the same string."""
        pairs = (pair for tests in self.substring_tests.values() for pair in permutations(tests.items(), 2))
        for (result, (kind, part)), (other, (other_kind, other_part)) in islice(pairs, MAX_LEMMAS):
            if other_kind in (kind, "contains") and _has_affix(other_kind, part, other_part):
                self.add_axiom(f"(=> (= {result} yes) (= {other} yes))")
            elif kind == other_kind != "contains" and not _has_affix(kind, other_part, part):
                self.add_axiom(f"(not (and (= {result} yes) (= {other} yes)))")

    def flush_commands(self) -> None:
        """Send the buffered declarations and assertions to the solver, and clear the buffer."""
        self.solver.run_commands("".join(self._commands))
        self._commands.clear()


def _has_affix(kind: str, text: str, part: str) -> bool:
    """Return whether `text` starts with, ends with or contains `part`, as `kind` selects."""
    return part in text if kind == "contains" else bool(getattr(text, kind)(part))


def _encode_seconds(duration: timedelta) -> Term:
    """Return `duration` in seconds as an exact SMT real."""
    return encode_real(Fraction(duration // timedelta(microseconds=1), 10**6))
