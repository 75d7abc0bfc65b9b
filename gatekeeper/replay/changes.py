"""Compare the decisions of two policies on the same input."""

from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

from gatekeeper.errors import Diagnostic, InputError
from gatekeeper.replay.results import DecisionEntry, DiagnosticEntry, Result, RunId, get_entry_fields
from gatekeeper.replay.settings import Settings
from gatekeeper.replay.stream import replay
from gatekeeper.replay.traces.session_replayer import DIVERGENCE_MESSAGE
from gatekeeper.state.payloads import Json

# In the order of reporting. `reasons`: the same verdict, by other rules or with another kind of remedy.
ChangeKind = Literal["allowed", "looser", "stricter", "reasons"]
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)

_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


@dataclass(frozen=True, slots=True)
class DecisionChange:
    """A call that the old and the new policy decide differently."""

    kind: ChangeKind
    # The rules that made the difference.
    rules: list[str]
    call: DecisionEntry
    old: Json
    new: Json
    # True if the enforced decision is unchanged: `old` and `new` are what shadow mode would have decided.
    shadow: bool


@dataclass(slots=True)
class ChangeGroup:
    """The changes of one kind that one rule caused."""

    kind: ChangeKind
    rule: str
    # By (old verdict, new verdict).
    verdicts: Counter[tuple[str, str]] = field(default_factory=Counter)
    examples: list[DecisionChange] = field(default_factory=list)


@dataclass(slots=True)
class ChangeTotals:
    """Counts of changed decisions, by kind and by rule."""

    max_examples: int
    compared_count: int = 0
    counts_by_kind: Counter[ChangeKind] = field(default_factory=Counter)
    error_count: int = 0
    _groups: dict[tuple[ChangeKind, str], ChangeGroup] = field(default_factory=dict)

    def add_change(self, change: DecisionChange | None) -> None:
        """Count one compared call; `change` is None if its decision is unchanged."""
        self.compared_count += 1
        if change:
            self.counts_by_kind[change.kind] += 1
            for rule in change.rules:
                group = self._groups.setdefault((change.kind, rule), ChangeGroup(change.kind, rule))
                group.verdicts[change.old["verdict"], change.new["verdict"]] += 1
                if len(group.examples) < self.max_examples:
                    group.examples.append(change)

    @property
    def groups(self) -> list[ChangeGroup]:
        """The groups, ordered by kind of change and then by descending size."""
        return sorted(self._groups.values(), key=lambda g: (CHANGE_KINDS.index(g.kind), -g.verdicts.total(), g.rule))

    @property
    def loosened_count(self) -> int:
        """The number of calls that the new policy allows, or asks about instead of denying."""
        return self.counts_by_kind["allowed"] + self.counts_by_kind["looser"]


def compare_policies(
    paths: Sequence[str], old_policy: str, new_policy: str, settings: Settings
) -> Iterator[DecisionChange | Diagnostic | DiagnosticEntry | None]:
    """Replay `paths` under both policies and yield each call's change, or None if it has none.

    Also yield each distinct diagnostic and notice once. Raise InputError if a path is a pipe or device.
    """
    for path in paths:
        if Path(path).is_fifo() or Path(path).is_char_device():
            raise InputError([Diagnostic(path, 0, 0, "diff reads its input twice", "save it to a file first")])
    reported: set[Diagnostic] = set()
    streams = (
        replay(paths, replace(settings, policy=policy, expectations=False)) for policy in (old_policy, new_policy)
    )
    for item in _pair_decisions(*streams):
        if isinstance(item, tuple):
            yield _compute_change(*item)
            continue
        diagnostic = item if isinstance(item, Diagnostic) else Diagnostic(item.run.file, 0, 0, item.text)
        if diagnostic not in reported:
            reported.add(diagnostic)
            yield item


def _pair_decisions(
    *streams: Iterator[Result],
) -> Iterator[tuple[DecisionEntry, DecisionEntry] | Diagnostic | DiagnosticEntry]:
    """Yield the two decisions of each call that is in both `streams`, and their diagnostics.

    The streams have the same order, but after an input error either may omit calls, so the one that is behind is always
    advanced.
    """
    unmatched: list[OrderedDict[tuple[RunId, int], DecisionEntry]] = [OrderedDict(), OrderedDict()]
    open_sides = [0, 1]
    while open_sides:
        side = min(open_sides, key=lambda index: len(unmatched[index]))
        other, result = 1 - side, next(streams[side], None)
        if result is None:
            open_sides.remove(side)
        elif isinstance(result, DecisionEntry):
            key = (result.run, result.call)
            if counterpart := unmatched[other].get(key):
                unmatched[side].clear()
                while unmatched[other].popitem(last=False)[0] != key:
                    pass
                yield (counterpart, result) if side else (result, counterpart)
            elif other in open_sides:
                unmatched[side][key] = result
        elif isinstance(result, Diagnostic) or (isinstance(result, DiagnosticEntry) and _is_notice(result)):
            yield result


def _is_notice(entry: DiagnosticEntry) -> bool:
    """Return whether `entry` is a notice other than a divergence from the trace."""
    return not entry.finding and DIVERGENCE_MESSAGE not in entry.text


def _compute_change(before: DecisionEntry, after: DecisionEntry) -> DecisionChange | None:
    """Return how the decision `after` differs from `before`, or None if they are equivalent."""
    enforced = get_entry_fields(before), get_entry_fields(after)
    unenforced = before.shadow or enforced[0], after.shadow or enforced[1]
    # A changed verdict, even in shadow mode, takes precedence over changed rules or remedies.
    for get_key in (_get_verdict, _get_rules_and_remedy_kind):
        for old, new in (enforced, unenforced):
            if get_key(old) != get_key(new):
                kind, rules = _classify_change(old, new)
                return DecisionChange(
                    kind,
                    rules,
                    after,
                    _extract_verdict_fields(old),
                    _extract_verdict_fields(new),
                    shadow=(old, new) != enforced,
                )
    return None


def _get_verdict(verdict_fields: Json) -> object:
    return verdict_fields["verdict"]


def _get_rules_and_remedy_kind(verdict_fields: Json) -> object:
    return set(verdict_fields["rules"]), (verdict_fields.get("remedy") or {}).get("kind")


def _extract_verdict_fields(fields: Json) -> Json:
    """Return the verdict, rules, remedy and reasons in `fields`."""
    return {key: fields.get(key) for key in ("verdict", "rules", "remedy")} | {"reasons": fields.get("reasons", [])}


def _classify_change(old: Json, new: Json) -> tuple[ChangeKind, list[str]]:
    """Return the kind of the change from `old` to `new`, and the rules that caused it."""
    before, after = set(old["rules"]), set(new["rules"])
    strictness_delta = _STRICTNESS[new["verdict"]] - _STRICTNESS[old["verdict"]]
    if strictness_delta < 0:
        return "allowed" if new["verdict"] == "allow" else "looser", sorted(before - after or before)
    if strictness_delta > 0:
        return "stricter", sorted(after - before or after)
    return "reasons", sorted(before ^ after or after)
