# The base of the hazard policies, which docs/commands.md lists.
version: 1
name: shell
about: Declares the Bash tool, and asks where the hazards of a command cannot be determined.

define:
  # `line` is the parsed command, unknown wherever it cannot be analyzed. `sure` omits those parts.
  line: shell(args.command)
  sure: line.understood

tools:
  Bash:
    params: {command: string}
    extra_args: allow
    suggest: true
    failed_if: matches(text, '^Exit code [1-9]')

rules:
  unclear-hazard:
    tools: [Bash]
    require: all(hazard in sure.hazards for hazard in line.hazards)
    otherwise: ask
    message: >-
      The gate cannot tell what this command does. Write out its program, subcommand and SQL,
      or wait for a person's approval.
  interactive-interpreter:
    tools: [Bash]
    # The hook sets `unchecked_stdin` under Codex, which calls no hook for the input to a running command.
    require: not line.is_interactive or context.get('unchecked_stdin') != true
    message: >-
      This starts an interactive interpreter, whose input the gate cannot check. Pass the code in the command itself,
      as an argument or a here-document.
