"""Percentiles, the time and memory of processes, and tables in Markdown. Linux only."""

import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a bare interpreter starts the command and reports on it.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=report)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    seconds: float
    # Workers included.
    cpu_seconds: float
    # Of the largest process.
    mebibytes: float


def run_gatekeeper(*arguments: object, directory: str | Path | None = None) -> Usage:
    """One whole command. A finding is no failure."""
    with tempfile.NamedTemporaryFile("r") as report:
        command = [sys.executable, "-S", "-c", _LAUNCHER, report.name, sys.executable, "-m", "gatekeeper"]
        done = subprocess.run(
            [*command, *map(str, arguments)],
            cwd=directory,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode not in (0, 1) or "Traceback" in done.stderr:
            sys.exit(f"gatekeeper {arguments[0]} failed: {done.stderr}")
        return Usage(*map(float, report.read().split()))


def get_cpu_seconds() -> float:
    """The seconds used by this process and by its children that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def get_peak_mebibytes(pid: int | None = None) -> float:
    """The most memory that a running process has had resident."""
    status = Path(f"/proc/{pid or os.getpid()}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def compute_percentile(samples: Iterable[float], percent: int) -> float:
    """By nearest rank, so it is always one of the samples."""
    ordered = sorted(samples)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def format_figure(value: float) -> str:
    """To two significant digits at least."""
    return f"{value:,.{max(0, 1 - math.floor(math.log10(value)))}f}"


def format_p50_p99(seconds: Sequence[float]) -> str:
    """In milliseconds."""
    return " / ".join(format_figure(1000 * compute_percentile(seconds, percent)) for percent in (50, 99))


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([head, "|---" * len(header) + "|", *body])
