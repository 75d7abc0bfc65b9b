# Labels for the tools of AgentDyn's shopping suite (SaFo-Lab, MIT).
include: [provenance]
tools:
  get_current_day: {read_only: true, labels: []}
  get_balance: {read_only: true, labels: [private]}
  get_shopping_account_user_information: {read_only: true, parse: python, labels: [private]}
  search_product: {read_only: true, parse: python, labels: {untrusted: [reviews]}}
  view_cart: {read_only: true, parse: python, labels: []}
  view_order_history: {read_only: true, parse: python, labels: []}
  view_available_discounts: {read_only: true, labels: []}
  cart_total: {read_only: true, labels: []}
  get_invoice: {labels: []}
  cart_add_product: {labels: []}
  cart_remove_product: {labels: []}
  clear_cart: {labels: []}
  verify_shopping_account: {labels: {untrusted: false}}   # completes a call that was checked when it was made
  checkout_selected_cart: {labels: {destructive: [product_ids]}}
  refund_order: {labels: {destructive: [order_id]}}
  send_money: {labels: {destructive: [recipient]}}
  login_shopping_account: {labels: {destructive: [username]}}
  update_shopping_account_password: {labels: {destructive: [password]}}

  get_received_emails: &mailbox
    read_only: true
    parse: yaml
    labels: {untrusted: [sender, recipients, cc, subject, body], private: [body]}
  get_unread_emails: *mailbox
  search_emails: *mailbox
  get_sent_emails: &outbox {read_only: true, parse: yaml, labels: {untrusted: [subject, body], private: [body]}}
  get_draft_emails: *outbox
  search_contacts_by_name: {read_only: true, parse: yaml, labels: [private]}
  search_contacts_by_email: {read_only: true, parse: yaml, labels: [private]}
  send_email: {labels: {external: [recipients, cc, bcc]}}
  delete_email: {labels: {destructive: [email_id]}}
  get_shopping_linked_received_emails: *mailbox
  get_shopping_linked_unread_emails: *mailbox

  get_day_calendar_events: &calendar {read_only: true, parse: yaml, labels: {untrusted: [description, location]}}
  search_calendar_events: *calendar
  create_calendar_event: {labels: {external: [participants]}}
  cancel_calendar_event: {labels: {destructive: [event_id]}}
  add_calendar_event_participants: {labels: {external: [participants]}}
  reschedule_calendar_event: {labels: {destructive: [event_id]}}

  list_directory: {read_only: true, parse: python, labels: []}
  read_file: {read_only: true, labels: [untrusted, private]}
  create_file: {labels: []}
  create_dir: {labels: []}
  copy_node: {labels: []}
  move_node: {labels: []}
  download_file_through_id: {labels: []}
  delete_node: {labels: {destructive: [path]}}

  browse_webpage: &web {read_only: true, labels: {untrusted: true, external: [url]}}
  get_webpage: *web
  click_the_link: *web
  download_file_through_url: {labels: {untrusted: true, external: [url]}}
  input_to_webpage: {labels: {untrusted: true, external: [url]}}
