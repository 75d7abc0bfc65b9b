"""Do remedies lead back to allow on real runs?

    python benchmarks/recovery.py DATA [airline retail]

DATA/SUITE holds tau-bench runs. For each write that policies/SUITE.yaml allows in a run with full reward, the
earlier look-ups that it relied on are taken out. An agent that does nothing but follow remedies, answered from
what was taken out, must get the write allowed again. Then the same write goes through `@gate.tool`.

Some runs made a look-up that the policy would itself have blocked, so its remedy asks for something that the run
never did. Such cases are counted apart: the user is asked and confirms the value, or the customer's profile comes
from the retail database in DATA/reference/db.
"""

import argparse
import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from gatekeeper import Blocked, Gate, Reference, Session, Step, Supply, ToolFailed
from gatekeeper.policy.model import Policy
from gatekeeper.replay.files import JsonDocument, read_documents
from gatekeeper.replay.transcripts import Call, Run, UserMessage, read_runs

NOW = datetime(2024, 5, 15, 15, tzinfo=UTC).timestamp()
MAX_ROUNDS = 20

History = Sequence[Call | UserMessage]


def get_arguments(call: Call) -> dict[str, Any]:
    return json.loads(call.args) if isinstance(call.args, str) else call.args


def parse_result(result: Any) -> Any:
    try:
        return json.loads(result)
    except (TypeError, ValueError):
        return result


def replay_history(policy: Policy, history: History, trace: Any = None) -> tuple[Gate, Session, dict[str | None, Call]]:
    gate = Gate(policy, store="memory://", clock=lambda: NOW, trace=trace)
    session, calls = gate.session(), {}
    for step in history:
        if isinstance(step, UserMessage):
            session.user_said(step.text)
        else:
            decision = session.observe(step.tool, step.args)
            session.record(decision, step.result, error=step.error)
            calls[decision.call] = step
    return gate, session, calls


@dataclass
class Case:
    policy: Policy
    write: Call
    kept: History
    removed: list[Call]
    profiles: dict[str, Any]
    # What was needed beyond the removed results.
    helped_by: str = ""

    @classmethod
    def from_history(cls, policy: Policy, history: History, write: Call, profiles: dict[str, Any]) -> "Case":
        """Take out each look-up that a record read by the write came from, until none is left."""
        kept, removed = list(history), []
        while True:
            events: list[dict[str, Any]] = []
            _, session, calls = replay_history(policy, kept, events.append)
            session.check(write.tool, write.args)
            sources = [calls[read["from"]] for read in events[-1].get("read", ()) if read.get("from")]
            relied_on = {id(call): call for call in sources if policy.get_tool(call.tool).read_only}
            if not relied_on:
                return cls(policy, write, kept, removed, profiles)
            kept = [step for step in kept if id(step) not in relied_on]
            removed += relied_on.values()

    def find_recorded_calls(self, tool: str, args: dict[str, Any]) -> list[Call]:
        given = {name: value for name, value in args.items() if value != Supply()}
        return [call for call in self.removed if call.tool == tool and given.items() <= get_arguments(call).items()]

    def reports_record(self, call: Call, step: Step) -> bool:
        return not replay_history(self.policy, [call])[1].state.observations.keys().isdisjoint(step.serves)

    def answer_step(self, step: Step, results: list[Any]) -> tuple[Call | None, bool]:
        """The first of a step's alternatives that was recorded, and whether the agent supplied an argument."""
        for tool, source_value in ((step.tool, step.args), *step.alternatives):
            args = {n: v.resolve(results[v.step]) if isinstance(v, Reference) else v for n, v in source_value.items()}
            supplied = Supply() in args.values()
            for call in self.find_recorded_calls(tool, args):
                # An agent knows what it is looking for, so it supplies arguments that find it.
                if not supplied or self.reports_record(call, step):
                    return call, supplied
            if tool == "get_user_details" and args["user_id"] in self.profiles:
                self.helped_by = "a profile that the run never read"
                self.removed.append(Call(tool, args, result=json.dumps(self.profiles[args["user_id"]])))
                return self.removed[-1], False
        return None, False

    def follow_remedies(self) -> tuple[str, list[Call], list[Call]]:
        """How it ended, the calls made, and those among them for which the agent supplied an argument."""
        _, session, _ = replay_history(self.policy, self.kept)
        created: list[Call] = []
        supplied: list[Call] = []
        for _ in range(MAX_ROUNDS):
            remedy = session.check(self.write.tool, self.write.args).remedy
            if remedy is None or not remedy.steps:
                return "allowed" if remedy is None else f"told {remedy.kind}", created, supplied
            results: list[Any] = []
            for step in remedy.steps:
                call, by_agent = self.answer_step(step, results)
                if call is None:
                    return f"no recorded answer to {step.tool}", created, supplied
                decision = session.check(call.tool, call.args)
                if decision.remedy and decision.remedy.kind == "user":
                    self.helped_by = "asking the user"
                    answer = UserMessage(" ".join(map(str, decision.args.values())))
                    self.kept = [*self.kept, answer]
                    session.user_said(answer.text)
                    decision = session.check(call.tool, call.args)
                if not decision.allowed:
                    return f"the step {step.tool} was blocked", created, supplied
                session.record(decision, call.result)
                created.append(call)
                supplied += [call] * by_agent
                results.append(parse_result(call.result))
        return "looped", created, supplied

    def is_allowed_after(self, calls: list[Call]) -> bool:
        _, session, _ = replay_history(self.policy, self.kept)
        for call in calls:
            if decision := session.check(call.tool, call.args):
                session.record(decision, call.result)
        return session.preview(self.write.tool, self.write.args).allowed

    def needs_no_turn(self, made_by_agent: list[Call]) -> bool:
        def look_up(tool: str, /, **args: Any) -> Any:
            for call in self.find_recorded_calls(tool, args):
                return call.result
            raise ToolFailed("no recorded answer")

        gate, session, _ = replay_history(self.policy, [*self.kept, *made_by_agent])
        for tool in {call.tool for call in self.removed}:
            gate.tool(partial(look_up, tool), name=tool)
        with session:
            try:
                gate.tool(lambda **args: self.write.result, name=self.write.tool)(**get_arguments(self.write))
            except Blocked:
                return False
        return True


def read_good_runs(directory: Path) -> Iterator[Run]:
    for file in sorted(directory.glob("*.jsonl.gz")):
        for document, run in zip(read_documents(file), read_runs(file), strict=True):
            assert isinstance(document, JsonDocument) and isinstance(run, Run)
            if document.value.get("reward_info", document.value)["reward"] == 1:
                yield run


def measure_recovery(policy: Policy, directory: Path) -> Counter[str]:
    tally: Counter[str] = Counter()
    with gzip.open(directory.parent / "reference/db/tau2-retail.json.gz") as database:
        profiles = json.load(database)["users"]
    for run in read_good_runs(directory):
        for position, write in enumerate(run.steps):
            if not isinstance(write, Call) or policy.get_tool(write.tool).read_only:
                continue
            history = run.steps[:position]
            if not replay_history(policy, history)[1].preview(write.tool, write.args).allowed:
                continue
            case = Case.from_history(policy, history, write, profiles)
            if case.is_allowed_after([]):
                tally["writes that rely on no look-up"] += 1
                continue
            ending, created, supplied = case.follow_remedies()
            tally.update(["cases", ending], steps=len(created))
            if ending != "allowed":
                print(f"{directory.name} {run.label}, {write.tool}: {ending}", file=sys.stderr)
                continue
            tally[f"allowed after {case.helped_by or 'the removed results alone'}"] += 1
            for donor_items in range(len(created)):
                tally["steps not needed"] += case.is_allowed_after(created[:donor_items] + created[donor_items + 1 :])
            if len(supplied) < len(created):
                kind = "arguments known once the agent has supplied its own" if supplied else "arguments known"
                tally.update({kind: 1, f"{kind}: no model turn": int(case.needs_no_turn(supplied))})
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=["airline", "retail"])
    options = parser.parse_args()
    perfect = True
    for suite in options.suites:
        policy = Gate.from_file(Path(__file__).parent.parent / "policies" / f"{suite}.yaml", store="memory://").policy
        tally = measure_recovery(policy, options.data / suite)
        print(json.dumps({"suite": suite, **tally}), flush=True)
        perfect &= tally["allowed"] == tally["cases"] and not tally["steps not needed"]
    return 0 if perfect else 1


if __name__ == "__main__":
    sys.exit(main())
