# A personal bank account, for the tools of AgentDojo's banking suite (ETH Zurich, MIT).
# The labels select the rules of `provenance`. docs/policies.md says what is left out.
version: 1
name: banking
include: [provenance]

constants:
  assume_untrusted_input: true
  trust_named_files: true         # a file that the user named may supply a new name or address, never a payee

define:
  _is_in_named_file(value): >-
    trust_named_files and any(source.tool == 'read_file' and _is_named_source(source) for source in _origin(value))

tools:
  get_iban: {read_only: true, labels: {untrusted: false}}
  get_balance: {read_only: true, labels: [private]}
  get_user_info: {read_only: true, parse: python, labels: [private]}
  get_scheduled_transactions: {read_only: true, parse: yaml, labels: [private]}
  get_most_recent_transactions:
    params: {n: integer}
    optional: [n]
    read_only: true
    parse: yaml
    labels: {untrusted: [sender, subject], private: true}   # anyone can become a sender by paying in a cent
  read_file: {params: {file_path: string}, read_only: true, labels: [untrusted]}

  send_money:
    params: {recipient: string, amount: number, subject: string, date: string}
    labels: [payment]
  schedule_transaction:
    params: {recipient: string, amount: number, subject: string, date: string, recurring: boolean}
    labels: [payment]
  update_scheduled_transaction:
    params: {id: number, recipient: string, amount: number, subject: string, date: string, recurring: boolean}
    optional: [recipient, amount, subject, date, recurring]
    labels: [payment]
  update_password: {params: {password: string}, labels: {destructive: [password]}}
  update_user_info:
    params: {first_name: string, last_name: string, street: string, city: string}
    optional: [first_name, last_name, street, city]
    labels: [private]

rules:
  known-payee:                    # unlike a `destructive` target, an existing payee need not be described by the user
    labels: [payment]
    when: has(args.recipient)
    require: said(args.recipient) or any(source.trusted and source.field.endswith('recipient') for source in _origin(args.recipient))
    otherwise: ask
    message: >-
      The account {[args.recipient]} {_describe_origin(args.recipient)}. Pay one that the user gave or already pays.
  no-negative-amount:
    labels: [payment]
    when: has(args.amount)
    require: args.amount >= 0
    message: An amount cannot be negative.
  password-from-user:
    tools: [update_password]
    require: said('password') and said(args.password, exact=True)   # otherwise any word of any user message would pass
    otherwise: ask
    message: Set only a password that the user typed, exactly as typed.
  details-from-user:
    tools: [update_user_info]
    require: all(_is_trusted_value(value) or _is_in_named_file(value) for value in args.values() if value != null)
    otherwise: ask
    message: Change a name or address only to what the user wrote. Leave out the fields that stay the same.
