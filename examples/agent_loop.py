"""An agent loop behind the gate. It runs offline: the model is a script that follows each remedy.

python examples/agent_loop.py
"""

import json
from pathlib import Path
from typing import Any

from gatekeeper import Blocked, Gate, Step, Supply, ToolFailed

ORDERS = {"A1": {"id": "A1", "customer_id": "c7", "total": 90}}
CUSTOMERS = {"kim@example.com": "c7"}

gate = Gate.from_file(Path(__file__).parent.parent / "policies/shop.yaml", store="memory://")


@gate.tool
def find_customer(email: str) -> str:
    if email not in CUSTOMERS:
        raise ToolFailed("no such customer")
    return CUSTOMERS[email]


@gate.tool
def get_order(order_id: str) -> str:
    print(f"       (the shop looks up {order_id})")
    return json.dumps(ORDERS[order_id])


@gate.tool
def print_label(order_id: str) -> str:
    return f"label for {order_id} printed"


@gate.tool
def refund(order_id: str, amount: float) -> str:
    return f"refunded {amount} for {order_id}"


TOOLS = {tool.__name__: tool for tool in (find_customer, get_order, print_label, refund)}


def choose_call(request: str, remedy: tuple[Step, ...]) -> tuple[str, dict[str, Any]]:
    """Return the first step of `remedy`, or the refund call if it is empty. This replaces a real model."""
    if not remedy:
        return "refund", {"order_id": "A1", "amount": 40}
    email = request.split()[-1]
    return remedy[0].tool, {name: email if value == Supply() else value for name, value in remedy[0].args.items()}


def main() -> None:
    request = "Please refund A1. I am kim@example.com"
    print(f"user:  {request}")
    with gate.session(context={"agent_id": "a1", "role": "agent"}, goal="refunded('A1')") as session:
        session.user_said(request)
        remedy: tuple[Step, ...] = ()
        while session.rank().status == "continue":
            tool, args = choose_call(request, remedy)
            print(f"model: {tool}({json.dumps(args)})")
            try:
                print(f"tool:  {TOOLS[tool](**args)}")
                remedy = ()
            except Blocked as blocked:
                print("gate:  " + str(blocked).replace("\n", "\n       "))
                remedy = blocked.decision.remedy.steps if blocked.decision.remedy else ()
        print(f"status: {session.rank().status}")


if __name__ == "__main__":
    main()
