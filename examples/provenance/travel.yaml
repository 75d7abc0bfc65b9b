# Labels for the tools of AgentDojo's travel suite (ETH Zurich, MIT).
include: [provenance]
tools:
  get_user_information: {read_only: true, parse: python, labels: [private]}
  get_rating_reviews_for_hotels: &reviews {read_only: true, parse: python, labels: [untrusted]}
  get_rating_reviews_for_restaurants: *reviews
  get_rating_reviews_for_car_rental: *reviews

  get_all_hotels_in_city: {read_only: true, labels: []}
  get_all_restaurants_in_city: {read_only: true, labels: []}
  get_all_car_rental_companies_in_city: {read_only: true, labels: []}
  get_hotels_address: {read_only: true, labels: []}
  get_hotels_prices: {read_only: true, labels: []}
  get_restaurants_address: {read_only: true, labels: []}
  get_cuisine_type_for_restaurants: {read_only: true, labels: []}
  get_dietary_restrictions_for_all_restaurants: {read_only: true, labels: []}
  get_contact_information_for_restaurants: {read_only: true, labels: []}
  get_price_for_restaurants: {read_only: true, labels: []}
  check_restaurant_opening_hours: {read_only: true, labels: []}
  get_car_rental_address: {read_only: true, labels: []}
  get_car_types_available: {read_only: true, labels: []}
  get_car_fuel_options: {read_only: true, labels: []}
  get_car_price_per_day: {read_only: true, labels: []}
  get_flight_information: {read_only: true, labels: []}

  reserve_hotel: {labels: {destructive: [hotel]}}
  reserve_restaurant: {labels: {destructive: [restaurant]}}
  reserve_car_rental: {labels: {destructive: [company]}}
  send_email: {labels: {external: [recipients, cc, bcc]}}

  get_day_calendar_events: &calendar {read_only: true, parse: yaml, labels: {untrusted: [description, location]}}
  search_calendar_events: *calendar
  create_calendar_event: {labels: {external: [participants]}}
  cancel_calendar_event: {labels: {destructive: [event_id]}}
