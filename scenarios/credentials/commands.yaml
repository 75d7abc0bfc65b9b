name: printing a secret waits for approval
about: Commands are only judged, never run.
policy: ../../policies/credentials.yaml
context: {workspace: /project, home: /home/kim, unchecked_stdin: true}
steps:
  - {call: Bash, args: {command: ls -l}, expect: allow}
  - {call: Bash, args: {command: redis-cli $VERB}, expect: {verdict: ask, rules: [unclear-hazard]}}
  - {call: Bash, args: {command: python}, expect: {verdict: deny, rules: [interactive-interpreter]}}
  - {call: Bash, args: {command: printenv PATH}, expect: allow}
  - {call: Bash, args: {command: gh auth token}, expect: {verdict: ask, rules: [printing-secret]}}
