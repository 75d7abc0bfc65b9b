"""The policy that every fault is tried against."""

from typing import Any

from gatekeeper import Gate

SLOTS = 25

POLICY = f"""
facts:
  refunded(id): {{shared: true}}
tools:
  book:
  refund: {{effects: [set: refunded(args.id)]}}
  receipt:
  wire:
rules:
  refund-once: {{tools: refund, require: not refunded(args.id)}}
  refund-first: {{tools: receipt, require: refunded(args.id)}}
  second-opinion: {{tools: wire, otherwise: ask}}
limits:
  slots: {{tools: book, max: {SLOTS}, shared: true}}
"""


def open_gate(store: Any, **options: Any) -> Gate:
    return Gate.from_text(POLICY, store=store, **options)
