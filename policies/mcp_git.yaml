# Labels for mcp-server-git. Any contributor writes contents, messages and names. The server cannot push.
version: 1
name: mcp_git
include: [provenance]

tools:
  git_status: &read {read_only: true, labels: [untrusted, private]}
  git_diff_unstaged: *read
  git_diff_staged: *read
  git_diff: *read
  git_log: *read
  git_show: *read
  git_branch: *read

  git_add: {labels: []}
  git_commit: {labels: []}
  git_create_branch: {labels: []}
  git_checkout: {labels: []}      # git refuses to overwrite uncommitted changes
  git_reset: {labels: {destructive: [repo_path]}}

intended:
  unguarded-tool: [git_add, git_commit, git_create_branch, git_checkout]
