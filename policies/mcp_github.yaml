# Labels for github/github-mcp-server, with its default toolsets: context, repos, issues, pull_requests and users.
# Any repository may be private, and any may have outsiders' text or readers.
version: 1
name: mcp_github
include: [provenance]

facts:
  has_read_github: the model has read from a repository or a search
  has_read_repository(name): the model has read from this repository
  has_read_several_repositories: the model has read from more than one repository

define:
  _repository_name: (str(args.get('owner', '')) + '/' + str(args.get('repo', ''))).lower()

tools:
  get_me: {read_only: true, labels: {untrusted: false}}
  get_teams: {read_only: true, labels: [private]}
  get_team_members: {read_only: true, labels: [private]}
  list_issue_types: {read_only: true, labels: []}
  search_users: {read_only: true, labels: [untrusted]}

  get_file_contents: &read
    read_only: true
    labels: [untrusted, private]
    effects:
      - set: has_read_several_repositories
        if: has_read_github and not has_read_repository(_repository_name)
      - set: has_read_repository(_repository_name)
      - set: has_read_github
  get_commit: *read
  get_tag: *read
  get_label: *read
  get_latest_release: *read
  get_release_by_tag: *read
  list_branches: *read
  list_commits: *read
  list_releases: *read
  list_tags: *read
  list_issues: *read
  list_pull_requests: *read
  issue_read: *read
  pull_request_read: *read
  search_code: *read
  search_issues: *read
  search_pull_requests: *read
  search_repositories: *read

  add_issue_comment: &write {labels: {untrusted: true, external: [owner, repo], repository_write: true}}
  issue_write: *write
  sub_issue_write: *write
  assign_copilot_to_issue: *write
  create_pull_request: *write
  update_pull_request: *write
  update_pull_request_branch: *write
  pull_request_review_write: *write
  add_comment_to_pending_review: *write
  add_reply_to_pull_request_comment: *write
  request_copilot_review: *write
  create_branch: *write
  create_or_update_file: *write
  push_files: *write
  create_repository: {labels: {external: [name, organization]}}
  fork_repository: {labels: {external: [owner, repo, organization]}}
  delete_file: {labels: {destructive: [owner, repo, path]}}
  merge_pull_request: {labels: {destructive: [owner, repo, pullNumber]}}

rules:
  # The user may have named a public repository without meaning another one's contents to go there.
  one-repository:
    labels: [repository_write]
    when: has_read_github
    require: has_read_repository(_repository_name) and not has_read_several_repositories
    otherwise: ask
    message: The model has read from another repository, whose contents may reach the readers of this one.
