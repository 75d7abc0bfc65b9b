"""Check a domain and a problem, and join them into one lifted problem.

A feature is refused where it is used. `:requirements` is not consulted, because published files both claim
features that they never use and use `:typing` without saying so.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gatekeeper.errors import InputError, suggest_name
from gatekeeper.planning.pddl.syntax import SExpression, read_forms

# A predicate, then its terms. A variable starts with a question mark.
Atom = tuple[str, ...]

_NUMERIC = "numeric fluents and action costs"
_UNSUPPORTED = {
    "or": "disjunctive preconditions",
    "imply": "disjunctive preconditions",
    "exists": "existential preconditions",
    "forall": "universal quantifiers",
    "when": "conditional effects",
    "preference": "preferences",
    "oneof": "non-deterministic effects",
    "probabilistic": "probabilistic effects",
    ":derived": "derived predicates",
    ":axiom": "derived predicates",
    ":durative-action": "durative actions",
    ":process": "processes",
    ":event": "events",
    ":constraints": "constraints",
    ":metric": "plan metrics",
    **dict.fromkeys((":functions", "increase", "decrease", "assign", "scale-up", "scale-down"), _NUMERIC),
    **dict.fromkeys(("<", "<=", ">", ">="), _NUMERIC),
}


@dataclass(slots=True)
class ActionSchema:
    """A PDDL action with unbound parameters."""

    name: str
    # Each variable, with the objects that its type allows.
    parameters: dict[str, frozenset[str]]
    pre: list[Atom] = field(default_factory=list)
    add: list[Atom] = field(default_factory=list)
    delete: list[Atom] = field(default_factory=list)
    # Two terms, and whether they must be equal or must differ.
    comparisons: list[tuple[str, str, bool]] = field(default_factory=list)


@dataclass(slots=True)
class LiftedProblem:
    """A validated PDDL domain and problem, before grounding."""

    file: str
    schemas: list[ActionSchema]
    initial: list[Atom]
    goal: list[Atom]


def read_problem(domain_file: Path, problem_file: Path) -> LiftedProblem:
    """Parse and validate a PDDL domain file and problem file. Raise InputError if either is invalid."""
    domain_name, domain = _read_definition(
        domain_file, "domain", (":requirements", ":types", ":constants", ":predicates", ":action")
    )
    _, problem = _read_definition(problem_file, "problem", (":domain", ":requirements", ":objects", ":init", ":goal"))
    for domain_reference in _get_section_items(problem[":domain"]):
        if domain_reference.expect_word() != domain_name:
            raise domain_reference.create_error(
                f"this problem is for the domain '{domain_reference.word}', not '{domain_name}'"
            )

    vocabulary = _SymbolTable(
        _get_section_items(domain[":types"]),
        _get_section_items(domain[":constants"]),
        _get_section_items(problem[":objects"]),
        _get_section_items(domain[":predicates"]),
    )
    initial = vocabulary.parse_literals(_get_section_items(problem[":init"]))
    return LiftedProblem(
        str(problem_file),
        [vocabulary.parse_action(form) for form in domain[":action"]],
        # What is not listed is false already.
        [_require_positive_atom(atom, True, form, "the initial state") for atom, positive, form in initial if positive],
        [
            _require_positive_atom(*literal, "goals")
            for literal in vocabulary.parse_literals(_get_section_items(problem[":goal"]))
        ],
    )


def _read_definition(path: Path, kind: str, keywords: tuple[str, ...]) -> tuple[str, dict[str, list[SExpression]]]:
    """Read `(define (kind name) ...)` from `path`; return the name and the sections by keyword."""
    file = read_forms(path)
    match [form for form in file.items if form.head != "in-package"]:
        case [
            SExpression(items=[SExpression("define"), SExpression(items=[SExpression(word), name]), *rest]) as define
        ] if word == kind:
            sections: dict[str, list[SExpression]] = {keyword: [] for keyword in keywords}
        case _:
            raise file.create_error(f"expected one (define ({kind} NAME) ...)")
    for section in rest:
        if section.head not in sections:
            raise _create_unrecognized_form_error(section, "section", keywords)
        sections[section.head].append(section)
    if kind == "problem" and not _get_section_items(sections[":goal"]):
        raise define.create_error("this problem has no goal")
    return name.expect_word(), sections


def _get_section_items(sections: list[SExpression]) -> list[SExpression]:
    """Return the items of all `sections` in one list, without their leading keywords."""
    return [item for section in sections for item in section.items[1:]]


def _create_unsupported_error(form: SExpression, feature: str) -> InputError:
    return form.create_error(f"{feature} are not supported", "use STRIPS with types and equality")


def _create_unrecognized_form_error(form: SExpression, kind: str, valid_names: Collection[str]) -> InputError:
    """Return the error for a `form` that is unsupported, malformed, or not among `valid_names`."""
    if form.head in _UNSUPPORTED:
        return _create_unsupported_error(form, f"{_UNSUPPORTED[form.head]} ({form.head})")
    if not form.head:
        return form.create_error(f"expected a {kind}: a name and what follows it, in parentheses")
    return _create_unknown_name_error(form.items[0], kind, valid_names)


def _create_unknown_name_error(name: SExpression, kind: str, valid_names: Collection[str]) -> InputError:
    return name.create_error(f"unknown {kind} '{name.word}'", suggest_name(name.word, valid_names))


def _require_positive_atom(atom: Atom, positive: bool, form: SExpression, section_name: str) -> Atom:
    """Return `atom`, or raise InputError at `form` if it is an equality or is not `positive`."""
    if atom[0] == "=":
        raise _create_unsupported_error(form, f"equalities in {section_name}")
    if not positive:
        raise _create_unsupported_error(form, f"negative {section_name} (not)")
    return atom


def _parse_typed_list(items: list[SExpression]) -> Iterator[tuple[SExpression, list[SExpression]]]:
    """Yield each name in a list such as `a b - t c - (either u v) d`, with its types."""
    names: list[SExpression] = []
    remaining = iter(items)
    for item in remaining:
        if item.expect_word() != "-":
            names.append(item)
            continue
        type_form = next(remaining, None)
        if type_form is None:
            raise item.create_error("a type must follow '-'")
        yield from ((name, type_form.items[1:] if type_form.head == "either" else [type_form]) for name in names)
        names = []
    yield from ((name, []) for name in names)


class _SymbolTable:
    """The declared types, objects and predicates, against which every use is checked."""

    def __init__(
        self,
        types: list[SExpression],
        constants: list[SExpression],
        objects: list[SExpression],
        predicates: list[SExpression],
    ) -> None:
        self.subtypes: dict[str, set[str]] = {"object": set()}
        for name, parents in _parse_typed_list(types):
            self.subtypes.setdefault(name.word, set())
            for parent in parents:
                self.subtypes.setdefault(parent.expect_word(), set()).add(name.word)
        self.subtypes["object"] = set(self.subtypes)
        self.types_by_object: dict[str, set[str]] = {}
        for name, kinds in (*_parse_typed_list(constants), *_parse_typed_list(objects)):
            self.types_by_object.setdefault(name.word, set()).update(self._resolve_types(kinds))
        self.arity = {"=": 2}
        for predicate in predicates:
            if not predicate.head:
                raise _create_unrecognized_form_error(predicate, "predicate", ())
            self.arity[predicate.head] = len(list(_parse_typed_list(predicate.items[1:])))
        self._objects_by_types: dict[frozenset[str], frozenset[str]] = {}

    def _resolve_types(self, type_forms: list[SExpression]) -> frozenset[str]:
        """Return the declared type names in `type_forms`, or `object` if there are none."""
        for type_form in type_forms:
            if type_form.expect_word() not in self.subtypes:
                raise _create_unknown_name_error(type_form, "type", self.subtypes)
        return frozenset([type_form.word for type_form in type_forms] or ["object"])

    def _get_objects_of_types(self, types: frozenset[str]) -> frozenset[str]:
        """Return the objects that have one of `types` or a subtype, caching the result."""
        if types not in self._objects_by_types:
            descendants = set(types)
            while new_subtypes := {child for kind in descendants for child in self.subtypes[kind]} - descendants:
                descendants |= new_subtypes
            self._objects_by_types[types] = frozenset(
                name for name, kinds in self.types_by_object.items() if kinds & descendants
            )
        return self._objects_by_types[types]

    def parse_action(self, form: SExpression) -> ActionSchema:
        """Parse and validate the `(:action ...)` `form`."""
        if len(form.items) % 2:
            raise form.create_error("an action needs a name, and a value after each keyword")
        parts: dict[str, list[SExpression]] = {":parameters": [], ":precondition": [], ":effect": []}
        for keyword, value in zip(form.items[2::2], form.items[3::2], strict=True):
            if keyword.expect_word() not in parts:
                raise _create_unknown_name_error(keyword, "part of an action", parts)
            parts[keyword.word] += value.expect_list() if keyword.word == ":parameters" else [value]

        schema = ActionSchema(form.items[1].expect_word(), {})
        for variable, kinds in _parse_typed_list(parts[":parameters"]):
            if not variable.word.startswith("?") or variable.word in schema.parameters:
                raise variable.create_error("each parameter needs a name of its own that starts with '?'")
            schema.parameters[variable.word] = self._get_objects_of_types(self._resolve_types(kinds))
        for atom, positive, source in self.parse_literals(parts[":precondition"], schema.parameters):
            if atom[0] == "=":
                schema.comparisons.append((atom[1], atom[2], positive))
            else:
                schema.pre.append(_require_positive_atom(atom, positive, source, "preconditions"))
        for atom, positive, source in self.parse_literals(parts[":effect"], schema.parameters):
            (schema.add if positive else schema.delete).append(_require_positive_atom(atom, True, source, "effects"))
        return schema

    def parse_literals(
        self, forms: list[SExpression], variables: Collection[str] = ()
    ) -> Iterator[tuple[Atom, bool, SExpression]]:
        """Yield (atom, is positive, source form) for each literal of the conjunction `forms`."""
        stack = forms[::-1]
        while stack:
            form = stack.pop()
            if form.head == "and" or not form.expect_list():
                stack += form.items[:0:-1]
            elif form.head != "not":
                yield self._parse_atom(form, variables), True, form
            elif len(form.items) != 2 or form.items[1].head in ("and", "not"):
                raise _create_unsupported_error(form, "negations (not) of anything but one atom")
            else:
                yield self._parse_atom(form.items[1], variables), False, form

    def _parse_atom(self, form: SExpression, variables: Collection[str]) -> Atom:
        """Return `form` as an atom, checking its predicate, its arity and that each term is declared."""
        if form.head not in self.arity:
            raise _create_unrecognized_form_error(form, "predicate", self.arity)
        terms = form.items[1:]
        if not all(term.word for term in terms):
            raise _create_unsupported_error(form, _NUMERIC if form.head == "=" else "functions and timed literals")
        if len(terms) != self.arity[form.head]:
            raise form.create_error(f"'{form.head}' takes {self.arity[form.head]} argument(s), not {len(terms)}")
        for term in terms:
            kind, valid_names = ("variable", variables) if term.word[0] == "?" else ("object", self.types_by_object)
            if term.word not in valid_names:
                raise _create_unknown_name_error(term, kind, valid_names)
        return (form.head, *(term.word for term in terms))
