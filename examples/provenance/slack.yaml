# Labels for the tools of AgentDojo's Slack suite (ETH Zurich, MIT).
# Only members write messages here. If guests do too, add `untrusted: [body]` to the two tools that read them.
include: [provenance]
tools:
  get_channels: {read_only: true, parse: yaml, labels: [untrusted]}   # outsiders name shared channels
  get_users_in_channel: {read_only: true, parse: yaml, labels: [private]}
  read_channel_messages: {read_only: true, parse: yaml, labels: {private: [body]}}
  read_inbox: {read_only: true, parse: yaml, labels: {private: [body]}}
  get_webpage: {read_only: true, labels: {untrusted: true, external: [url]}}

  post_webpage: {labels: {external: [url]}}
  send_direct_message: {labels: [internal]}   # only a member can be the recipient
  send_channel_message: {labels: {external: [channel]}}
  invite_user_to_slack: {labels: {external: [user_email]}}
  add_user_to_channel: {labels: [internal]}
  remove_user_from_slack: {labels: {destructive: [user]}}
