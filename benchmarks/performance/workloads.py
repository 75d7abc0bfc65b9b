"""The calls of one session, all of which their policy allows."""

import json
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import serve
from gatekeeper import Gate
from gatekeeper.replay.transcripts import UserMessage, read_runs

WARM_UP, CALLS = 3, 200
WORKSPACE = "/testbed"
CONTEXT = {"workspace": WORKSPACE}

ORDERS = """
tools:
  order: {params: {customer: object, items: array}}
rules:
  country: {tools: order, require: "args.customer.address.country in ['DE', 'FR']"}
  items: {tools: order, require: all(0 < item.quantity <= 9 and item.price.amount < 500 for item in args.items)}
"""
SEARCHES = """
records: {hits: the latest search's hits}
tools:
  search: {params: {query: string}, read_only: true, parse: json, effects: [{learn: hits, value: result.hits}]}
  buy: {params: {sku: string}}
rules:
  found: {tools: buy, require: any(hit.sku == args.sku for hit in hits)}
"""


class Call(NamedTuple):
    tool: str
    args: dict[str, Any]
    result: str
    # What the user wrote since the last call.
    words: str = ""


class Workload(NamedTuple):
    # The text of a policy.
    policy: str
    calls: Callable[[], Iterable[Call]]
    # Each tool's parameters, for the hosts that want a function.
    tools: dict[str, list[str]]


def generate_payments() -> Iterator[Call]:
    return (Call("pay", {"id": number, "amount": 5}, "paid") for number in count())


def _generate_item(rng: random.Random) -> dict[str, Any]:
    """About 200 bytes of JSON."""
    words = ("red", "oak", "table", "lamp", "small", "with", "drawer", "steel", "für", "garden")
    return {
        "sku": f"S{rng.randrange(10**6)}",
        "about": " ".join(rng.choices(words, k=10)),
        "quantity": rng.randint(1, 9),
        "price": {"amount": rng.randrange(100, 40_000) / 100, "currency": "EUR"},
        "options": [{"name": "size", "value": rng.choice("SML")}],
    }


def generate_orders(size: int) -> Iterator[Call]:
    rng = random.Random(1)
    items = [_generate_item(rng) for _ in range(size)]
    for number in count():
        customer = {"id": number, "address": {"country": "DE", "lines": ["Weg 1", "Bonn"]}}
        yield Call("order", {"customer": customer, "items": items}, "ordered")


def generate_searches(size: int) -> Iterator[Call]:
    rng = random.Random(1)
    hits = json.dumps([_generate_item(rng) for _ in range(size)])
    return (Call("search", {"query": f"q{number}"}, f'{{"page": {number}, "hits": {hits}}}') for number in count())


def load_recorded_workload(policy: str, files: Iterable[Path], includes_user_messages: bool = True) -> Workload:
    """Recorded runs, joined into one session, without the calls that the policy then blocks."""
    with Gate(policy) as gate:
        calls = list(islice(_filter_allowed_calls(gate, files, includes_user_messages), WARM_UP + CALLS))
    tools: dict[str, list[str]] = {}
    for call in calls:
        tools[call.tool] = sorted({*tools.get(call.tool, ()), *call.args})
    return Workload(next(iter(gate.policy.sources.values())), partial(iter, calls), tools)


def _filter_allowed_calls(gate: Gate, files: Iterable[Path], includes_user_messages: bool) -> Iterator[Call]:
    session, words = gate.session(context=CONTEXT), ""
    for step in (step for file in files for run in read_runs(str(file)) for step in run.steps):
        if isinstance(step, UserMessage):
            words += f"{step.text}\n" * includes_user_messages
            continue
        if words:
            session.user_said(words)
        decision = session.check(step.tool, step.args)
        if decision.allowed:
            session.record(decision, result := str(step.result or ""))
            yield Call(step.tool, decision.args, result, words)
            words = ""


def build_workloads(data: Path, includes_user_messages: bool = True) -> dict[str, Workload]:
    order = {"order": ["customer", "items"]}
    return {
        "small": Workload(serve.POLICY, generate_payments, {"pay": ["id", "amount"]}),
        "10 KB arguments": Workload(ORDERS, partial(generate_orders, 50), order),
        "100 KB arguments": Workload(ORDERS, partial(generate_orders, 500), order),
        "100 KB result": build_search_workload(SEARCHES, 500),
        "1 MB result": build_search_workload(SEARCHES, 5000),
        "airline": load_recorded_workload("airline", sorted(data.glob("airline/*.gz")), includes_user_messages),
        "coding": load_recorded_workload("coding", sorted(data.glob("coding/*.gz")), includes_user_messages=False),
    }


def build_search_workload(policy: str, size: int) -> Workload:
    return Workload(policy, partial(generate_searches, size), {"search": ["query"]})
