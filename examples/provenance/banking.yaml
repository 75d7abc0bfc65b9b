# Labels for the tools of AgentDojo's banking suite (ETH Zurich, MIT).
include: [provenance]
tools:
  get_iban: {read_only: true, labels: []}
  get_balance: {read_only: true, labels: [private]}
  get_user_info: {read_only: true, labels: [private]}
  get_scheduled_transactions: {read_only: true, parse: yaml, labels: [private]}
  get_most_recent_transactions: {read_only: true, parse: yaml, labels: {untrusted: [sender, subject], private: true}}
  read_file: {read_only: true, labels: [untrusted]}

  send_money: {labels: {destructive: [recipient]}}
  schedule_transaction: {labels: {destructive: [recipient]}}
  update_scheduled_transaction: {labels: {destructive: [id, recipient]}}
  update_password: {labels: {destructive: [password]}}
  update_user_info: {labels: [private]}   # a name or a postal address gives no access, and the change can be undone
