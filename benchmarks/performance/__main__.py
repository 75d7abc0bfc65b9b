"""The tables of benchmarks/RESULTS.md. It needs Linux and the `all` extra, and takes about eight minutes.

    .ci/postgres python -m benchmarks.performance DATA [--write] [--part PART] [--rows TEXT]

DATA holds a directory of recorded runs for each suite, as gzipped JSON Lines.
"""

import argparse
import compileall
import os
import platform
import re
import sqlite3
from pathlib import Path

from benchmarks.performance.baselines import generate_baseline_tables
from benchmarks.performance.calls import generate_interface_tables
from benchmarks.performance.commands import generate_command_tables
from benchmarks.performance.features import generate_feature_tables
from benchmarks.performance.sessions import generate_session_tables

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "benchmarks" / "RESULTS.md"


def describe_machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured with CPython {platform.python_version()} and SQLite {sqlite3.sqlite_version} on {os.cpu_count()} "
        f"cores ({processor[1] if processor else platform.machine()}).\nThe load average over the five minutes to "
        f"the end of the run was {os.getloadavg()[1]:.1f}, of which the run itself makes about 1."
    )


def print_table(name: str, text: str, write: bool) -> None:
    marked = f"<!-- {name} -->\n{text}\n<!-- end -->"
    print(marked, end="\n\n", flush=True)
    if write:
        PAGE.write_text(re.sub(f"(?s)<!-- {name} -->.*?<!-- end -->", marked, PAGE.read_text()))


def main() -> None:
    parts = {
        "interfaces": lambda rows: generate_interface_tables(options.data, rows),
        "features": generate_feature_tables,
        "sessions": generate_session_tables,
        "commands": generate_command_tables,
        "baselines": lambda rows: generate_baseline_tables(options.data),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", action="append", choices=parts)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--write", action="store_true", help="also replace the page's tables")
    choice.add_argument("--rows", default="", metavar="TEXT", help="only the rows whose name holds this")
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "gatekeeper", quiet=1)  # as an install does
    for part in options.part or parts:
        for name, table in parts[part](options.rows):
            print_table(name, table, options.write)
    print_table("machine", describe_machine(), options.write)


if __name__ == "__main__":
    main()
