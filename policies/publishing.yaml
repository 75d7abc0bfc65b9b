version: 1
name: publishing
about: Asks before a shell command publishes a package or an image, or merges a pull request.
include: [shell]

rules:
  publishing:
    tools: [Bash]
    require: "'publishes' not in sure.hazards"
    otherwise: ask
    message: This publishes or merges, which cannot be undone and needs a person's approval.
