"""Verify `never` proofs against an exhaustive search through the gate."""

import time
from contextlib import redirect_stdout
from io import StringIO

from gatekeeper.analysis.invariants import prove_invariants
from gatekeeper.analysis.time_budget import TimeBudget
from gatekeeper.cli import main as gatekeeper
from gatekeeper.policy.loader import load_policy
from gatekeeper.replay.scenarios.writing import serialize_scenario
from tests.support.small_policies import Explorer, generate_policy


def verify_proof(seed, max_open_calls, directory, tally):
    """Returns what `check` says of the policy, and whether the engine bears it out."""
    text, file = generate_policy(seed), directory / "policy.yaml"
    file.write_text(text)
    started = time.process_time()
    (proof,) = prove_invariants(load_policy(file), TimeBudget(60))
    tally["seconds to prove"] += time.process_time() - started
    if proof.scenario:
        scenario = directory / "scenario.yaml"
        scenario.write_text(serialize_scenario({"policy": file.name, **proof.scenario}))
        with redirect_stdout(StringIO()):
            return "refuted, replays" if gatekeeper(["replay", str(scenario)]) == 0 else "WRONG: does not replay"
    explorer = Explorer(text, max_open_calls)
    violated = explorer.finds_violation()
    tally["states searched"] += explorer.states
    if proof.status == "proved":
        return "WRONG: proved, but violated" if violated else "proved, the search agrees"
    return f"undetermined, the search finds {'a' if violated else 'no'} violation"
