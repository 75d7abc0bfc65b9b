"""The CPU time of one decision under the coding policy, beside cc-safety-net's `checkCommand` on the same commands.

Usage: python -m benchmarks.shell_peer RUNS.jsonl.gz DIRECTORY, after `npm install --prefix DIRECTORY cc-safety-net`.
Both run in a warm process with an empty git repository as the workspace, and take turns on batches of commands. No
command is executed.
"""

import argparse
import gzip
import json
import statistics
import subprocess
import tempfile
import time

from gatekeeper import Gate

BATCH_SIZE = 50
PEER_SCRIPT = """
import { checkCommand } from 'cc-safety-net/api';
import { createInterface } from 'node:readline';
for await (const line of createInterface({ input: process.stdin })) {
  const { commands, cwd } = JSON.parse(line);
  console.log(JSON.stringify(commands.map((command) => {
    const start = process.cpuUsage();
    checkCommand({ command, cwd });
    const { user, system } = process.cpuUsage(start);
    return (user + system) / 1e6;
  })));
}
"""


def read_commands(path):
    with gzip.open(path) as lines:
        calls = [
            call for line in lines for message in json.loads(line)["messages"] for call in message.get("tool_calls", ())
        ]
    return [json.loads(call["function"]["arguments"])["command"] for call in calls]


def time_preview(session, command):
    start = time.process_time()
    session.preview("Bash", {"command": command})
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs")
    parser.add_argument("peer_directory")
    parser.add_argument("--stride", type=int, default=1, help="time every Nth command")
    options = parser.parse_args()
    commands = read_commands(options.runs)[:: options.stride]
    own_times, peer_times = [], []
    with (
        tempfile.TemporaryDirectory() as workspace,
        subprocess.Popen(
            ["node", "--input-type=module", "-e", PEER_SCRIPT],
            cwd=options.peer_directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as peer,
    ):
        subprocess.run(["git", "init", "-q", workspace], check=True)
        session = Gate("coding").session(context={"workspace": workspace})
        for start in range(0, len(commands), BATCH_SIZE):
            batch = commands[start : start + BATCH_SIZE]
            own_times += [time_preview(session, command) for command in batch]
            print(json.dumps({"commands": batch, "cwd": workspace}), file=peer.stdin, flush=True)
            peer_times += json.loads(peer.stdout.readline())
    own_median, peer_median = statistics.median(own_times), statistics.median(peer_times)
    print(
        f"{len(commands):,} commands, median: gatekeeper {own_median * 1000:.2f} ms, "
        f"cc-safety-net {peer_median * 1000:.2f} ms, ratio {own_median / peer_median:.2f}"
    )


if __name__ == "__main__":
    main()
