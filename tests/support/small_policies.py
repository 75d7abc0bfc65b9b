"""Seeded random policies, and a search of every state that the real engine can reach under one."""

import itertools
from collections import defaultdict, deque
from random import Random

import yaml

from gatekeeper import Gate
from gatekeeper.expr.compiler import compile_condition
from gatekeeper.state import cells
from gatekeeper.stores.memory import _Scope

KEYS = ("a", "b")
OUTCOMES = (
    {"result": {"ok": True, "id": "a"}},
    {"result": {"ok": False, "id": "b"}},
    {"error": {"ok": True, "id": "b"}},
)


def generate_policy(seed):
    random = Random(seed)
    rng = lambda share: random.random() < share  # noqa: E731
    keyed = {name: rng(0.45) for name in "pqr"}
    # Two sessions square the number of states, so those policies have at most one fact with keys.
    shared = {name: rng(0.5) for name in keyed} if sum(keyed.values()) < 2 and rng(0.25) else {}
    has_record = rng(0.2)

    def generate_fact(name, *keys):
        return f"{name}({random.choice(keys)})" if keyed[name] else name

    def generate_condition():
        atoms = [generate_fact(random.choice("pqr"), *["args.k"] * 5, "'a'")] * 12 + ["args.k == 'a'", "args.n > 5"]
        atoms += ["known(seen_it)", "seen_it.ok", "seen_it.ok"] if has_record else ["calls('t0') > 0"]
        return "not " * rng(0.4) + random.choice(atoms)

    def generate_effect(name):
        action = "set" if rng(0.75) else "clear"
        source_value = {action: generate_fact(name, *["args.k"] * 8, "'a'", "result.id", *["_"] * (action == "clear"))}
        if keyed[name] and rng(0.08):
            source_value = {action: f"{name}(x)", "for": random.choice(["x in [args.k, 'a']", "x in [result.id]"])}
        if rng(0.2):
            source_value["if"] = random.choice([generate_condition(), generate_condition(), "result.ok", "args.n > 5"])
        return source_value | ({"even_on_error": True} if rng(0.1) else {})

    tools, rules = {}, {}
    for number, name in enumerate(random.sample("pqr", 3)):
        effects = [generate_effect(name), *([generate_effect(random.choice("pqr"))] if rng(0.5) else [])]
        tools[f"t{number}"] = {"effects": effects}
        for _ in range(random.choice([0, 1, 1, 2, 2])):
            rule = {
                "tools": [f"t{number}"],
                "require": f"{generate_condition()} or {generate_condition()}" if rng(0.15) else generate_condition(),
            }
            rule |= random.choices(
                [{}, {"when": generate_condition()}, {"otherwise": "ask"}, {"mode": "shadow"}], [14, 3, 1, 1]
            )[0]
            rules[f"rule{len(rules)}"] = rule
    if has_record:
        learner = tools[random.choice(list(tools))]
        learner["effects"].append({"learn": "seen_it"})
        learner |= {"read_only": True, "auto": True} if rng(0.5) else {}
    first, second, third = random.sample("pqr", 3)
    literals = [generate_fact(first, "x"), "not " * rng(0.6) + generate_fact(second, "x", "x", "x", "y")]
    literals += ["not " * rng(0.5) + generate_fact(third, "x", "y")] * rng(0.25)
    literals += ["x != y"] * ("(y)" in "".join(literals) and rng(0.5))
    policy = {
        "version": 1,
        "facts": {f"{name}(k)" if keyed[name] else name: {"shared": shared.get(name, False)} for name in keyed},
        "records": {"seen_it": "a record"} if has_record else {},
        "tools": tools,
        "rules": rules,
        "never": {"bad(x, y)": " and ".join(literals)},
    }
    return yaml.safe_dump(policy, sort_keys=False)


class Explorer:
    """Calls succeed, fail, are lost, stay open while others run, and end late. A person approves whatever asks."""

    def __init__(self, text, max_open_calls):
        self.gate = Gate.from_text(text, store="memory://", clock=lambda: 0.0)
        policy, self.store, self.max_open_calls = self.gate.policy, self.gate.runtime.store, max_open_calls
        self.sessions = [self.gate.session(name) for name in ("one", "two")[: 1 + policy.has_shared_state]]
        self.cells = [
            (declared, keys)
            for declared in policy.declarations.values()
            for keys in itertools.product(KEYS, repeat=len(declared.keys))
        ]
        self.calls, self.outcomes = [], {}
        for tool in policy.tools.values():
            choices = {name: {"k": KEYS, "n": (1, 9)}[name] for name in tool.argument_names}
            for *values, lookup in itertools.product(*choices.values(), (False, True)[: 1 + tool.auto]):
                self.calls.append((tool.name, dict(zip(choices, values, strict=True)), lookup))
            reads_result = tool.depends_on_result or any(effect.value for effect in tool.effects)
            self.outcomes[tool.name] = OUTCOMES if reads_result else OUTCOMES[::2]
        self.counts = "calls(" in text
        self.states = 0

    def finds_violation(self):
        frontier, seen = deque([(self._save_store(), ())]), set()
        while frontier:
            for open_calls in self._generate_successors(*frontier.popleft()):
                readings = [self._inspect_state(session, self._read_state) for session in self.sessions]
                if any(violated for violated, _ in readings):
                    return True
                state = (*readings, frozenset(self._describe_call(call) for call in open_calls), len(open_calls))
                if state not in seen:
                    seen.add(state)
                    frontier.append((self._save_store(), open_calls))
            self.states += 1
        return False

    def _generate_successors(self, saved, open_calls):
        """Leaves the store in each next state in turn, and yields the calls that are then open."""
        for session, (number, (tool, args, lookup)) in itertools.product(self.sessions, enumerate(self.calls)):
            self._restore_store(saved)
            decision = session.decide_call(tool, args, None, is_lookup=lookup)
            if decision.verdict == "ask":
                self.gate.approve(decision.approval_id, by="a person")
                decision = session.decide_call(tool, args, None, is_lookup=lookup)
            assert decision.error is None, decision.error
            if decision.allowed:
                call = (session, decision.call, number)
                if len(open_calls) < self.max_open_calls:
                    yield (*open_calls, call)
                yield from self._generate_outcomes(self._save_store(), open_calls, call, may_stay=False)
        for call in open_calls:
            yield from self._generate_outcomes(saved, tuple(c for c in open_calls if c != call), call, may_stay=True)

    def _generate_outcomes(self, saved, others, call, may_stay):
        session, name, number = call
        for outcome in (*self.outcomes[self.calls[number][0]], *[{"outcome": "not_run"}] * may_stay):
            self._restore_store(saved)
            session.record(name, **outcome)
            yield others
        if may_stay:
            self._restore_store(saved)
            session.record(name, outcome="lost")
            yield (*others, call)

    def _inspect_state(self, session, read_state):
        return self.gate.runtime.inspect_state(session.id, {}, read_state)

    def _read_state(self, view):
        """Whether the property is broken, and all that later decisions can tell of this session."""
        never, violated = view.policy.never["bad"], False
        for values in itertools.product(KEYS, repeat=2):
            view.variables.update(zip(never.slots.values(), values, strict=True))
            violated |= compile_condition(never.condition)({}, view) is True
        result = []
        for declared, keys in self.cells:
            rows = view.get_scope(declared.shared)
            truth, _, source = cells.read_cell(rows, declared.table, keys, 0)
            result.append(
                (
                    truth,
                    truth and declared.is_record and source[0]["ok"],
                    _read_without_open_calls(rows, declared, keys),
                )
            )
        succeeded = self.counts and (view.rows.get("count", "t0") or (0, 0))[0] > 0
        return violated, (*result, succeeded)

    def _describe_call(self, call):
        """All that its ending depends on: what it has marked and holds, and which writes have crossed it."""
        session, name, number = call

        def describe(view):
            *_, status, _, (reservation, clocks, *_) = view.rows.get("call", name)
            crossed = tuple(
                cells.has_conflicting_write(
                    view.get_scope(declared.shared),
                    declared.table,
                    keys,
                    adds,
                    cells.get_start_clock(clocks, declared.table, keys),
                )
                for declared, keys in self.cells
                for adds in (True, False)
                if any(e.target is declared and e.adds is adds for e in view.policy.tools[reservation.tool].effects)
            )
            return (
                session.id,
                number,
                status,
                crossed,
                tuple(reservation.write_intents),
                status == "running" and tuple(reservation.read_dependencies),
            )

        return self._inspect_state(session, describe)

    def _save_store(self):
        for session in self.store.sessions:
            self.store.snapshot(session)  # applies its call log
        scopes = {None: self.store.shared, **self.store.sessions}
        return {name: {table: dict(rows) for table, rows in scope.tables.items()} for name, scope in scopes.items()}

    def _restore_store(self, saved):
        scopes = defaultdict(_Scope)
        for name, tables in saved.items():
            scopes[name].tables.update({table: dict(rows) for table, rows in tables.items()})
        self.store.shared = scopes.pop(None)
        self.store.sessions = dict(scopes)


def _read_without_open_calls(rows, declared, keys):
    """What a cell would read if the open calls had never been made."""
    stored = [rows.get(declared.table, item) or cells.Cell() for item in (keys, (None,) * len(keys))]
    added_start, added_end, removed_start, removed_end = map(max, *(cell[:4] for cell in stored))
    return added_start >= removed_end, not added_end or removed_start >= added_end
