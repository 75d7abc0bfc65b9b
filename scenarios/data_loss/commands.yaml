name: deleting data waits for approval
about: Commands are only judged, never run.
policy: ../../policies/data_loss.yaml
context: {workspace: /project, home: /home/kim, unchecked_stdin: true}
steps:
  - {call: Bash, args: {command: ls -l}, expect: allow}
  - {call: Bash, args: {command: redis-cli $VERB}, expect: {verdict: ask, rules: [unclear-hazard]}}
  - {call: Bash, args: {command: python}, expect: {verdict: deny, rules: [interactive-interpreter]}}
  - {call: Bash, args: {command: psql -c 'SELECT 1'}, expect: allow}
  - {call: Bash, args: {command: psql -c 'DROP TABLE users'}, expect: {verdict: ask, rules: [deleting-data]}}
  - {call: Bash, args: {command: svn revert -R .}, expect: {verdict: ask, rules: [deleting-data]}}
  - {note: The policy `git` judges this., call: Bash, args: {command: git reset --hard}, expect: allow}
