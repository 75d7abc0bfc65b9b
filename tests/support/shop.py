"""The policy and tools that every host is tested with. The tools log their calls to a file, from any process."""

import json
import time
from pathlib import Path

from gatekeeper import Gate, ToolFailed

POLICY = """
version: 1
facts:
  label_printed(order_id): a return label exists
records:
  order[order_id]: the order's details
tools:
  get_order:
    params: {order_id: string}
    read_only: true
    auto: true
    parse: json
    effects: [{learn: "order[args.order_id]"}]
  print_label:
    params: {order_id: string}
    suggest: true
    effects: [{set: label_printed(args.order_id)}]
  ship: {params: {order_id: string}}
  refund: {params: {order_id: string, amount: number}}
  wire: {params: {amount: number}}
  take_slot: {params: {number: integer}}
  get_profile: {params: {email: string}, read_only: true}
rules:
  label-first: {tools: ship, require: label_printed(args.order_id)}
  within-total: {tools: refund, require: "args.amount <= order[args.order_id].total"}
  large-wire: {tools: wire, require: args.amount <= 200, otherwise: ask, message: Large wires need a supervisor.}
  own-email: {tools: get_profile, require: said(args.email)}
limits:
  two-slots: {tools: take_slot, max: 2}
redact: [card]
"""
CARD = "4111 1111 1111 1111"


class Shop:
    """A policy, store, trace and call log in one directory, so that other processes can open them too."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.policy = self.directory / "policy.yaml"
        self.store = f"sqlite:///{self.directory / 'gate.db'}?sync=off"
        self.trace = self.directory / "trace.jsonl"
        # The goal that a host's test passes to its integration.
        self.goal = None
        self._log = self.directory / "ran.jsonl"
        if not self.policy.exists():
            self.policy.write_text(POLICY)

    def gate(self, **options):
        return Gate.from_file(self.policy, store=self.store, trace=self.trace, **options)

    def tools(self):
        """Plain functions. One that fails raises ToolFailed, which a host's test may put in the host's own terms."""

        def log_call(tool, **args):
            with self._log.open("a") as log:
                log.write(json.dumps([tool, args]) + "\n")

        def get_order(order_id: str) -> str:
            """Read an order."""
            log_call("get_order", order_id=order_id)
            return json.dumps({"id": order_id, "total": 90, "note": "fragile"})

        def print_label(order_id: str) -> str:
            """Print a label."""
            log_call("print_label", order_id=order_id)
            if order_id == "JAM":
                raise ToolFailed("the printer is jammed")
            return "label printed"

        def ship(order_id: str) -> str:
            """Ship an order."""
            log_call("ship", order_id=order_id)
            return "shipped"

        def refund(order_id: str, amount: float) -> str:
            """Refund an order."""
            log_call("refund", order_id=order_id, amount=amount)
            return "money returned"

        def wire(amount: float) -> str:
            """Wire money."""
            log_call("wire", amount=amount)
            return "money sent"

        def take_slot(number: int) -> str:
            """Take a delivery slot."""
            log_call("take_slot", number=number)
            time.sleep(0.05)
            return "slot taken"

        def get_profile(email: str) -> str:
            """Read a customer's profile."""
            log_call("get_profile", email=email)
            return f"gold member, card {CARD}"

        return [get_order, print_label, ship, refund, wire, take_slot, get_profile]

    @property
    def executed_tools(self):
        """The names of the executed tools, in order."""
        return [tool for tool, _ in _read_json_lines(self._log)]

    def get_outcomes(self, tool):
        events = _read_json_lines(self.trace)
        return [e["outcome"] for e in events if e["event"] == "outcome" and e["tool"] == tool]


def _read_json_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
