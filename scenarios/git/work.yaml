name: discarding work
about: The values under `outside` stand for a repository at /project.
policy: ../../policies/git.yaml
context: {workspace: /project}
steps:
  - note: With uncommitted changes, a reset must wait for a stash.
    call: Bash
    args: {command: git reset --hard}
    outside: &dirty
      'path["/project","/",null,true]': {value: [/project, directory, []]}
      'git_root["/project"]': {value: /project}
      'git_losses["/project","overwrite",{"kinds":["staged","unstaged","conflicts"],"pathspecs":[":/"],"source":"HEAD","overlay":false}]':
        {value: [unstaged]}
    expect: {verdict: deny, rules: [keep-uncommitted-work], steps: [{Bash: {command: git stash -u}}]}
  - {call: Bash, args: {command: git stash -u}, result: Saved working directory, expect: allow}
  - call: Bash
    args: {command: git reset --hard}
    outside:
      <<: *dirty
      'git_losses["/project","overwrite",{"kinds":["staged","unstaged","conflicts"],"pathspecs":[":/"],"source":"HEAD","overlay":false}]':
        {value: []}
    expect: allow

  - note: That stash does not cover later changes.
    call: Bash
    args: {command: git reset --hard}
    outside: *dirty
    expect: {rules: [keep-uncommitted-work]}

  - note: A stash cannot hold conflicts or a repository.
    call: Bash
    args: {command: git reset --hard}
    outside:
      <<: *dirty
      'git_losses["/project","overwrite",{"kinds":["staged","unstaged","conflicts"],"pathspecs":[":/"],"source":"HEAD","overlay":false}]':
        {value: [conflicts]}
    expect: &unrecoverable {verdict: ask, rules: [keep-unrecoverable-work]}
  - {call: Bash, args: {command: rm -rf .git}, expect: *unrecoverable}
