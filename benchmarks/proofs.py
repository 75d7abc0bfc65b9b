"""Holds `never` proofs against a search through the real engine, and replays each refutation.

python benchmarks/proofs.py [--policies 1000] [--first 0] [--open 1]
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.proofs import verify_proof


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--open", type=int, default=1, help="how many calls may be running or lost while others run")
    options, tally, verdicts = parser.parse_args(), Counter(), Counter()
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(options.first, options.first + options.policies):
            verdict = verify_proof(seed, options.open, Path(directory), tally)
            verdicts[verdict] += 1
            if not verdict.startswith(("proved", "refuted")):
                print(f"seed {seed}: {verdict}", flush=True)
    for name, amount in (*sorted(verdicts.items()), *tally.items()):
        print(f"{amount:12,.0f}  {name}")
    return any(verdict.startswith("WRONG") for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
