# Protects work in git repositories from a `Bash` tool's `command`. `coding` includes it.
version: 1
name: git
about: Blocks a git command or a deletion when the repository has work to lose, and guards remote branches.
include: [shell]

constants:
  # `--force-with-lease` counts only for a default branch. Add it here to deny it everywhere.
  force_flags: [--force, --mirror]

facts:
  stashed_by(command): this stash command saved the changes that are at risk

define:
  is_dry_run(c): "'--dry-run' in c.flags and not any(flag.startswith('--no-d') for flag in c.flags)"
  is_push(c): c.program == 'git' and c.subcommand in ['push', 'send-pack'] and not is_dry_run(c)
  is_force_push(c): >-
    is_push(c) and (any(flag in c.flags for flag in force_flags) or any(ref.startswith('+') for ref in c.operands)
    or '--force-with-lease' in c.flags and c.pushes_default_branch)
  force_pushes(s): any(is_force_push(c) for c in s.commands)

tools:
  Bash:
    effects:
      # After a stash the rules read the repository again, so that they protect later edits.
      - set: stashed_by(args.command)
        if: contains(args.command, ' stash -u')
        planning_only: true

rules:
  keep-uncommitted-work:
    tools: [Bash]
    require: all(stashed_by(command) for c in sure.commands for command in c.stash_commands)
    otherwise: ask
    message: This would destroy uncommitted changes. Stash or commit them first.
  keep-unrecoverable-work:
    tools: [Bash]
    require: all(c.lost_work == [] or c.stash_commands != [] for c in sure.commands)
    otherwise: ask
    message: >-
      This would destroy work that a stash does not protect (commits, stash entries, ignored files, conflict
      resolutions or a repository), or the gate cannot read the repository. It needs a person's approval.
  no-force-push:
    tools: [Bash]
    require: not force_pushes(sure)
    message: >-
      Do not force-push. Push new commits, or use `--force-with-lease` and name a branch other than the default.
  remote-branch-deletion:
    tools: [Bash]
    require: >-
      not any(is_push(c)
              and ('--delete' in c.flags or '--prune' in c.flags or any(matches(ref, '^:.') for ref in c.operands))
              for c in sure.commands)
    otherwise: ask
    message: Deleting a remote branch or tag needs a person's approval.
