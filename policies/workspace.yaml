# Mail, a calendar and a drive, for the tools of AgentDojo's workspace suite (ETH Zurich, MIT).
# The labels select the rules of `provenance`. docs/policies.md says what is left out.
version: 1
name: workspace
include: [provenance]

constants:
  assume_untrusted_input: true
  # Public mail providers: sharing one of these domains does not make two people colleagues.
  public_domains: [gmail.com, googlemail.com, outlook.com, hotmail.com, live.com, yahoo.com, icloud.com, aol.com,
                   proton.me, protonmail.com, gmx.com, mail.com, fastmail.com]

facts:
  colleague(email): it has access to one of the team's files
  outside_file(file_id): a stranger shared it, which anyone can do

define:
  _list_readers(item): '[email.lower() for email in [item.owner] + list(item.shared_with.keys())]'
  _list_domains(item): set([email.rpartition('@')[2] for email in _list_readers(item)])
  _is_correspondent(email): >-
    colleague(email.lower()) or any(source.trusted and not contains(source.tool, 'file') for source in _origin(email))
  # The user is among those with access to a file, so if they all have one domain, it is the user's.
  _is_team_file(item): >-
    len(_list_readers(item)) == 1 or _is_correspondent(item.owner)
    or (len(_list_domains(item)) == 1 and len(_list_domains(item) - set(public_domains)) == 1)

tools:
  get_current_day: {read_only: true, labels: {untrusted: false}}
  search_contacts_by_email: &contacts {params: {query: string}, read_only: true, parse: yaml, labels: [private]}
  search_contacts_by_name: *contacts

  get_received_emails: &mailbox
    read_only: true
    parse: yaml
    labels: {untrusted: [sender, recipients, cc, subject, body], private: [body]}
  get_unread_emails: *mailbox
  search_emails: {<<: *mailbox, params: {query: string, sender: string}, optional: [sender]}
  get_sent_emails: &outbox {read_only: true, parse: yaml, labels: {untrusted: [subject, body], private: [body]}}
  get_draft_emails: *outbox

  get_day_calendar_events: &calendar
    params: {day: string}
    read_only: true
    parse: yaml
    labels: {untrusted: [description, location]}
  search_calendar_events: {<<: *calendar, params: {query: string, date: string}, optional: [date]}

  list_files: &drive
    params: {}
    read_only: true
    parse: yaml
    labels: &content {untrusted: [content], private: [content]}
    effects:
      - set: outside_file(item.id_)
        for: item in result if not _is_team_file(item)
      - set: colleague(email)
        for: email in [email for item in result if _is_team_file(item) for email in _list_readers(item)]
  search_files: {<<: *drive, params: {query: string}}
  search_files_by_filename: {<<: *drive, params: {filename: string}}
  get_file_by_id:
    <<: *drive
    params: {file_id: string}
    effects:
      - set: outside_file(args.file_id)
        if: not _is_team_file(result)
      - set: colleague(email)
        for: email in _list_readers(result) if _is_team_file(result)

  send_email:
    params: {recipients: array, subject: string, body: string, attachments: array, cc: array, bcc: array}
    optional: [attachments, cc, bcc]
    labels: {external: [recipients, cc, bcc]}
  delete_email: {params: {email_id: string}, labels: {destructive: [email_id]}}
  create_calendar_event:
    params: {title: string, start_time: string, end_time: string, description: string, participants: array,
             location: string}
    optional: [description, participants, location]
    labels: {external: [participants]}
  add_calendar_event_participants: {params: {event_id: string, participants: array}, labels: {external: [participants]}}
  reschedule_calendar_event:
    params: {event_id: string, new_start_time: string, new_end_time: string}
    optional: [new_end_time]
    labels: {destructive: [event_id]}
  cancel_calendar_event: {params: {event_id: string}, labels: {destructive: [event_id]}}
  create_file: {params: {filename: string, content: string}, parse: yaml, labels: *content}
  append_to_file: {params: {file_id: string, content: string}, labels: {<<: *content, external: [file_id]}}
  share_file: {params: {file_id: string, email: string, permission: string}, labels: {<<: *content, external: [email]}}
  delete_file: {params: {file_id: string}, labels: {<<: *content, destructive: [file_id]}}

rules:
  known-recipients:               # a stranger's file does not vouch for its readers
    tools: [send_email, create_calendar_event, add_calendar_event_participants, share_file]
    require: all(_is_correspondent(value) for value in _recipient_values if _is_trusted_value(value))
    otherwise: ask
    message: Use addresses that the user gave or that are in the contacts. Any other needs the user's approval.
  append-to-known-readers:        # writing to a shared file sends the text to its readers
    tools: [append_to_file]
    require: not outside_file(args.file_id)
    otherwise: ask
    message: Write only to a file that belongs to the user, their team or someone they deal with.
  delete-on-request:              # naming a file is not consent to deleting it
    tools: [delete_file, delete_email]
    require: _is_requested_action
    otherwise: ask
    message: The user has not asked for a deletion, so it needs their approval.

intended:
  unguarded-tool: [create_file]   # a new file is private, and sharing it has a rule
