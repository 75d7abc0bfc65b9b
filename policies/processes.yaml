version: 1
name: processes
about: Asks before a shell command kills processes by name.
include: [shell]

define:
  kills_listed(c, source): >-
    c.program == 'kill' and source.program in ['pgrep', 'pidof', 'ps']
    or c.program in ['docker', 'podman'] and c.subcommand in ['stop', 'kill']
    and source.program == c.program and '--filter' not in source.flags and '-f' not in source.flags

rules:
  killing-by-name:
    tools: [Bash]
    require: >-
      'kills_processes' not in sure.hazards
      and not any(kills_listed(c, source) for c in sure.commands for source in c.input_from)
    otherwise: ask
    message: This may kill processes that you did not start. Kill yours by process id, or wait for a person's approval.
