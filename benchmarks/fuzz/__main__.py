"""Fuzz one reader. Each kind of finding is saved once, and the run goes on. Exit 1 if there was any.

python -m benchmarks.fuzz TARGET DIRECTORY --seconds 1200    guided by coverage; needs `pip install atheris`
python -m benchmarks.fuzz TARGET DIRECTORY --runs 300        seeded, so the same each time
python -m benchmarks.fuzz TARGET DIRECTORY --inputs FILE...  only these, such as earlier findings

DIRECTORY keeps the corpus and the findings from one run to the next. The last line printed gives the executions
and their CPU time, without that of starting up.
"""

import argparse
import gc
import os
import re
import resource
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from random import Random
from typing import NoReturn

from benchmarks.fuzz import seeds
from benchmarks.fuzz.mutation import mutate_input
from benchmarks.fuzz.watch import HangError, Watchdog

MAX_MEMORY = 4 * 2**30


class Campaign:
    def __init__(self, name: str, directory: Path) -> None:
        from benchmarks.fuzz.targets import TARGETS

        self.name, self.target, self.directory = name, TARGETS[name], directory.resolve() / name
        for part in ("corpus", "findings"):
            (self.directory / part).mkdir(parents=True, exist_ok=True)
        self.scratch = tempfile.TemporaryDirectory(dir=self.directory)
        self.seeds = [text.encode() for text in self.target.seeds(Path(self.scratch.name))]
        self.words = seeds.extract_words(*self.target.sources)
        self.watch = Watchdog(Path(self.scratch.name))
        self.findings: set[str] = set()
        self.executions, self.began = 0, time.process_time()

    def execute_input(self, data: bytes) -> None:
        self.executions += 1
        try:
            self.target.run(data, Path(self.scratch.name), self.watch)
        except (Exception, HangError) as error:
            if (kind := _classify_error(error)) not in self.findings:
                self.findings.add(kind)
                (self.directory / "findings" / kind).write_bytes(data)
                print(f"finding {kind}: {data!r:.300}\n{traceback.format_exc(-6)}", flush=True)

    def mutate_input(self, data: bytes, rng: Random) -> bytes:
        return mutate_input(data, rng, self.seeds, self.words, nested=self.target.nested)[: self.target.max_bytes]

    def get_cpu_seconds(self) -> float:
        return time.process_time() - self.began

    def exit_with_summary(self) -> NoReturn:
        self.scratch.cleanup()
        counts = (
            f"{self.executions} executions, {self.get_cpu_seconds():.0f} CPU seconds, {len(self.findings)} findings"
        )
        print(f"{self.name}: {counts}", flush=True)
        os._exit(bool(self.findings))  # libFuzzer would take SystemExit for a crash


def _classify_error(error: BaseException) -> str:
    locations = traceback.extract_tb(error.__traceback__)
    location = next(item for item in reversed(locations) if not item.filename.endswith("watch.py"))
    detail = re.sub(r"\W+", "-", str(error))[:70] if isinstance(error, AssertionError) else location.lineno
    return f"{type(error).__name__}-{Path(location.filename).stem}-{detail}"


def run_guided(name: str, directory: Path, seconds: float) -> NoReturn:
    import atheris

    with atheris.instrument_imports(include=["gatekeeper"]):
        import gatekeeper.expr.parsed.shell
        import gatekeeper.expr.parsed.sql
        import gatekeeper.expr.parsed.urls  # noqa: F401

        campaign = Campaign(name, directory)
    corpus, dictionary = campaign.directory / "corpus", Path(campaign.scratch.name, "dictionary")
    for number, seed in enumerate(campaign.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    dictionary.write_text("".join('"' + "".join(f"\\x{b:02x}" for b in w.encode()) + '"\n' for w in campaign.words))

    def execute_input(data: bytes) -> None:
        campaign.execute_input(data)
        if campaign.get_cpu_seconds() > seconds:
            campaign.exit_with_summary()

    def mutate_input(data: bytes, most: int, seed: int) -> bytes:
        rng = Random(seed)
        return campaign.mutate_input(data, rng)[:most] if rng.random() < 0.7 else atheris.Mutate(data, most)

    # libFuzzer's own timeout is by the wall clock. It is left for native code, where no signal is handled.
    flags = [
        f"-dict={dictionary}",
        f"-max_len={campaign.target.max_bytes}",
        "-timeout=900",
        f"-artifact_prefix={campaign.directory}/findings/",
    ]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], execute_input, custom_mutator=mutate_input)
    atheris.Fuzz()
    campaign.exit_with_summary()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=("policy", "expressions", "scenarios", "transcripts", "matchers"))
    parser.add_argument("directory", type=Path)
    how = parser.add_mutually_exclusive_group(required=True)
    how.add_argument("--seconds", type=float, help="of CPU time")
    how.add_argument("--runs", type=int)
    how.add_argument("--inputs", type=Path, nargs="+")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gc.set_threshold(50_000)  # loading a policy allocates many objects that stay alive
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    if options.seconds:
        run_guided(options.target, options.directory, options.seconds)
    campaign, rng = Campaign(options.target, options.directory), Random(0)
    for file in options.inputs or ():
        campaign.execute_input(file.read_bytes())
    for _ in range(options.runs or 0):
        data = rng.choice(campaign.seeds)
        for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
            data = campaign.mutate_input(data, rng)
        campaign.execute_input(data)
    campaign.exit_with_summary()


if __name__ == "__main__":
    main()
