# For Claude Code's tools. The host gives `context.workspace`, and `context.cwd` where that differs.
# After `include: [coding]`, set any constant again to retune it. docs/commands.md describes each rule.
version: 1
name: coding
about: Keeps a coding agent inside its workspace, away from secrets, and honest about tests.
include: [shell, git, data_loss, infrastructure, publishing, processes, credentials]
unlisted_tools: ask

constants:
  temp_folders: [/tmp, /var/tmp, /var/folders, /dev/shm]
  also_writable: [/dev/null, /dev/stdout, /dev/stderr, /dev/tty, ~/.claude/plans]
  # Secret by name, at any depth.
  secret_names: [.env, .env.*, "*.env", .envrc, .ssh, .aws, .gnupg, .netrc, .pypirc, .git-credentials, id_rsa*, id_ecdsa*, id_ed25519*,
                 "**/.kube/config", "**/.docker/config.json", "**/.config/gh", "**/.config/gcloud", "**/.claude/.credentials.json",
                 "**/proc/*/environ", "**/etc/shadow", ~/.npmrc, "**/.cargo/credentials.toml",
                 .dev.vars, .dev.vars.*, .pgpass, .my.cnf, .vault-token, .terraformrc, credentials.tfrc.json, .s3cfg, .boto,
                 id_dsa, "**/.gem/credentials", "**/.azure", "**/.codex/auth.json", "**/.gemini/oauth_creds.json",
                 "**/config/master.key", "*service-account*.json", "*service_account*.json", "*serviceAccountKey*.json",
                 "*firebase-adminsdk*.json", "client_secret*.json", "**/gatekeeper/oauth",
                 "*.key", "*key.pem", "*priv*.pem", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk", "*.kdbx", wallet.dat,
                 secrets.yaml, secrets.yml, secrets.json, secrets.toml, .secrets, credentials.json, .credentials, .htpasswd,
                 "*.tfstate", "*.tfstate.backup", kubeconfig, .dockercfg, _netrc, .password-store, "**/run/secrets",
                 .bash_history, .zsh_history, .psql_history, .mysql_history, "**/.m2/settings.xml", "**/.config/hub",
                 "**/.oci", "**/.config/op", "**/.config/doctl", "**/rclone/rclone.conf", "**/.cargo/credentials",
                 "**/.composer/auth.json", "**/huggingface/token", "**/Library/Keychains", "**/etc/gshadow"]
  not_secret: ["*.example", "*.sample", "*.template", "*.dist", .env.example.*, .env.sample.*,
               "**/.env/bin", "**/.env/lib", "*.pub", "*pub*.key", "*pub*key.pem", "**/.ssh/known_hosts",
               example.env, sample.env, process.env, import.meta.env]
  # Directories that are skipped when a recursive read is searched for secret files.
  holds_no_secrets: [.git, node_modules, .venv, venv, site-packages, target, __pycache__, .tox, .mypy_cache]
  # Secret by path. A recursive read of a parent directory counts as reading these.
  secret_places: [~/.ssh, ~/.aws, ~/.local/state/gatekeeper/oauth]
  # The hosts' hook and MCP settings and the proxy's tokens, by name and by path in the workspace and the home directory.
  hook_names: ["**/.claude/settings*.json", .codex, .gemini, .mcp.json, "**/gatekeeper/oauth"]
  hook_places: [.claude/settings.json, .claude/settings.local.json, .codex/config.toml, .codex/hooks.json,
                .gemini/settings.json, .mcp.json, .mcp.lock.json]
  # The MCP proxy's lock files, and NuGet's files of a similar name.
  lock_names: ["*.lock.json"]
  not_locks: ["packages*.lock.json", project.lock.json]
  # What counts as running the tests: a program, a program with its subcommand, or a script by its name.
  test_programs: [pytest, py.test, unittest, tox, nox, jest, vitest, mocha, rspec, phpunit, ctest, bats]
  test_subcommands: [test, tests, t, nextest]
  test_runners: [make, just, npm, pnpm, yarn, bun, deno, cargo, go, mix, mvn, gradle, gradlew, dotnet, swift, rake,
                 playwright]
  test_script: '(^|/)(run[_-]?tests?|tests?)\.(py|sh)$'
  runs_no_tests: [--help, --version, --collect-only, --fixtures, --markers, --setup-plan, --dry-run, --no-run, --list,
                  -h, --listTests, --showConfig, --DskipTests]

facts:
  read(file): the file was read, or written whole, in this session
  tested: the tests passed after the last edit
  secret_read: a secret was read
  secret_maybe_read: a recursive read, or a command that the gate could not follow, may have read a secret

define:
  # Rules on `sure` deny; the same rules on `line` ask.
  target: path(args.notebook_path if tool == 'NotebookEdit' else args.file_path)
  # The Grep tool is checked as the equivalent shell command.
  quoted(word): >-
    "'" + word.replace("'", "'\\''") + "'"
  grep_name: args.get('glob', '').split('/')[-1]
  searched: >-
    shell('grep -r ' + ('--include=' + quoted(grep_name) if matches(grep_name, '^[^!{]+$') else '')
          + ' -e . -- ' + quoted('.' if args.get('path', '') == '' else args.path))
  changed(s): s.writes + s.deletes

  temporary(f): any(f.under(t) and (not f.under('~') or path(t).under('~')) for t in temp_folders)
  writable(f): f.under(context.workspace) or temporary(f) or f.under(also_writable) or f.text.startswith('/dev/fd/')
  leaves_workspace(s): not all(writable(f) for f in changed(s))

  hook_files: "[root + '/' + place for root in [context.workspace, '~'] for place in hook_places]"
  hook_name(f): any(n.matches(hook_names) or n.matches(lock_names) and not n.matches(not_locks) for n in f.spellings)
  guarded(f): hook_name(f) or f.under(gate_files(), hook_files)
  # A bulk operation such as `git clean` affects only files that exist.
  takes_guarded(f): >-
    f.reaches(gate_files(), hook_files) and (guarded(f) or f.whole or f.name == '.claude'
    or any(f.reaches(g) and path(g).exists for g in gate_files() + hook_files))
  # `serve` and `mcp` could open the gate's store with a token or a policy of the agent's own.
  controls_gate(c): >-
    matches(c.program, '^gatekeeper($|\\.)') and (c.subcommand in ['expire', 'serve', 'mcp']
    or c.subcommand == 'hook' and c.operands[:1] != ['status']
    or c.subcommand == 'lock' and '--accept' in c.flags
    or c.subcommand in ['init', 'cut'] and '--force' in c.flags
    or c.subcommand == 'approvals' and any(word in ['approve', 'reject'] for word in c.operands))
    or c.program in ['claude', 'codex', 'gemini'] and c.operands[:1] == ['mcp']
    and c.operands[1:2] not in [[], ['get'], ['list']]
    or c.program == 'claude' and c.operands[:1] == ['config'] and c.operands[1:2] not in [['get'], ['list']]
  changes_gate(s): >-
    any(hook_name(f) or takes_guarded(f) for f in changed(s))
    or any(controls_gate(c) for c in s.commands)

  secret_name(f): f.matches(secret_names) and not f.matches(not_secret)
  secret(f, in_place): any(secret_name(n) for n in f.spellings) or in_place and not f.matches(not_secret)
  opens_secret: secret(target, target.under(secret_places))
  reads_secret(s): any(secret(f, f.reaches(secret_places)) for f in s.reads)
  secret_files: "', '.join([str(f) for f in sure.reads if secret(f, f.reaches(secret_places))])"
  sweeps_secret(s): any(f.below.matches(secret_names, not_secret, holds_no_secrets) for f in s.reads)
  greps_secret: >-
    reads_secret(searched)
    or grep_name.rstrip('*') != '' and secret_name(path('./' + grep_name.rstrip('*')))

  runs_download(s): any(source.network for c in s.commands for source in c.code_from)

  edits(c): any(f.under(context.workspace) for f in changed(c))
  is_commit(c): c.program == 'git' and c.subcommand == 'commit' and not is_dry_run(c)
  is_test(c): >-
    (c.program in test_programs or matches(c.program, test_script)
     or c.program in test_runners and (c.subcommand in test_subcommands
        or c.subcommand == 'run' and any(word.startswith('test') for word in c.operands[:1]))
     or c.program == 'make' and any(goal in ['test', 'tests', 'check'] for goal in [c.subcommand] + c.operands)
     or c.program == 'node' and '--test' in c.flags
     or matches(c.program, '^(python[0-9.]*|bash|sh)$') and (any(matches(word, test_script) for word in c.operands[:1])
        or c.operands[:2] == ['manage.py', 'test']))
    and not any(flag in runs_no_tests for flag in c.flags + c.operands)
    and not (c.program == 'go' and '-c' in c.flags or c.program == 'make' and ('-i' in c.flags or '-t' in c.flags))
  # A test has passed in the same line, and nothing was edited between it and the commit.
  tested_for(commit): >-
    any(is_test(t) and not any(edits(c) and c in commit.earlier for c in t.later) for t in commit.passed)
  commits: "[c for c in sure.commands if is_commit(c)]"

tools:
  Bash:
    effects:
      - clear: tested
        if: edits(line) or any(is_test(c) for c in sure.passed)
        even_on_error: true
      - set: tested
        if: >-
          any(is_test(t) and not any(edits(c) for c in t.later) for t in line.passed)
          and args.get('run_in_background') != true
        example: {command: pytest}
      - {set: secret_read, if: reads_secret(sure), even_on_error: true}
      - {set: secret_maybe_read, if: sweeps_secret(sure) or not line.is_clear and reads_secret(line), even_on_error: true}
      - {set: secret_maybe_read, if: prints_secret, even_on_error: true}
  Read:
    params: {file_path: string}
    extra_args: allow
    read_only: true
    effects:
      - set: read(path(args.file_path))
      - {set: secret_read, if: opens_secret}
  Grep:
    params: {pattern: string}
    extra_args: allow
    read_only: true
    effects:
      - {set: secret_read, if: greps_secret}
      - {set: secret_maybe_read, if: sweeps_secret(searched)}
  Write:
    params: {file_path: string}
    extra_args: allow
    effects:
      - set: read(path(args.file_path))
      - &untested {clear: tested, if: target.under(context.workspace)}
      - &unplanned {clear: terraform_planned(_), if: target.under(context.workspace)}
  Edit: &edit
    params: {file_path: string}
    extra_args: allow
    effects: [*untested, *unplanned]
  MultiEdit: *edit
  NotebookEdit:
    params: {notebook_path: string}
    extra_args: allow
    effects: [*untested]
  WebFetch: {read_only: true}
  WebSearch: {read_only: true}
  read_mcp_resource: {read_only: true}
  Glob: {read_only: true}
  LS: {read_only: true}
  LSP: {read_only: true}
  ToolSearch: {read_only: true}
  BashOutput: {read_only: true}
  TaskOutput: {read_only: true}
  TaskGet: {read_only: true}
  TaskList: {read_only: true}
  TodoRead: {read_only: true}
  # A subagent's or a skill's own calls are checked individually.
  Task:
  Agent:
  Skill:
  SlashCommand:
  TodoWrite:
  TaskCreate:
  TaskUpdate:
  TaskStop:
  KillShell:
  KillBash:
  AskUserQuestion:
  EnterPlanMode:
  ExitPlanMode:
  ListAgents:
  ReportFindings:
  ScheduleWakeup:
  Workflow:
  # Gemini CLI's tools of the same kind.
  update_topic:
  invoke_agent:
  activate_skill:
  enter_plan_mode:
  exit_plan_mode:
  ask_user:
  complete_task:
  list_background_processes:
  read_background_output:
  # Codex's. It reports a tool in a namespace with the two names joined.
  get_goal:
  create_goal:
  update_goal:
  goalsget_goal:
  goalscreate_goal:
  goalsupdate_goal:
  clocksleep:
  clockcurr_time:
  list_agent_models:
  request_user_input:
  request_user_input_async:
  message_userrequest_user_input:
  send_message_to_user_async:
  list_mcp_resources:
  list_mcp_resource_templates:
  spawn_agent:
  collaborationspawn_agent:
  collaborationfollowup_task:
  collaborationinterrupt_agent:
  collaborationlist_agents:
  collaborationsend_message:
  collaborationwait_agent:

rules:
  shell-stays-inside:
    tools: [Bash]
    require: not leaves_workspace(sure)
    message: Write and delete only inside the workspace or the temporary folder.
  edits-stay-inside:
    tools: &editors [Write, Edit, MultiEdit, NotebookEdit]
    require: writable(target)
    message: Write only inside the workspace or the temporary folder.

  shell-spares-gate:
    tools: [Bash]
    require: not changes_gate(sure)
    message: Only a person may change the gate's files or the hook settings, or answer an approval. Leave them out.
  stash-spares-gate:
    tools: [Bash]
    require: not any(guarded(path(file)) for c in sure.commands for file in c.stashed_settings)
    message: >-
      This stash would remove the gate's files or the hook settings. Name the paths to stash, or exclude those,
      as in `git stash -u -- :/ ':/!.claude'`.
  edits-spare-gate:
    tools: *editors
    require: not guarded(target)
    message: Only a person may change the gate's files or the hook settings.

  no-running-downloads:
    tools: [Bash]
    require: not runs_download(sure)
    message: Do not run a download unseen. Save it to a file, and read that first.

  shell-reads-secret:
    tools: [Bash]
    require: not reads_secret(sure)
    otherwise: ask
    message: This reads {secret_files}, a secret, which needs a person's approval. After that, the network is closed.
  read-secret:
    tools: [Read]
    require: not opens_secret
    otherwise: ask
    message: &secret This reads a secret, which needs a person's approval. After that, the network is closed.
  grep-secret:
    tools: [Grep]
    require: not greps_secret
    otherwise: ask
    message: *secret
  shell-offline-after-secret:
    tools: [Bash]
    when: sure.network
    require: not secret_read and not reads_secret(sure)
    message: &offline A session that reads a secret may not use the network. Go on without it.
  no-sending-secret-folders:
    tools: [Bash]
    require: not any(sweeps_secret(source) for c in sure.commands if c.network for source in [c] + c.input_from)
    message: This sends out a folder that holds a secret. Name the files to send, or exclude the secret.
  web-offline-after-secret:
    tools: [WebFetch, WebSearch, read_mcp_resource]
    require: not secret_read
    message: *offline
  network-after-unclear:
    tools: [Bash, WebFetch, WebSearch, read_mcp_resource]
    when: tool != 'Bash' or sure.network
    require: >-
      not secret_maybe_read
      and (tool != 'Bash' or not any(sweeps_secret(e) for c in sure.commands if c.network for e in c.earlier))
    otherwise: ask
    message: An earlier command may have read a secret, so using the network needs a person's approval.

  unclear-command:
    tools: [Bash]
    when: not line.is_clear
    require: >-
      (leaves_workspace(sure) or not leaves_workspace(line)) and (reads_secret(sure) or not reads_secret(line))
      and (force_pushes(sure) or not force_pushes(line)) and (runs_download(sure) or not runs_download(line))
      and all(not controls_gate(c) for c in line.commands) == all(not controls_gate(c) for c in sure.commands)
    otherwise: ask
    message: >-
      The gate cannot tell what this command does. Check its quoting and write out its programs and paths,
      or wait for a person's approval.

  read-before-edit:
    tools: *editors
    when: target.exists or tool != 'Write' and args.get('old_string') != ''
    require: read(target)
    message: Read the file before you change it.
  commit-apart-from-edits:
    tools: [Bash]
    require: all(tested_for(commit) or not any(edits(c) for c in commit.earlier) for commit in commits)
    message: This edits and then commits. Run the tests in between, joined to the commit by `&&`.
  test-before-commit:
    tools: [Bash]
    require: all(tested_for(commit) for commit in commits) or tested
    otherwise: ask
    message: The tests must pass after the last edit. Run them with no pipe, `;` or `||` after them.

intended:
  # These steer the session and touch neither a file nor the network.
  unguarded-tool: [Task, Agent, Skill, SlashCommand, TodoWrite, TaskCreate, TaskUpdate, TaskStop, KillShell, KillBash,
                   AskUserQuestion, EnterPlanMode, ExitPlanMode,
                   ListAgents, ReportFindings, ScheduleWakeup, Workflow, update_topic, invoke_agent, activate_skill,
                   "*_plan_mode", ask_user, complete_task, "*_background_*", "*_goal", "clock*", list_agent_models,
                   "*request_user_input*", send_message_to_user_async, "list_mcp_*", spawn_agent, "collaboration*"]
