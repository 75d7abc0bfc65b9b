name: without trust_named_files, a named file supplies nothing
policy: strict.policy.yaml
steps:
  - user: I have moved. See move.txt.
  - {call: read_file, args: {file_path: move.txt}, result: Now at Oak Street 2.}
  - {call: update_user_info, args: {street: Oak Street 2}, expect: {rules: [details-from-user]}}
