"""The policy and tools of the framework examples. In each, a scripted model requests a large refund with no look-up."""

POLICY = """
records:
  order[order_id]: the order's details
tools:
  get_order:
    params: {order_id: string}
    read_only: true
    auto: true
    parse: json
    effects: [{learn: "order[args.order_id]"}]
  refund:
    params: {order_id: string, amount: number}
rules:
  within-total:
    tools: [refund]
    require: 0 < args.amount <= order[args.order_id].total
  large-refund:
    tools: [refund]
    require: args.amount <= 200
    otherwise: ask
    message: Refunds over 200 need a supervisor.
"""
REQUEST = "Please refund A1."
REFUND = {"order_id": "A1", "amount": 400}


def get_order(order_id: str) -> str:
    """Read an order."""
    print(f"looked up {order_id}")
    return '{"total": 450}'


def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    print(f"refunded {amount:g} for {order_id}")
    return "refunded"
