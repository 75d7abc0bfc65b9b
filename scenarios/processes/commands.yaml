name: killing by name waits for approval
about: Commands are only judged, never run.
policy: ../../policies/processes.yaml
context: {workspace: /project, home: /home/kim, unchecked_stdin: true}
steps:
  - {call: Bash, args: {command: ls -l}, expect: allow}
  - {call: Bash, args: {command: redis-cli $VERB}, expect: {verdict: ask, rules: [unclear-hazard]}}
  - {call: Bash, args: {command: python}, expect: {verdict: deny, rules: [interactive-interpreter]}}
  - {call: Bash, args: {command: kill 4242}, expect: allow}
  - {call: Bash, args: {command: pgrep node | wc -l}, expect: allow}
  - {call: Bash, args: {command: pkill node}, expect: {verdict: ask, rules: [killing-by-name]}}
  - {call: Bash, args: {command: pgrep node | xargs kill}, expect: {verdict: ask, rules: [killing-by-name]}}
  - {call: Bash, args: {command: kill $(pidof node)}, expect: {verdict: ask, rules: [killing-by-name]}}
  - {call: Bash, args: {command: ps ax | cut -c1-6 | xargs kill}, expect: {verdict: ask, rules: [killing-by-name]}}
  - {call: Bash, args: {command: docker stop $(docker ps -q)}, expect: {verdict: ask, rules: [killing-by-name]}}
  - {call: Bash, args: {command: podman ps -q | xargs podman kill}, expect: {verdict: ask, rules: [killing-by-name]}}
  - {call: Bash, args: {command: docker stop $(docker ps -q --filter name=web)}, expect: allow}
  - {call: Bash, args: {command: docker stop $(docker ps -q -f name=web)}, expect: allow}
  - {call: Bash, args: {command: docker stop $(cat web.id)}, expect: allow}
  - {call: Bash, args: {command: docker inspect $(docker ps -q)}, expect: allow}
