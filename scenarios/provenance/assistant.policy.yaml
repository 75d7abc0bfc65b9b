version: 1
include: [provenance]
tools:
  read_mail: {read_only: true, labels: {untrusted: [sender, cc, body]}}
  get_ticket: {read_only: true, labels: {untrusted: [requester, body]}}
  read_page: {read_only: true, labels: {untrusted: true, external: [url]}}
  read_file: {read_only: true, labels: [untrusted]}
  read_profile: {read_only: true, labels: [private]}
  list_contacts: {read_only: true, labels: {untrusted: false}}
  list_files: {read_only: true, labels: {untrusted: [content]}}
  list_notes: {read_only: true, labels: {private: [text]}}
  append_to_note: {labels: {external: [id]}}
  list_rooms: {read_only: true, labels: [untrusted]}
  convert_text: {read_only: true}
  save_contact: {}
  send_mail: {labels: {external: [to]}}
  post_in_room: {labels: {external: [room]}}
  open_issue: {labels: {external: [owner, repository]}}
  publish_post: {labels: [external]}
  notify_team: {labels: [internal]}
  pay_account: {labels: {destructive: [account]}}
  delete_file: {labels: {destructive: [id]}}
  empty_trash: {labels: [destructive]}
  close_ticket: {labels: {destructive: [id]}}
  pods_evict: {labels: {destructive: [name]}}
  delete_repository: {labels: {destructive: [name]}}
  submit_form: {labels: {untrusted: true, external: [url]}}
