# An online shop's support desk, after the written policies of tau-bench and tau2-bench (Sierra, MIT).
# docs/policies.md says what is left out and how this scores on recorded runs.
version: 1
name: retail

constants:
  cancel_reasons: [no longer needed, ordered by mistake]

records:
  customer_id: the one customer whom this conversation serves
  profile[user_id]: a customer's payment methods and orders
  balance[user_id, card_id]: what is left on a gift card
  order[order_id]: an order's status, items and payments
  product[product_id]: a product's variants, with their prices and availability

define:
  customer: profile[customer_id]
  this_order: order[args.order_id]

  ordered: '{item.item_id: item for item in this_order.items}'
  copies(id, ids): len([other for other in ids if other == id])
  items_in_order: >-
    all(copies(id, args.item_ids) <= copies(id, [item.item_id for item in this_order.items])
        for id in args.item_ids)

  paired: len(args.item_ids) == len(args.new_item_ids)
  swaps: zip(args.item_ids, args.new_item_ids)
  variants(id): product[ordered[id].product_id].variants
  in_stock: all(new in variants(old).keys() and variants(old)[new].available for old, new in swaps)
  price_difference: sum(variants(old)[new].price - ordered[old].price for old, new in swaps)

  method: args.payment_method_id
  first_payment: this_order.payment_history[0]
  by_gift_card: method.startswith('gift_card')
  card_balance: balance[customer_id, method]

defaults:
  failed_if: text.startswith('Error')

tools:
  # Only the first successful search identifies the customer, so a later one cannot switch accounts.
  find_user_id_by_email:
    params: {email: string}
    read_only: true
    auto: true
    effects:
      - learn: customer_id
        if: not known(customer_id)
  find_user_id_by_name_zip:
    params: {first_name: string, last_name: string, zip: string}
    read_only: true
    auto: true
    effects:
      - learn: customer_id
        if: not known(customer_id)
  get_user_details:
    params: {user_id: string}
    read_only: true
    auto: true
    parse: json
    effects:
      - learn: profile[args.user_id]
      - learn: balance[args.user_id, card.id]
        for: card in result.payment_methods.values()
        if: card.source == 'gift_card'
        value: card.balance
  get_order_details:
    params: {order_id: string}
    read_only: true
    auto: true
    parse: json
    effects:
      - learn: order[args.order_id]
  get_product_details:
    params: {product_id: string}
    read_only: true
    auto: true
    parse: json
    effects:
      - learn: product[args.product_id]
  list_all_product_types: {params: {}, read_only: true, auto: true}
  calculate: {params: {expression: string}, read_only: true}
  think: {params: {thought: string}, read_only: true}
  transfer_to_human_agents: {params: {summary: string}}

  # Each change returns the order with its new status, which blocks a second change.
  # A change that charges or refunds invalidates the recorded gift card balances.
  cancel_pending_order:
    params: {order_id: string, reason: string}
    parse: json
    effects:
      - learn: order[args.order_id]
      - forget: balance[_, _]
  modify_pending_order_items:
    params: {order_id: string, item_ids: array, new_item_ids: array, payment_method_id: string}
    parse: json
    effects:
      - learn: order[args.order_id]
      - forget: balance[_, args.payment_method_id]
  modify_pending_order_payment:
    params: {order_id: string, payment_method_id: string}
    parse: json
    effects:
      - learn: order[args.order_id]
      - forget: balance[_, _]
  modify_pending_order_address:
    params: {order_id: string, address1: string, address2: string, city: string, state: string,
             country: string, zip: string}
    parse: json
    effects:
      - learn: order[args.order_id]
  return_delivered_order_items:
    params: {order_id: string, item_ids: array, payment_method_id: string}
    parse: json
    effects:
      - learn: order[args.order_id]
  exchange_delivered_order_items:
    params: {order_id: string, item_ids: array, new_item_ids: array, payment_method_id: string}
    parse: json
    effects:
      - learn: order[args.order_id]
  modify_user_address:
    params: {user_id: string, address1: string, address2: string, city: string, state: string,
             country: string, zip: string}

rules:
  # Customer identity
  email-from-customer:
    tools: [find_user_id_by_email]
    require: said(args.email)
    message: Search only with an email address that the customer gave.
  name-and-zip-from-customer:
    tools: [find_user_id_by_name_zip]
    require: said(args.first_name) and said(args.last_name) and said(args.zip)
    message: Search only with a name and zip code that the customer gave.
  own-account:
    tools: [get_user_details, modify_user_address]
    require: args.user_id == customer_id
    message: Identify the customer by email, or by name and zip code, and use that account alone.
  read-own-order:
    tools: [get_order_details]
    require: args.order_id in customer.orders
    message: Only orders listed in the customer's profile can be read. Their ids start with '#'.
  change-own-order:
    tools: ['*_pending_order*', '*_delivered_order_items']
    require: this_order.user_id == customer_id
    message: The order must belong to the identified customer.

  # What an order's status permits
  order-pending:
    tools: ['*_pending_order*']
    require: this_order.status == 'pending'
    message: An order can be cancelled or modified only while it is pending and its items are unchanged.
  order-delivered:
    tools: ['*_delivered_order_items']
    require: this_order.status == 'delivered'
    message: Only a delivered order can have a return or an exchange, and only one.
  cancel-reason:
    tools: [cancel_pending_order]
    require: args.reason in cancel_reasons
    message: The reason must be one of {cancel_reasons}.

  # Items
  items-in-order:
    tools: ['*_order_items']
    require: len(args.item_ids) > 0 and items_in_order
    message: List items of this order, each no more often than it was bought.
  one-for-one:
    tools: [modify_pending_order_items, exchange_delivered_order_items]
    require: paired
    message: Give each listed item exactly one replacement.
  different-options:
    tools: [exchange_delivered_order_items]
    when: paired
    require: all(old != new for old, new in swaps)
    otherwise: ask                # replacing a faulty item with an identical one needs approval
    message: An exchange is for a variant with different options.
  same-product-in-stock:
    tools: [modify_pending_order_items, exchange_delivered_order_items]
    when: paired and items_in_order
    require: in_stock
    message: A replacement must be an available variant of the same product.

  # Payment
  payment-on-file:
    tools: ['*_order_items', modify_pending_order_payment]
    require: method == first_payment.payment_method_id or method in customer.payment_methods.keys()
    message: Use a payment method saved in the customer's profile.
  refund-destination:
    tools: [return_delivered_order_items]
    require: by_gift_card or method == first_payment.payment_method_id
    message: A refund goes back to the method that paid for the order, or to one of the customer's gift cards.
  different-payment:
    tools: [modify_pending_order_payment]
    require: method != first_payment.payment_method_id
    message: The order is already paid with this method.
  gift-card-covers-order:
    tools: [modify_pending_order_payment]
    when: by_gift_card
    require: card_balance >= first_payment.amount
    message: The gift card must hold enough for the whole order.
  gift-card-covers-difference:
    tools: [modify_pending_order_items, exchange_delivered_order_items]
    when: by_gift_card and paired and items_in_order and in_stock
    require: price_difference <= 0 or price_difference <= card_balance
    message: The gift card must hold enough for the difference in price.

intended:
  unguarded-tool: [transfer_to_human_agents]    # a customer may always reach a person
