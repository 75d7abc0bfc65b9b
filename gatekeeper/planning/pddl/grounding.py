"""Turn schemas into actions, building only those that can run and can matter to the goal.

First each parameter is narrowed, backward from the goal, to the objects that could matter. Then actions are
built forward from the initial state, by joining preconditions against the atoms reached so far.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

from gatekeeper.errors import InputError
from gatekeeper.planning.pddl.reader import ActionSchema, Atom, LiftedProblem
from gatekeeper.planning.task import Action, Task

MAX_BINDINGS = 2_000_000
MAX_ACTIONS = 200_000

Binding = dict[str, str]
Domains = dict[str, set[str]]
# An action's preconditions, adds and deletes.
GroundAction = tuple[list[Atom], list[Atom], list[Atom]]


def ground_problem(problem: LiftedProblem) -> Task:
    """Instantiate `problem` as a task with only the reachable actions that are relevant to its goal."""
    actions = _ReachabilityGrounder(problem, _find_relevant_objects(problem)).ground_actions()
    invariant_atoms = set(problem.initial).difference(
        atom for _, add, delete in actions.values() for atom in delete if atom not in add
    )
    achievers = defaultdict(list)
    for key, (pre, add, _) in actions.items():
        for atom in add:
            if atom not in pre:
                achievers[atom].append(key)

    relevant_atoms, relevant_actions = set(), set()
    queue = list(problem.goal)
    for atom in queue:
        if atom not in relevant_atoms and atom not in invariant_atoms:
            relevant_atoms.add(atom)
            for key in achievers[atom]:
                if key not in relevant_actions:
                    relevant_actions.add(key)
                    queue += actions[key][0]

    bit_by_atom = {atom: 1 << index for index, atom in enumerate(sorted(relevant_atoms))}

    def to_mask(atoms: Iterable[Atom]) -> int:
        """Return the bit mask of `atoms`, ignoring those that are irrelevant to the goal."""
        return sum({bit_by_atom[atom] for atom in atoms if atom in bit_by_atom})

    ground_actions = []
    for schema_index, objects in sorted(relevant_actions):
        pre, add, delete = actions[schema_index, objects]
        ground_actions.append(
            Action(
                _format_s_expression((problem.schemas[schema_index].name, *objects)),
                to_mask(pre),
                to_mask(add),
                to_mask(delete),
            )
        )
    return Task(
        [_format_s_expression(atom) for atom in bit_by_atom],
        ground_actions,
        to_mask(problem.initial),
        to_mask(problem.goal),
    )


def _format_s_expression(words: tuple[str, ...]) -> str:
    return f"({' '.join(words)})"


def _find_relevant_objects(problem: LiftedProblem) -> dict[int, Domains]:
    """Return, by index of each schema relevant to the goal, the relevant objects for each parameter."""
    adders = defaultdict(list)
    for schema_index, schema in enumerate(problem.schemas):
        for effect in schema.add:
            adders[effect[0]].append((schema_index, schema, effect))
    required_objects: dict[str, list[set[str]]] = {}
    changed_predicates: dict[str, None] = {}

    def mark_relevant(atom: Atom, domains: Domains) -> None:
        """Mark the objects that `atom` can take under `domains` as relevant; queue its predicate if any is new."""
        if atom[0] not in required_objects:
            required_objects[atom[0]] = [set() for _ in atom[1:]]
            changed_predicates[atom[0]] = None
        for argument_objects, term in zip(required_objects[atom[0]], atom[1:], strict=True):
            if not (objects := domains.get(term, {term})) <= argument_objects:
                argument_objects |= objects
                changed_predicates[atom[0]] = None

    for atom in problem.goal:
        mark_relevant(atom, {})
    relevant: dict[int, Domains] = {}
    while changed_predicates:
        predicate, _ = changed_predicates.popitem()
        for schema_index, schema, effect in adders[predicate]:
            narrowed = dict(schema.parameters)
            for argument_objects, term in zip(required_objects[predicate], effect[1:], strict=True):
                narrowed[term] = narrowed.get(term, frozenset([term])) & argument_objects
            if all(narrowed.values()):
                domains = relevant.setdefault(schema_index, {variable: set() for variable in schema.parameters})
                for variable, objects in domains.items():
                    objects |= narrowed[variable]
                for condition in schema.pre:
                    mark_relevant(condition, domains)
    return relevant


class _ReachabilityGrounder:
    """Grounds actions forward: matches each new atom to preconditions and joins it with earlier atoms."""

    def __init__(self, problem: LiftedProblem, relevant: dict[int, Domains]) -> None:
        self.problem = problem
        self.relevant = relevant
        self.actions: dict[tuple[int, tuple[str, ...]], GroundAction] = {}
        self.reached = dict.fromkeys(problem.initial)
        self.queue = list(self.reached)
        self.bindings_tried = 0
        # predicate -> the bound argument positions -> the objects in them -> the atoms that match
        self.index: dict[str, dict[tuple[int, ...], dict[tuple[str, ...], list[Atom]]]] = defaultdict(dict)

    def ground_actions(self) -> dict[tuple[int, tuple[str, ...]], GroundAction]:
        """Return every reachable action, keyed by schema index and arguments."""
        triggers = defaultdict(list)
        for schema_index in self.relevant:
            schema = self.problem.schemas[schema_index]
            for condition in schema.pre:
                triggers[condition[0]].append((schema_index, condition, self._compute_join_order(schema, condition)))
            if not schema.pre:
                self._instantiate_schema(schema_index, {})
        for atom in self.queue:
            for positions, matches in self.index[atom[0]].items():
                matches.setdefault(tuple([atom[position] for position in positions]), []).append(atom)
            for schema_index, condition, others in triggers[atom[0]]:
                domains = self.relevant[schema_index]
                bindings = list(self._extend_binding({}, condition, [atom], domains))
                for other, positions in others:
                    matches = self.index[other[0]][positions]
                    terms = [other[position] for position in positions]
                    bindings = [
                        extended
                        for binding in bindings
                        for extended in self._extend_binding(
                            binding, other, matches.get(_substitute_terms(terms, binding), []), domains
                        )
                    ]
                    if not bindings:
                        break
                for binding in bindings:
                    self._instantiate_schema(schema_index, binding)
        return self.actions

    def _compute_join_order(self, schema: ActionSchema, first: Atom) -> list[tuple[Atom, tuple[int, ...]]]:
        """Order the preconditions other than `first` for joining, each with its already bound positions.

        Fully bound conditions come first and cross products last.
        """
        unbound = schema.parameters.keys() - set(first[1:])
        remaining = [condition for condition in schema.pre if condition != first]

        def estimate_join_cost(condition: Atom) -> tuple[bool, bool, int]:
            """Return a sort key: fully bound conditions first, cross products last, then by new variables."""
            new_variables = unbound.intersection(condition[1:])
            return bool(new_variables), new_variables.issuperset(condition[1:]), len(new_variables)

        order = []
        while remaining:
            condition = min(remaining, key=estimate_join_cost)
            remaining.remove(condition)
            positions = tuple(position for position in range(1, len(condition)) if condition[position] not in unbound)
            self.index[condition[0]].setdefault(positions, {})
            order.append((condition, positions))
            unbound -= set(condition[1:])
        return order

    def _extend_binding(
        self, binding: Binding, condition: Atom, atoms: list[Atom], domains: Domains
    ) -> Iterator[Binding]:
        """Yield each extension of `binding` within `domains` that unifies `condition` with one of `atoms`."""
        for atom in atoms:
            self._count_binding()
            extended = binding.copy()
            for term, name in zip(condition, atom, strict=True):
                if term in domains:
                    if extended.setdefault(term, name) != name or name not in domains[term]:
                        break
                elif term != name:
                    break
            else:
                yield extended

    def _instantiate_schema(self, schema_index: int, partial_binding: Binding) -> None:
        """Add an action for each valid completion of `partial_binding`, and queue the new atoms that it adds."""
        schema, domains = self.problem.schemas[schema_index], self.relevant[schema_index]
        choices = [
            [partial_binding[variable]] if variable in partial_binding else domains[variable] for variable in domains
        ]
        for objects in product(*choices):
            self._count_binding()
            binding = dict(zip(domains, objects, strict=True))
            if (schema_index, objects) in self.actions or any(
                (binding.get(left, left) == binding.get(right, right)) != equal
                for left, right, equal in schema.comparisons
            ):
                continue
            pre, add, delete = (
                [_substitute_terms(atom, binding) for atom in atoms]
                for atoms in (schema.pre, schema.add, schema.delete)
            )
            self.actions[schema_index, objects] = pre, add, delete
            for atom in add:
                if atom not in self.reached:
                    self.reached[atom] = None
                    self.queue.append(atom)

    def _count_binding(self) -> None:
        """Count one binding, and raise InputError once `MAX_BINDINGS` or `MAX_ACTIONS` is exceeded."""
        self.bindings_tried += 1
        if self.bindings_tried > MAX_BINDINGS or len(self.actions) > MAX_ACTIONS:
            limits = f"{MAX_ACTIONS:,} actions or {MAX_BINDINGS:,} bindings"
            raise InputError.from_line(self.problem.file, 0, f"too large to ground: the budget is {limits}")


def _substitute_terms(terms: Iterable[str], binding: Binding) -> tuple[str, ...]:
    return tuple([binding.get(term, term) for term in terms])
