"""Race, kill and cut off gates at full size. Any fault ends the run with an AssertionError.

.ci/postgres python -m benchmarks.faults [--small-disk DIRECTORY] {races,kills,outages}
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tests.support.faults import outages, races
from tests.support.faults.kills import kill_workers
from tests.support.faults.shop import open_gate
from tests.support.faults.stores import CONTROL_VARIABLE, create_empty_store, list_store_kinds

ROUNDS, CONTESTED_CALL_COUNT, KILLS = 5, 5, 200


@contextmanager
def create_fresh_store(kind: str, parent: Path | None = None) -> Iterator[tuple[str, Path]]:
    with tempfile.TemporaryDirectory(dir=parent) as directory, create_empty_store(kind, Path(directory)) as url:
        yield url, Path(directory)


def run_races() -> None:
    for kind in list_store_kinds():
        for racers in (races.race_threads, races.race_tasks, *([] if kind == "memory" else [races.race_processes])):
            for _ in range(ROUNDS):
                with create_fresh_store(kind) as (url, _):
                    ran = races.run_race(url, racers, CONTESTED_CALL_COUNT)
                assert ran == races.get_expected_counts(CONTESTED_CALL_COUNT), ran
            print(f"{kind}, {racers.__name__}: exactly {ran.total()} allows in each of {ROUNDS} rounds", flush=True)


def run_kills() -> None:
    for kind in list_store_kinds()[1:]:
        with create_fresh_store(kind) as (url, directory):
            print(f"{kind}: {KILLS} kills, nothing lost of {kill_workers(url, directory, KILLS)}", flush=True)


def run_outages(small_disk: Path | None) -> None:
    cases: dict[tuple[str, str], Callable[[str, Path], AbstractContextManager[None]]] = {
        ("sqlite", "no file may grow"): lambda url, directory: outages.forbid_file_growth(),
        ("sqlite", "locked"): lambda url, directory: outages.lock_file(directory / "gate.db"),
        ("sqlite", "corrupt"): lambda url, directory: outages.overwrite_file(directory / "gate.db", b"junk" * 4096),
    }
    if small_disk:
        cases["sqlite", "full disk"] = lambda url, directory: outages.fill_disk(directory)
    if os.environ.get(CONTROL_VARIABLE):
        cases["postgresql", "locked"] = lambda url, directory: outages.lock_table(url)
        cases["postgresql", "restart"] = lambda url, directory: outages.stop_server()
    for (kind, name), outage in cases.items():
        with create_fresh_store(kind, small_disk) as (url, directory), open_gate(url) as gate:
            print(
                f"{kind}, {name}: recovered after: {outages.verify_recovery(gate, outage(url, directory))}", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("faults", choices=["races", "kills", "outages"])
    parser.add_argument("--small-disk", type=Path, help="a directory on a file system of a few MiB, which gets filled")
    options = parser.parse_args()
    if options.faults == "races":
        run_races()
    elif options.faults == "kills":
        run_kills()
    else:
        run_outages(options.small_disk)


if __name__ == "__main__":
    main()
