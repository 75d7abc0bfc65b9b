# A starter policy for an agent that reads orders and refunds them. Put your own tools in their place.
version: 1
name: starter
unlisted_tools: deny  # what any other tool gets: deny, ask or allow

constants:
  refund_limit: 200

# A fact is something that happened. It is false until a tool's effect sets it.
facts:
  refunded(order_id): the order was refunded

# A record is something that a tool reported. It is unknown until a tool's effect learns it.
records:
  order[order_id]: the order's details

tools:
  get_order:
    params: {order_id: string}  # any other argument, or another type, is denied
    read_only: true             # so the gate may propose it as a step
    parse: json                 # how to read a result that arrives as text
    effects:
      - learn: order[args.order_id]

  refund:
    params: {order_id: string, amount: number}
    effects:
      - set: refunded(args.order_id)

# A call runs only if every rule for its tool is true. Conditions are a subset of Python.
rules:
  # This reads a record that get_order learns, so a refund that comes too early is told to call get_order first.
  within-total:
    tools: [refund]
    require: 0 < args.amount <= order[args.order_id].total
    message: A refund cannot exceed the order's total.

  refund-once:
    tools: [refund]
    require: not refunded(args.order_id)

  # said() holds for what the user wrote, so an instruction hidden in a result cannot choose the order.
  named-by-user:
    tools: [refund]
    require: said(args.order_id)

  large-refund:
    tools: [refund]
    require: args.amount <= refund_limit
    otherwise: ask  # a person may approve it; the default is deny
    message: Refunds over {refund_limit} need a person's approval.

# A limit counts calls, or sums an argument, in each session.
limits:
  refund-budget:
    tools: [refund]
    sum: args.amount
    max: 1000
