"""Find which stage detects each mutant of a shipped policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from random import Random

from gatekeeper.analysis.checking import check_policy
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.errors import InputError, PolicyError
from gatekeeper.policy import shipped
from gatekeeper.policy.document import Document, read_text
from gatekeeper.policy.loader import load_policy
from gatekeeper.policy.model import Policy
from gatekeeper.replay.results import DiagnosticEntry
from gatekeeper.replay.scenarios.runner import replay_scenario
from gatekeeper.replay.settings import Settings
from tests.support.mutants import Mutant, Mutator

SCENARIOS = Path(__file__).parents[2] / "scenarios"
SECONDS_TO_CHECK = 30


@dataclass(frozen=True)
class Trial:
    policy: str
    mutant: Mutant
    caught_by: str | None


class MutantSettings(Settings):
    """Gives scenarios another text for a shipped policy, whether they name it or include it."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__()
        self.name, self.sources = name, {shipped.PREFIX + name: text}
        self.mutated = load_policy(shipped.PREFIX + name, sources=self.sources)
        self._load_includer = cache(partial(load_policy, sources=self.sources))

    def load_policy(self, file: str, functions: Sequence[str] = ()) -> Policy:
        return self.mutated if Path(file).stem == self.name else self._load_includer(file)


@cache
def load_scenarios(name: str) -> list[Document]:
    """Those in the policy's own directory, and those of the tour that use it."""
    files = [*sorted(SCENARIOS.glob(f"{name}/*.yaml")), *sorted(SCENARIOS.glob("*.yaml"))]
    documents = (Document(str(file), read_text(file)) for file in files if not file.name.endswith(".policy.yaml"))
    return [item for item in documents if name in (Path(item.file).parent.name, Path(item.data["policy"]).stem)]


def has_failure(scenario: Document, settings: Settings) -> bool:
    try:
        return any(
            isinstance(entry, DiagnosticEntry) and entry.finding for entry in replay_scenario(scenario, settings)
        )
    except InputError:  # it names a rule, fact or tool that is gone
        return True


def has_findings(policy: Policy, *, solver: bool) -> bool:
    outcome = check_policy(policy, TimeBudget(SECONDS_TO_CHECK), Settings(), solver=solver)
    return bool(outcome.findings) or any(proof.status == "refuted" for proof in outcome.proofs)


def find_detecting_stage(name: str, text: str, *, solver: bool = True) -> str | None:
    try:
        settings = MutantSettings(name, text)
    except PolicyError:
        return "loader"
    if has_findings(settings.mutated, solver=False):
        return "check"
    scenarios = load_scenarios(name)
    for position, scenario in enumerate(scenarios):
        if has_failure(scenario, settings):
            scenarios.insert(0, scenarios.pop(position))  # the next mutant is its neighbour, so try this one first
            return "scenarios"
    return "solver" if solver and has_findings(settings.mutated, solver=True) else None


def run_trials(name: str, seed: int = 0, sample: int | None = None) -> list[Trial]:
    mutator = Mutator(read_text(shipped.get_path(shipped.PREFIX + name)), seed)
    original_text = mutator.dump_policy()
    mutants = list(mutator.generate_mutants())
    chosen = Random(seed).sample(mutants, min(sample, len(mutants))) if sample else mutants
    trials = [Trial(name, mutant, find_detecting_stage(name, mutant.text)) for mutant in chosen]
    # A stage that rejects the original would detect every mutant. The solver is slow, so it runs only if it counted.
    if stage := find_detecting_stage(name, original_text, solver=any(trial.caught_by == "solver" for trial in trials)):
        raise SystemExit(f"{name} is rejected by the {stage} with no fault planted")
    return trials
