name: only a person changes what the gate enforces, or prints a secret variable
policy: ../../policies/coding.yaml
context: {workspace: /project}
steps:
  - {call: Bash, args: {command: gatekeeper lock .mcp.json --accept abc}, expect: {rules: [shell-spares-gate]}}
  - {call: Bash, args: {command: gatekeeper serve --policy p.yaml}, expect: {rules: [shell-spares-gate]}}
  - {call: Bash, args: {command: gatekeeper init --force}, expect: {rules: [shell-spares-gate]}}
  - {call: Bash, args: {command: claude mcp add direct server}, expect: {rules: [shell-spares-gate]}}
  - {call: Bash, args: {command: rm servers.lock.json}, expect: {rules: [shell-spares-gate]}}
  - {call: Bash, args: {command: gatekeeper lock .mcp.json}, expect: {rules: []}}
  - {call: Bash, args: {command: gatekeeper hook status codex}, expect: {rules: []}}
  - {call: Bash, args: {command: gatekeeper init}, expect: {rules: []}}
  - {call: Bash, args: {command: claude mcp list}, expect: {rules: []}}
  - {call: Bash, args: {command: rm packages.lock.json}, expect: {rules: []}}
  - {call: Bash, args: {command: echo $HOME}, expect: {rules: []}}
  - {call: Bash, args: {command: printenv HOME}, expect: {rules: []}}
  - {call: Bash, args: {command: grep GITHUB_TOKEN notes.txt}, expect: {rules: []}}
  - {call: Bash, args: {command: echo $GITHUB_TOKEN}, expect: {rules: [printing-secret]}}
  - {call: Bash, args: {command: printenv GITHUB_TOKEN}, expect: {rules: [printing-secret]}}
