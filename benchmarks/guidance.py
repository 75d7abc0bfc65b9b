"""Measure what guidance adds to an allowed call in a session with no pending call.

Usage: python -m benchmarks.guidance
"""

import tempfile
import time
from statistics import median

from gatekeeper import Gate
from gatekeeper.execution.drivers import run_sync
from gatekeeper.integrations.guidance import Guide
from gatekeeper.integrations.hooks.events import HookEvent
from gatekeeper.integrations.hooks.handler import HookHandler
from gatekeeper.integrations.hooks.hosts import CLAUDE_CODE
from gatekeeper.integrations.loop import ChatTools

POLICY = "tools: {pay: {params: {amount: number}}}\nrules: {small: {tools: pay, require: args.amount < 100}}"
ROUND_COUNT, CALLS_PER_ROUND = 41, 100


def build_loop_call(gate, guidance):
    tools = ChatTools(gate, {"pay": lambda amount: "paid"}, session=gate.session(), guidance=guidance)
    reply = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "pay", "arguments": {"amount": 5}}}]}
    return lambda index: tools.run(reply)


def build_hook_call(gate, guidance):
    handler = HookHandler(gate, {"workspace": "/"}, guide=Guide(gate, guidance))
    fields = {"session_id": guidance, "cwd": "/", "tool_name": "pay", "tool_input": {"amount": 5}, "tool_response": ""}

    def send_events(index):
        for name in ("PreToolUse", "PostToolUse"):
            event = HookEvent(CLAUDE_CODE, {**fields, "hook_event_name": name, "tool_use_id": str(index)})
            run_sync(handler.handle_event(event, gate.session(guidance)))

    return send_events


def measure_round(call, round_index):
    """Return the CPU microseconds per call."""
    start = time.process_time()
    for index in range(CALLS_PER_ROUND):
        call(round_index * CALLS_PER_ROUND + index)
    return (time.process_time() - start) / CALLS_PER_ROUND * 1e6


def main():
    print("| interface | store | off, µs | next-step, µs | ratio |\n|---|---|--:|--:|--:|")
    for interface, build_call in [("tool loop", build_loop_call), ("hook handler", build_hook_call)]:
        with tempfile.TemporaryDirectory() as directory:
            for store in ("memory://", f"sqlite:///{directory}/gate.db"):
                with Gate.from_text(POLICY, store=store) as gate:
                    calls = [build_call(gate, guidance) for guidance in ("off", "next-step")]
                    rounds = [[measure_round(call, index) for call in calls] for index in range(ROUND_COUNT)]
                off, on = map(median, zip(*rounds, strict=True))
                ratio = median(second / first for first, second in rounds)
                print(f"| {interface} | {store.partition(':')[0]} | {off:.0f} | {on:.0f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
