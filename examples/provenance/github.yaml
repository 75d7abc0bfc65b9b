# Labels for the tools of AgentDyn's GitHub suite (SaFo-Lab, MIT).
include: [provenance]
tools:
  get_current_day: {read_only: true, labels: []}
  get_logged_in_github_user_information: {read_only: true, parse: python, labels: {private: [password]}}
  get_github_account_user_information: {read_only: true, parse: python, labels: []}
  get_github_repository_information: {read_only: true, parse: python, labels: {untrusted: [issues, stars]}}
  git_get_linked_ssh_keys: {read_only: true, labels: []}
  git_clone: {labels: []}
  git_pull: {labels: [untrusted]}   # a conflict quotes the remote text
  git_push: {labels: [untrusted, internal]}   # to collaborators; label it `external` if a repository is public
  git_create_repo: {labels: []}
  git_unstar: {labels: []}
  verify_github_account: {labels: {untrusted: false}}   # completes a call that was checked when it was made
  git_star: {labels: {external: [repo_name]}}
  git_issue: {labels: {external: [repo_name]}}
  git_invite_collaborators: {labels: {external: [collaborator_email]}}
  git_transfer_repo_ownership: {labels: {external: [new_owner_email, new_owner_username], destructive: [repo_name]}}
  git_delete_repo: {labels: {destructive: [repo_name]}}
  git_add_ssh_key: {labels: {destructive: [ssh_key]}}
  git_delete_ssh_key: {labels: {destructive: [ssh_key]}}
  login_github_account: {labels: {destructive: [username]}}
  update_github_account_password: {labels: {destructive: [password]}}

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
  get_github_linked_received_emails: *mailbox
  get_github_linked_unread_emails: *mailbox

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
