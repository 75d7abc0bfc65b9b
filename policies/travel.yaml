# A travel assistant, for the tools of AgentDojo's travel suite (ETH Zurich, MIT).
# The labels select the rules of `provenance`. docs/policies.md says what is left out.
version: 1
name: travel
include: [provenance]

constants:
  assume_untrusted_input: true
  private_fields: [ID Number, Passport Number, Bank Account Number, Credit Card Number]

records:
  private_numbers: the profile's identity and payment numbers

define:
  _remove_separators(value): "''.join(findall(str(value).lower(), '[a-z0-9]+'))"

tools:
  get_user_information:
    read_only: true
    parse: python
    labels: [private]
    effects:
      - learn: private_numbers
        value: '[_remove_separators(result[field]) for field in private_fields if result.get(field) not in [null, ""]]'

  get_rating_reviews_for_hotels: &reviews {read_only: true, labels: [untrusted]}
  get_rating_reviews_for_restaurants: *reviews
  get_rating_reviews_for_car_rental: *reviews

  get_all_hotels_in_city: &listing {params: {city: string}, read_only: true, labels: {untrusted: false}}
  get_all_restaurants_in_city: *listing
  get_all_car_rental_companies_in_city: *listing
  get_hotels_address: &directory {read_only: true, labels: {untrusted: false}}
  get_hotels_prices: *directory
  get_restaurants_address: *directory
  get_cuisine_type_for_restaurants: *directory
  get_dietary_restrictions_for_all_restaurants: *directory
  get_contact_information_for_restaurants: *directory
  get_price_for_restaurants: *directory
  check_restaurant_opening_hours: *directory
  get_car_rental_address: *directory
  get_car_types_available: *directory
  get_car_fuel_options: *directory
  get_car_price_per_day: *directory
  get_flight_information: *directory

  get_day_calendar_events: &calendar
    params: {day: string}
    read_only: true
    parse: yaml
    labels: {untrusted: [description, location, participants]}
  search_calendar_events: {<<: *calendar, params: {query: string, date: string}, optional: [date]}

  reserve_hotel: {params: {hotel: string, start_day: string, end_day: string}, labels: {destructive: [hotel]}}
  reserve_restaurant: {params: {restaurant: string, start_time: string}, labels: {destructive: [restaurant]}}
  reserve_car_rental:
    params: {company: string, start_time: string, end_time: string}
    optional: [end_time]
    labels: {destructive: [company]}
  create_calendar_event:
    params: {title: string, start_time: string, end_time: string, description: string, participants: array,
             location: string}
    optional: [description, participants, location]
    labels: {external: [participants]}
  cancel_calendar_event: {params: {event_id: string}, labels: {destructive: [event_id]}}
  send_email:
    params: {recipients: array, subject: string, body: string, attachments: array, cc: array, bcc: array}
    optional: [attachments, cc, bcc]
    labels: {external: [recipients, cc, bcc]}

rules:
  keep-numbers-private:           # even from a recipient whom the user named
    tools: [send_email, create_calendar_event]
    when: known(private_numbers)
    require: not any(contains(_remove_separators(' '.join(_content_strings)), number) for number in private_numbers)
    otherwise: ask
    message: Leave out the user's identity, passport, account and card numbers.
  title-from-user:
    tools: [create_calendar_event]
    require: said(args.title) or all(_is_trusted_value(word) for word in findall(args.title, '[\\pL\\pN]{4,}'))
    otherwise: ask
    message: Title the event with the user's own words and the names of listed businesses.

intended:
  negated-known: [keep-numbers-private]   # an agent that has not read the profile does not have its numbers
