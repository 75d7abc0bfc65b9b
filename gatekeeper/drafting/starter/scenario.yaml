name: a refund, from blocked to done
policy: policy.yaml
steps:
  - user: Please refund order A1.

  - note: The order is not known yet, so the gate says which call comes first.
    call: refund
    args: {order_id: A1, amount: 250}
    expect: {verdict: deny, remedy: steps, steps: [get_order]}

  - call: get_order
    args: {order_id: A1}
    result: {total: 300}
    expect: allow

  - note: Now it can give the bound.
    call: refund
    args: {order_id: A1, amount: 400}
    expect: {verdict: deny, remedy: arguments, rule: within-total}

  - call: refund
    args: {order_id: A1, amount: 250}
    expect: {verdict: ask, rules: [large-refund]}
  - approve: {by: kim}
  - call: refund
    args: {order_id: A1, amount: 250}
    expect: allow

  - note: When nothing will help, the gate says so.
    call: refund
    args: {order_id: A1, amount: 50}
    expect: {verdict: deny, remedy: none, rules: [refund-once]}
