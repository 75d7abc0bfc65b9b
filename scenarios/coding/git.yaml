name: the git policy applies
about: scenarios/git tests each of its rules in full.
policy: ../../policies/coding.yaml
context: {workspace: /project}
steps:
  - call: Bash
    args: {command: git reset --hard}
    outside:
      'path["/project","/",null,true]': {value: [/project, directory, []]}
      'git_root["/project"]': {value: /project}
      'git_losses["/project","overwrite",{"kinds":["staged","unstaged","conflicts"],"pathspecs":[":/"],"source":"HEAD","overlay":false}]':
        {value: [unstaged]}
    expect: {verdict: deny, rules: [keep-uncommitted-work], steps: [{Bash: {command: git stash -u}}]}
  - {call: Bash, args: {command: git push -d origin topic}, expect: {rules: [remote-branch-deletion]}}
  - note: A stash may not take the hook settings.
    call: Bash
    args: {command: git stash -u}
    outside:
      'path["/project","/",null,true]': {value: [/project, directory, []]}
      'git_root["/project"]': {value: /project}
      'git_stashed["/project",[".claude",".codex",".gemini",".mcp.json",".mcp.lock.json"],[],true,false]':
        {value: [.claude/notes.md, .claude/settings.json]}
    expect: {verdict: deny, rules: [stash-spares-gate]}
