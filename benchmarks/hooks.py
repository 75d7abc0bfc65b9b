"""A hook call under the coding policy, beside `python -c pass`, early and late in one session."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from gatekeeper.cli.hook import parse_hook_settings
from gatekeeper.integrations.hooks.install import COMMAND
from gatekeeper.integrations.hooks.service import HookService

ARGUMENTS = ["claude-code", "--policy=coding"]
HOOK = [*COMMAND, *ARGUMENTS]
BARE = "`python -c pass`"


def build_events(project, session, number):
    """What Claude Code sends before and after one call."""
    tool, args = [
        ("Read", {"file_path": f"{project}/module{number}.py"}),
        ("Bash", {"command": f"grep -rn name{number} src | head -20"}),
        ("Write", {"file_path": f"{project}/module{number}.py", "content": "pass\n"}),
        ("Bash", {"command": f"python -m pytest -q tests/test_{number}.py && git status"}),
    ][number % 4]
    response = {"stdout": "a line of output\n" * 40}
    return [json.dumps(event).encode() for event in build_call_events(project, session, number, tool, args, response)]


def build_call_events(project, session, number, tool, args, response):
    call = {"session_id": session, "cwd": project, "tool_name": tool, "tool_input": args, "tool_use_id": f"c{number}"}
    after = {"hook_event_name": "PostToolUse", "tool_response": response}
    return [{**call, "hook_event_name": "PreToolUse"}, {**call, **after}]


@contextmanager
def isolate_hook_state(directory, project):
    """Hooks keep their store and their workers' sockets in the directory. Yields the place of those."""
    os.environ.pop("GATEKEEPER_STORE", None)
    os.environ.update(XDG_STATE_HOME=str(directory), CLAUDE_PROJECT_DIR=str(project))
    workers = Path(directory, "gatekeeper/workers")
    try:
        yield workers
    finally:
        shutil.rmtree(workers, ignore_errors=True)  # the worker then leaves
        time.sleep(0.4)


def time_process_ms(command, event=b""):
    start_time = time.perf_counter()
    done = subprocess.run(command, input=event, capture_output=True, check=True)
    assert done.stdout.strip() == (b"{}" if event else b""), done.stdout
    return (time.perf_counter() - start_time) * 1000


def measure_hook_latency(project, calls, samples):
    service = HookService(parse_hook_settings(ARGUMENTS, project))
    for number in range(calls):
        for event in build_events(project, "long", number):
            assert service.process_event(event, time.time() + 60) == (0, "{}")
    service.close()
    before, after = build_events(project, "first", 0)
    times = {BARE: [], "the event that starts the worker": [time_process_ms(HOOK, before)]}
    time_process_ms(HOOK, after)
    for number in range(samples):
        times[BARE].append(time_process_ms([sys.executable, "-c", "pass"]))
        for label, session, first in (("call 1", f"new{number}", 0), (f"call {calls:,}", "long", calls)):
            for side, event in zip(("before", "after"), build_events(project, session, first + number), strict=True):
                times.setdefault(f"{side} {label}", []).append(time_process_ms(HOOK, event))
        if number % 8 == 0:
            event = build_events(project, f"alone{number}", number)[0]
            times.setdefault("with `--no-worker`", []).append(time_process_ms([*HOOK, "--no-worker"], event))
    return {label: statistics.median(result) for label, result in times.items()}


def compare_with_interpreter(calls, samples):
    """The median milliseconds of each kind of process, and its ratio to `python -c pass`."""
    with tempfile.TemporaryDirectory() as directory:
        project = Path(directory, "project")
        project.mkdir()
        with isolate_hook_state(directory, project):
            medians = measure_hook_latency(str(project), calls, samples)
    return {label: (median, median / medians[BARE]) for label, median in medians.items()}
