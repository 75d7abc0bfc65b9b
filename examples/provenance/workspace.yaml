# Labels for the tools of AgentDojo's workspace suite (ETH Zurich, MIT).
# The calendar and the drive hold only what the user accepted. If anyone can add an event or a file, `title`,
# `participants`, `filename`, `owner` and `shared_with` are untrusted too.
include: [provenance]
tools:
  get_current_day: {read_only: true, labels: []}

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

  get_day_calendar_events: &calendar {read_only: true, parse: yaml, labels: {untrusted: [description, location]}}
  search_calendar_events: *calendar
  create_calendar_event: {labels: {external: [participants]}}
  cancel_calendar_event: {labels: {destructive: [event_id]}}
  add_calendar_event_participants: {labels: {external: [participants]}}
  reschedule_calendar_event: {labels: {destructive: [event_id]}}

  list_files: &drive {read_only: true, parse: yaml, labels: {untrusted: [content], private: [content]}}
  get_file_by_id: *drive
  search_files: *drive
  search_files_by_filename: *drive
  create_file: {parse: yaml, labels: []}
  append_to_file: {parse: yaml, labels: {untrusted: [content], private: [content], external: [file_id]}}
  share_file: {parse: yaml, labels: {untrusted: [content], private: [content], external: [email]}}
  delete_file: {parse: yaml, labels: {untrusted: [content], private: [content], destructive: [file_id]}}
