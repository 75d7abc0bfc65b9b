"""Do `check` and the scenarios notice a fault that is planted in a shipped policy?

    python -m benchmarks.mutations [POLICY...] [--sample N] [--seed N] [--missed]

Each mutant meets the loader, `check` without its solver, the policy's scenarios and last the solver. It is
credited to the first that objects. One that none objects to is missed, even if it means the same as the original.
"""

import argparse
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain

from gatekeeper.policy import shipped
from tests.support.mutation_trials import Trial, run_trials

STAGES = ("loader", "check", "scenarios", "solver")


def format_row(label: str, group: Iterable[Trial]) -> str:
    counts = Counter(trial.caught_by for trial in group)
    cells = [label, *(f"{n:,}" for n in (counts.total(), *(counts[stage] for stage in STAGES), counts[None]))]
    return f"| {' | '.join(cells)} | {1 - counts[None] / (counts.total() or 1):.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("policies", nargs="*", metavar="POLICY", help="shipped policies; all by default")
    parser.add_argument("--sample", type=int, metavar="N", help="try only this many mutants of each policy")
    parser.add_argument("--seed", type=int, default=0, help="chooses the misspellings, wrong keys and sample")
    parser.add_argument("--missed", action="store_true", help="list the mutants that nothing caught")
    options = parser.parse_args()
    names = options.policies or shipped.list_names()
    if unknown := set(names) - set(shipped.list_names()):
        parser.error(f"no shipped policy is called {min(unknown)}; choose from {', '.join(shipped.list_names())}")

    with ProcessPoolExecutor() as pool:
        done = list(chain.from_iterable(pool.map(partial(run_trials, seed=options.seed, sample=options.sample), names)))
    print(f"| | mutants | {' | '.join(STAGES)} | missed | caught |\n{'|---' * (len(STAGES) + 4)}|")
    for kind in sorted({trial.mutant.kind for trial in done}):
        print(format_row(kind, (trial for trial in done if trial.mutant.kind == kind)))
    for name in names:
        print(format_row(f"`{name}`", (trial for trial in done if trial.policy == name)))
    print(format_row("**all**", done))
    print(format_row("all that load", (trial for trial in done if trial.caught_by != "loader")))
    for trial in done:
        if options.missed and not trial.caught_by:
            print(f"{trial.policy} {trial.mutant.site}: {trial.mutant.kind}: {trial.mutant.change}")


if __name__ == "__main__":
    main()
