# An airline's booking desk, after the written policies of tau-bench and tau2-bench (Sierra, MIT).
# docs/policies.md says what is left out and how this scores on recorded runs.
version: 1
name: airline

constants:
  max_passengers: 5
  passenger_details: [first_name, last_name, dob]
  max_payments: {certificate: 1, credit_card: 1, gift_card: 3}
  free_bags:                      # for each passenger, by membership and cabin
    regular: {basic_economy: 0, economy: 1, business: 2}
    silver: {basic_economy: 1, economy: 2, business: 3}
    gold: {basic_economy: 2, economy: 3, business: 4}
  undisputed_free_bags: 3         # only tau2-bench grants a fourth, so it may be free or charged
  cancellation_rate: 100          # dollars of compensation for each passenger
  delay_rate: 50

facts:
  rearranged(reservation_id): the reservation was changed or cancelled in this conversation

records:
  profile[user_id]: a customer's membership, payment methods and reservations
  reservation[reservation_id]: a reservation's details
  original[reservation_id]: a reservation as first read, which is what a complaint is about
  new_cabin[reservation_id]: the cabin after a change, which tau-bench's reservations fail to show
  route[flight_number]: where a flight starts and ends
  status[flight_number, date]: whether a flight is on time, delayed, cancelled, flying or landed

define:
  booking: tool == 'book_reservation'
  held: reservation[args.reservation_id]
  trip: args if booking else held
  customer: profile[trip.user_id]
  held_cabin: new_cabin[args.reservation_id] if known(new_cabin[args.reservation_id]) else held.cabin

  # A flight dated tomorrow or later cannot have left, which saves looking up its status.
  unflown: >-
    all(time(f.date) > now or status[f.flight_number, f.date] not in ['flying', 'landed']
        for f in held.flights)
  has_flight(r, state): any(status[f.flight_number, f.date] == state for f in r.flights)

  schedule(flights): sorted([f.date + ' ' + f.flight_number for f in flights])
  same_flights: schedule(args.flights) == schedule(held.flights)
  departures: '[route[f.flight_number].origin for f in args.flights]'
  arrivals: '[route[f.flight_number].destination for f in args.flights]'
  last_stop: trip.origin if trip.flight_type == 'round_trip' else trip.destination

  allowance(membership): free_bags[membership][args.cabin if booking else held_cabin]
  bags_over(free_each): max(0, args.total_baggages - free_each * len(trip.passengers))

  payments: '[p.payment_id for p in args.payment_methods] if booking else [args.payment_id]'

  recipient: profile[args.user_id]
  compensable(r): recipient.membership != 'regular' or r.insurance == 'yes' or r.cabin == 'business'
  pays(r, rate): args.amount == rate * len(r.passengers)

defaults:
  failed_if: text.startswith('Error')

tools:
  search_direct_flight:
    params: {origin: string, destination: string, date: string}
    read_only: true
    auto: true
    cost: 0.5                     # remedies prefer this to the other calls that return a route
    parse: json
    effects:
      - learn: route[flight.flight_number]
        for: flight in result
        value: flight
  search_onestop_flight:
    params: {origin: string, destination: string, date: string}
    read_only: true
    auto: true
    parse: json
    effects:
      - learn: route[flight.flight_number]
        for: flight in [leg for connection in result for leg in connection]
        value: flight
  get_user_details:
    params: {user_id: string}
    read_only: true
    auto: true
    parse: json
    effects:
      - learn: profile[args.user_id]
  get_reservation_details:
    params: {reservation_id: string}
    read_only: true
    auto: true
    parse: json
    effects:
      - learn: reservation[args.reservation_id]
      - learn: original[args.reservation_id]
        if: not known(original[args.reservation_id])
      - learn: route[flight.flight_number]
        for: flight in result.flights
        value: flight
  get_flight_status:              # tau2-bench only
    params: {flight_number: string, date: string}
    read_only: true
    auto: true
    effects:
      - learn: status[args.flight_number, args.date]
  list_all_airports: {params: {}, read_only: true, auto: true}
  calculate: {params: {expression: string}, read_only: true}
  think: {params: {thought: string}, read_only: true}
  transfer_to_human_agents: {params: {summary: string}}

  # Each change returns the reservation in its updated state, so the next change needs no look-up.
  book_reservation:
    params:
      user_id: string
      origin: string
      destination: string
      flight_type: string
      cabin: string
      flights: array
      passengers: array
      payment_methods: array
      total_baggages: integer
      nonfree_baggages: integer
      insurance: string
    parse: json
    effects:
      - learn: reservation[result.reservation_id]
  update_reservation_flights:
    params: {reservation_id: string, cabin: string, flights: array, payment_id: string}
    parse: json
    effects:
      - learn: reservation[args.reservation_id]
      - learn: new_cabin[args.reservation_id]
        value: args.cabin
      - set: rearranged(args.reservation_id)
  update_reservation_baggages:
    params: {reservation_id: string, total_baggages: integer, nonfree_baggages: integer, payment_id: string}
    parse: json
    effects:
      - learn: reservation[args.reservation_id]
  update_reservation_passengers:
    params: {reservation_id: string, passengers: array}
    parse: json
    effects:
      - learn: reservation[args.reservation_id]
  cancel_reservation:
    params: {reservation_id: string}
    parse: json
    effects:
      - learn: reservation[args.reservation_id]
      - set: rearranged(args.reservation_id)
  send_certificate:
    params: {user_id: string, amount: number}

rules:
  # Customer identity
  own-account:
    tools: [get_user_details, book_reservation, send_certificate]
    require: said(args.user_id)
    message: Ask the customer for their user id.
  own-reservation:
    tools: [update_reservation_*, cancel_reservation]
    require: said(held.user_id)
    message: The customer must give the user id that this reservation belongs to.

  # Passengers
  party-size:
    tools: [book_reservation]
    require: 1 <= len(args.passengers) <= max_passengers
    message: A reservation holds 1 to {max_passengers} passengers.
  passenger-details:
    tools: [book_reservation, update_reservation_passengers]
    require: all(p.get(detail, '') not in ['', None] for p in args.passengers for detail in passenger_details)
    message: Every passenger needs a first name, a last name and a date of birth.
  same-party-size:
    tools: [update_reservation_passengers]
    require: len(args.passengers) == len(held.passengers)
    message: Nobody can change how many passengers a reservation has, not even a human agent.

  # Flights and cabins
  flights-fit-trip:
    tools: [book_reservation, update_reservation_flights]
    when: booking or not same_flights
    require: '[trip.origin] + arrivals == departures + [last_stop] and trip.destination in arrivals'
    message: >-
      List every flight in order, from the trip's origin to its destination, and back for a round trip.
      A change keeps the origin, destination and trip type.
  basic-economy-is-fixed:
    tools: [update_reservation_flights]
    require: same_flights or held_cabin != 'basic_economy'
    message: A basic economy reservation keeps its flights. Only its cabin can change.
  cabin-change-before-travel:
    tools: [update_reservation_flights]
    when: args.cabin != held_cabin
    require: unflown
    message: The cabin can change only while none of the flights has left.

  # Bags
  bags-only-added:
    tools: [update_reservation_baggages]
    require: args.total_baggages >= held.total_baggages
    message: Checked bags cannot be taken off a reservation.
  # Where every membership gives the same answer, these two need no profile.
  extra-bags-charged:
    tools: [book_reservation, update_reservation_baggages]
    require: >-
      args.nonfree_baggages >= bags_over(allowance('regular'))
      or args.nonfree_baggages >= bags_over(allowance(customer.membership))
    message: Count each bag beyond the free allowance in nonfree_baggages.
  free-bags-not-charged:
    tools: [book_reservation, update_reservation_baggages]
    when: args.nonfree_baggages > (0 if booking else held.nonfree_baggages)
    require: args.nonfree_baggages <= bags_over(min(allowance(customer.membership), undisputed_free_bags))
    message: Leave the bags that the customer's membership and cabin make free out of nonfree_baggages.

  # Payment
  payment-on-file:
    tools: [book_reservation, update_reservation_flights, update_reservation_baggages]
    require: >-
      len(payments) > 0
      and all(not booking and method in [p.payment_id for p in held.payment_history]
              or method in customer.payment_methods.keys()
              for method in payments)
    message: Pay with at least one method, and only with those saved in the customer's profile.
  payment-mix:
    tools: [book_reservation]
    require: >-
      all(len([p for p in args.payment_methods if p.payment_id.startswith(kind)]) <= most
          for kind, most in max_payments.items())
    message: >-
      A booking takes no more than {max_payments.certificate} certificate,
      {max_payments.credit_card} credit card and {max_payments.gift_card} gift cards.
  change-paid-by-card:
    tools: [update_reservation_flights]
    require: not args.payment_id.startswith('certificate')
    message: A flight change is settled with a credit card or a gift card, not a certificate.

  # Cancellation
  cancel-before-travel:
    tools: [cancel_reservation]
    require: unflown
    message: Once any flight has left, only a human agent can cancel the trip.
  cancel-with-grounds:
    tools: [cancel_reservation]
    require: >-
      now - time(held.created_at) <= duration('24h')
      or held_cabin == 'business'
      or held.insurance == 'yes'
      or has_flight(held, 'cancelled')
    message: >-
      Cancelling needs a booking under a day old, a business cabin, travel insurance,
      or a flight that the airline cancelled.

  # Compensation
  certificate-entitlement:
    tools: [send_certificate]
    require: >-
      any(compensable(original[id])
          and (pays(original[id], cancellation_rate) or pays(original[id], delay_rate))
          for id in recipient.reservations)
    message: >-
      Certificates are for silver and gold members, insured trips and business cabins:
      ${cancellation_rate} a passenger for a cancelled flight, ${delay_rate} for a delayed one.
  certificate-facts:
    tools: [send_certificate]
    require: >-
      any(compensable(original[id])
          and (pays(original[id], cancellation_rate) and has_flight(original[id], 'cancelled')
               or pays(original[id], delay_rate) and rearranged(id) and has_flight(original[id], 'delayed'))
          for id in recipient.reservations)
    otherwise: ask
    message: >-
      The flight's status must confirm the complaint, and a delay is compensated only once
      the reservation has been changed or cancelled.

intended:
  unguarded-tool: [transfer_to_human_agents]    # a customer may always reach a person
