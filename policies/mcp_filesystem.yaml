# Labels for @modelcontextprotocol/server-filesystem. A file, and its name, may have come from anyone.
version: 1
name: mcp_filesystem
include: [provenance]

tools:
  read_file: &read {read_only: true, labels: [untrusted, private]}
  read_text_file: *read
  read_media_file: *read
  read_multiple_files: *read
  list_directory: *read
  list_directory_with_sizes: *read
  directory_tree: *read
  search_files: *read
  get_file_info: {read_only: true, labels: []}
  list_allowed_directories: {read_only: true, labels: {untrusted: false}}

  create_directory: {labels: []}
  write_file: {labels: {destructive: [path]}}
  edit_file: {labels: {destructive: [path], untrusted: true, private: true}}   # it returns a diff
  move_file: {labels: {destructive: [source, destination]}}

intended:
  unguarded-tool: [create_directory]
