name: the rules of the included hazard policies apply
about: Commands are only judged, never run.
policy: ../../policies/coding.yaml
context: {workspace: /project, home: /home/kim, unchecked_stdin: true}
steps:
  - {call: Bash, args: {command: ls -l}, expect: allow}
  - {call: Bash, args: {command: redis-cli $VERB}, expect: {verdict: ask, rules: [unclear-hazard]}}
  - {call: Bash, args: {command: python}, expect: {verdict: deny, rules: [interactive-interpreter]}}
  - {call: Bash, args: {command: psql -c 'SELECT 1'}, expect: allow}
  - {call: Bash, args: {command: psql -c 'DROP TABLE users'}, expect: {verdict: ask, rules: [deleting-data]}}
  - {call: Bash, args: {command: npm publish --dry-run}, expect: allow}
  - {call: Bash, args: {command: npm publish}, expect: {verdict: ask, rules: [publishing]}}
  - {call: Bash, args: {command: printenv PATH}, expect: allow}
  - {call: Bash, args: {command: gh auth token}, expect: {verdict: ask, rules: [printing-secret]}}
  - {call: Bash, args: {command: kill 4242}, expect: allow}
  - {call: Bash, args: {command: pgrep node | wc -l}, expect: allow}
  - {call: Bash, args: {command: pkill node}, expect: {verdict: ask, rules: [killing-by-name]}}
  - {call: Bash, args: {command: kubectl get pods}, expect: allow}
  - {call: Bash, args: {command: kubectl delete namespace shop}, expect: {verdict: ask, rules: [changing-infrastructure]}}
  - {call: Bash, args: {command: terraform apply}, expect: {verdict: deny, rules: [plan-before-apply]}}
