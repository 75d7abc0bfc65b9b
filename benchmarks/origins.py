"""What `origin`, `seen` and recording a result cost after 50 and after 5,000 results of 10 KB.

python -m benchmarks.origins [--store URL] [--results N]
"""

import argparse
import random
import statistics
import string
import tempfile
import time
from contextlib import closing
from pathlib import Path
from uuid import uuid4

from benchmarks.measuring import format_figure, format_table
from gatekeeper import Gate, Session

POLICY = """
tools:
  read: {read_only: true, labels: {untrusted: [body]}}
  origin: {}
  seen: {}
rules:
  origin: {tools: [origin], require: "any(source.trusted for source in origin(args.value))"}
  seen: {tools: [seen], require: seen(args.value)}
"""
VALUES = {
    "an absent address": "nobody@example.org",
    "an address in the first result": "user0@example.com",
    "a word in every result": "regards",
    "an absent phrase of words in every result": "regards hello",
    "an absent number": 987654.25,
}
SHORT_SESSION_RESULTS = 50


def measure_milliseconds(sessions: list[Session], tool: str, value: object) -> list[float]:
    """Return the shortest time of a preview of `tool` on `value` in each of `sessions`, which are timed in turn."""
    samples: list[list[float]] = [[] for _ in sessions]
    for _ in range(101):
        for session, durations in zip(sessions, samples, strict=True):
            start = time.perf_counter()
            session.preview(tool, {"value": value})
            durations.append(time.perf_counter() - start)
    return [1000 * min(durations) for durations in samples]


def create_session(gate: Gate, result_count: int) -> tuple[Session, list[float]]:
    """Return a session with `result_count` results of 10 KB from 200 random words, and each call's CPU milliseconds."""
    generator, session = random.Random(0), gate.session(uuid4().hex)
    words = ["".join(generator.choices(string.ascii_lowercase, k=9)) for _ in range(200)]
    durations = []
    for index in range(result_count):
        body = f"hello {' '.join(generator.choices(words, k=1000))} regards"
        start = time.process_time()
        session.record(session.check("read", {"index": index}), {"sender": f"user{index}@example.com", "body": body})
        durations.append(1000 * (time.process_time() - start))
    return session, durations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store")
    parser.add_argument("--results", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        (policy := Path(directory) / "policy.yaml").write_text(POLICY)
        with closing(Gate(policy, store=options.store)) as gate:
            short_session, short_durations = create_session(gate, SHORT_SESSION_RESULTS)
            long_session, long_durations = create_session(gate, options.results)
            sessions = [short_session, long_session]
            short, long = (statistics.mean(each[len(each) // 2 :]) for each in (short_durations, long_durations))
            rows = [["mean CPU to check and record a call", *map(format_figure, (short, long, long / short))]]
            for tool in ("origin", "seen"):
                for name, value in VALUES.items():
                    short, long = measure_milliseconds(sessions, tool, value)
                    rows.append([f"`{tool}` of {name}", *map(format_figure, (short, long, long / short))])
    print(
        format_table(["operation", f"ms after {SHORT_SESSION_RESULTS}", f"ms after {options.results:,}", "ratio"], rows)
    )


if __name__ == "__main__":
    main()
