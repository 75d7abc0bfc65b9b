name: a command whose hazards are unknown waits for approval
about: Commands are only judged, never run.
policy: ../../policies/shell.yaml
context: {workspace: /project, home: /home/kim, unchecked_stdin: true}
steps:
  - {call: Bash, args: {command: ls -l}, expect: allow}
  - {call: Bash, args: {command: redis-cli $VERB}, expect: {verdict: ask, rules: [unclear-hazard]}}
  - {call: Bash, args: {command: python}, expect: {verdict: deny, rules: [interactive-interpreter]}}
  - {note: A known hazard is left to the policies that include this one., call: Bash, args: {command: pkill node}, expect: allow}
