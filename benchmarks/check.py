"""How long `gatekeeper check --no-solver` takes on policies of 1,000 rules, beside loading them.

python -m benchmarks.check [--rules N] [--runs N]
"""

import argparse
import io
import json
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

import yaml

from gatekeeper.cli import main as gatekeeper
from gatekeeper.policy.loader import load_policy

PARAMS = {"id": "string", "amount": "number", "items": "array"}


def build_many_tools(size):
    """Each tool that writes has a rule on its arguments and on a record that a look-up learns."""
    reads = {
        f"get{n}": {"params": {"id": "string"}, "read_only": True, "effects": [{"learn": f"thing{n}[args.id]"}]}
        for n in range(size // 10)
    }
    return {
        "records": {f"thing{n}[id]": None for n in range(size // 10)},
        "tools": reads | {f"put{n}": {"params": PARAMS} for n in range(size)},
        "rules": {
            f"r{n}": {"tools": f"put{n}", "require": f"0 < args.amount <= thing{n // 10}[args.id].total"}
            for n in range(size)
        },
    }


def build_one_tool(size):
    require = "args.id != 'x{0}' and len(args.items) > 0 and all(item != {0} for item in args.items)"
    return {
        "tools": {"put": {"params": PARAMS}},
        "rules": {f"r{n}": {"tools": "put", "require": require.format(n)} for n in range(size)},
    }


def build_rules_on_every_tool(size):
    return {
        "facts": {"ready": None},
        "tools": {"start": {"read_only": True, "effects": [{"set": "ready"}]}}
        | {f"put{n}": {"params": PARAMS} for n in range(size)},
        "rules": {f"r{n}": {"tools": "put*", "require": f"ready and args.amount != {n}"} for n in range(size)},
    }


def build_rules_naming_tools(size):
    rules = {f"r{n}": {"tools": "*", "when": f"tool == 'put{n}'", "require": f"args.amount < {n}"} for n in range(size)}
    return {"tools": {f"put{n}": {"params": PARAMS} for n in range(size)}, "rules": rules}


def build_chain(size, first="said(args.id)"):
    """Each tool needs what the one before it sets, and runs once."""
    needs = [first, *(f"done{n}(args.id)" for n in range(size))]
    return {
        "facts": {f"done{n}(id)": None for n in range(size)},
        "tools": {f"step{n}": {"params": PARAMS, "effects": [{"set": f"done{n}(args.id)"}]} for n in range(size)},
        "rules": {
            f"r{n}": {"tools": f"step{n}", "require": f"{needs[n]} and not done{n}(args.id)"} for n in range(size)
        },
    }


def build_chain_with_ten_invariants(size):
    """Each spans ten links."""
    spans = range(0, size - 10, max(1, size // 10))
    return build_chain(size) | {"never": {f"skipped{n}(x)": f"done{n + 10}(x) and not done{n}(x)" for n in spans}}


def build_chain_with_long_invariant(size):
    return build_chain(size) | {"never": {"skipped(x)": f"done{size - 1}(x) and not done0(x)"}}


def build_cycle(size):
    return build_chain(size, first=f"done{size - 1}(args.id)")


def build_many_findings(size):
    defects = ("unset{0}(args.id)", "args.id > {0}", "all(item != {0} for item in args.items)", "not known(order)")
    return {
        "facts": {f"unset{n}(id)": None for n in range(0, size, len(defects))},
        "records": {"order": None},
        "tools": {f"put{n}": {"params": PARAMS, "cost": -1} for n in range(size)},
        "rules": {f"r{n}": {"tools": f"put{n}", "require": defects[n % len(defects)].format(n)} for n in range(size)},
    }


SHAPES = (
    *(
        build_many_tools,
        build_one_tool,
        build_rules_on_every_tool,
        build_rules_naming_tools,
        build_chain,
        build_cycle,
        build_many_findings,
    ),
    *(build_chain_with_ten_invariants, build_chain_with_long_invariant),
)


def dump_yaml(policy):
    """Through JSON, so that it has no aliases, as a person's would not."""
    return yaml.safe_dump(json.loads(json.dumps(policy)), sort_keys=False)


def measure_cpu_seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def run_check(file, printed):
    with redirect_stdout(io.StringIO()) as out:
        gatekeeper(["check", str(file), "--no-solver", "--format", "json"])
    printed.update(json.loads(out.getvalue()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print(f"{'shape':26}{'findings':>9}{'load ms':>9}{'check ms':>9}{'ratio':>7}  proofs")
    with tempfile.TemporaryDirectory() as directory:
        for shape in SHAPES:
            file, printed = Path(directory, "policy.yaml"), {}
            file.write_text(dump_yaml(shape(options.rules)))
            run_check(file, printed)  # imports are not part of either figure
            pairs = [
                (measure_cpu_seconds(load_policy, file), measure_cpu_seconds(run_check, file, printed))
                for _ in range(options.runs)
            ]
            load, whole = map(median, zip(*pairs, strict=True))
            figures = f"{len(printed['findings']):9,}{load * 1000:9,.0f}{whole * 1000:9,.0f}{whole / load:7.1f}"
            proofs = ", ".join(sorted({proof["status"] for proof in printed["proofs"]}))
            print(f"{shape.__name__.removeprefix('build_').replace('_', ' '):26}{figures}  {proofs}", flush=True)


if __name__ == "__main__":
    main()
