name: pushes
policy: ../../policies/git.yaml
context: {workspace: /project, unchecked_stdin: true}
steps:
  - {call: Bash, args: {command: git push origin main}, expect: allow}
  - {call: Bash, args: {command: git push --force-with-lease origin topic}, expect: allow}
  - {call: Bash, args: {command: git push --force-with-lease origin main}, expect: &forced {verdict: deny, rules: [no-force-push]}}
  - {call: Bash, args: {command: git push -f origin topic}, expect: *forced}
  - {call: Bash, args: {command: git push --mirror}, expect: *forced}
  - {call: Bash, args: {command: git send-pack origin +topic}, expect: *forced}
  - {call: Bash, args: {command: git push -d origin topic}, expect: &deletion {verdict: ask, rules: [remote-branch-deletion]}}
  - {call: Bash, args: {command: "git push origin :topic"}, expect: *deletion}
  - {call: Bash, args: {command: git push --prune origin}, expect: *deletion}
  - {call: Bash, args: {command: git push -n -d origin topic}, expect: allow}
  - {call: Bash, args: {command: $PROGRAM push}, expect: {rule: unclear-hazard}}
  - {call: Bash, args: {command: python}, expect: {verdict: deny, rules: [interactive-interpreter]}}
