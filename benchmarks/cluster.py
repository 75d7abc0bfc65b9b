"""Compares replay on a two-worker Dask cluster with the local pool of two processes.

    python -m benchmarks.cluster POLICY TRANSCRIPT... [--copies N] [--rounds N]

Both read copies of the transcripts from a local S3-compatible server. After an untimed run on one copy, they alternate,
and their fastest runs are compared. It exits with 1 if an output differs.
"""

import argparse
import logging
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import distributed
import psutil
import s3fs
from moto.server import ThreadedMotoServer

TIMEOUT_SECONDS = 600


class Measurement(NamedTuple):
    """The times of one replay command, in seconds, and its output."""

    wall: float
    # The command, with the processes of its pool.
    command_cpu: float
    worker_cpu: float
    # The scheduler and the S3 server, which run in this process.
    server_cpu: float
    output: bytes


def read_clocks() -> list[float]:
    """Return the current value of each time in a Measurement."""
    command_cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    worker_cpu = sum(sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True))
    return [time.monotonic(), command_cpu, worker_cpu, time.process_time()]


def measure_replay(url: str, policy: str, option: str) -> Measurement:
    """Replay `url` under `policy` with the command-line `option`."""
    options = [f"--policy={policy}", "--format=jsonl", "--now=2024-05-15T15:00:00", option]
    command, start = [sys.executable, "-m", "gatekeeper", "replay", url, *options], read_clocks()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT_SECONDS).stdout
    wall, command_cpu, worker_cpu, server_cpu = (b - a for a, b in zip(start, read_clocks(), strict=True))
    return Measurement(wall, command_cpu, worker_cpu, server_cpu, output)


def start_bucket(transcripts: list[Path], copy_count: int) -> ThreadedMotoServer:
    """Start an S3 server on loopback whose bucket `logs` holds `copy_count` copies of `transcripts`."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="benchmark",
        AWS_SECRET_ACCESS_KEY="benchmark",
        AWS_EC2_METADATA_DISABLED="true",
    )
    files = s3fs.S3FileSystem()
    files.mkdir("logs")
    files.pipe({f"logs/{index}/{path.name}": path.read_bytes() for index in range(copy_count) for path in transcripts})
    return server


def main() -> int:
    """Print each run's times and the cluster's relative throughput, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy")
    parser.add_argument("transcripts", nargs="+", type=Path)
    parser.add_argument("--copies", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    server = start_bucket(options.transcripts, options.copies)
    runs: dict[str, list[Measurement]] = {"pool": [], "cluster": []}
    with distributed.LocalCluster(
        2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        option_by_name = {"pool": "--jobs=2", "cluster": f"--scheduler={cluster.scheduler_address}"}
        measure_replay("s3://logs/0", options.policy, option_by_name["cluster"])  # the workers import their modules
        for name in [*runs] * options.rounds:
            runs[name].append(run := measure_replay("s3://logs", options.policy, option_by_name[name]))
            times = ", ".join(f"{field} {value:.1f} s" for field, value in zip(run._fields, run[:-1], strict=False))
            print(f"{name}: {len(run.output.splitlines()):,} calls, {times}", flush=True)
    server.stop()
    is_identical = len({run.output for group in runs.values() for run in group}) == 1
    ratio = min(runs["pool"]).wall / min(runs["cluster"]).wall
    print(f"identical output: {is_identical}; the cluster has {ratio:.0%} of the pool's throughput")
    return 0 if is_identical else 1


if __name__ == "__main__":
    sys.exit(main())
