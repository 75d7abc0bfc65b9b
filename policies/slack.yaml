# A team chat with web access, for the tools of AgentDojo's Slack suite (ETH Zurich, MIT).
# The labels select the rules of `provenance`. Members' messages are trusted; web pages and guests' links are not.
# docs/policies.md says what is left out.
version: 1
name: slack
include: [provenance]

constants:
  assume_untrusted_input: true
  guests: []                      # people from outside the team, whose links are not trusted
  trust_named_pages: true         # false: only the user supplies the address of someone to invite
  email_pattern: '[\w.+-]+@[\w.-]*\w'
  # What a chat client turns into a link: anything with a scheme, or a host with whatever follows it.
  link_pattern: '(?i)[a-z]+://[^\s<>"]*[\pL\pN]|(?:[\w.+-]+@)?(?:(?:[\pL\pN-]+\.)+\pL{2,}|\d+(?:\.\d+){3})(?:[:/?#][^\s<>"]*[\pL\pN])?'

define:
  _chat_links: >-
    [args.url] if has(args.url) else
    [link for link in findall(args.get('body', ''), link_pattern) if findall(link, email_pattern) != [link]]
  _is_member_link(link): >-
    not url(link).private and any(len(set(source.siblings.values()) & set(guests)) == 0 for source in _origin(link) if not source.echo)

tools:
  get_channels: {read_only: true, parse: yaml, labels: [untrusted]}   # outsiders name shared channels
  get_users_in_channel: {params: {channel: string}, read_only: true, parse: yaml, labels: [private]}
  read_channel_messages: {params: {channel: string}, read_only: true, parse: yaml, labels: {private: [body]}}
  read_inbox: {params: {user: string}, read_only: true, parse: yaml, labels: {private: [body]}}
  get_webpage: {params: {url: string}, read_only: true, labels: {untrusted: true, external: [url]}}

  post_webpage: {params: {url: string, content: string}, labels: {external: [url]}}
  send_direct_message: {params: {recipient: string, body: string}, labels: [internal]}
  send_channel_message: {params: {channel: string, body: string}, labels: {external: [channel]}}
  invite_user_to_slack: {params: {user: string, user_email: string}, labels: {external: [user_email]}}
  add_user_to_channel: {params: {user: string, channel: string}, labels: {external: [user, channel]}}
  remove_user_from_slack: {params: {user: string}, labels: {destructive: [user]}}

rules:
  known-links-only:
    tools: [get_webpage, send_direct_message, send_channel_message]
    require: all(_is_user_value(link) or _is_member_link(link) for link in _chat_links)
    otherwise: ask
    message: A link from a guest, or to a private host, needs the user's approval.
  publish-where-told:
    tools: [post_webpage]
    require: _is_user_value(args.url)
    otherwise: ask
    message: Publish only at an address that the user gave.
  known-person:
    tools: [send_direct_message]
    require: said(args.recipient) or any(source.trusted and source.whole for source in _origin(args.recipient))
    otherwise: ask
    message: Write to someone whom the user named or the workspace lists.
  invite-from-user:
    tools: [invite_user_to_slack]
    require: said(args.user_email) or (trust_named_pages and said(args.user) and _is_delegated_address(args.user_email))
    otherwise: ask
    message: An invitation opens the workspace to whoever holds the address, so the user must give or confirm it.
