# Labels for @playwright/mcp, with its default capabilities. Any result may quote the page, which may be behind a login.
version: 1
name: mcp_playwright
include: [provenance]

tools:
  browser_snapshot: &read {read_only: true, labels: [untrusted, private]}
  browser_find: *read
  browser_take_screenshot: *read
  browser_console_messages: *read
  browser_network_requests: *read
  browser_network_request: *read
  browser_wait_for: *read

  browser_navigate: &navigate {labels: {untrusted: true, private: true, external: [url]}}
  browser_tabs: *navigate
  browser_navigate_back: &view {labels: [untrusted, private]}
  browser_hover: *view
  browser_resize: *view
  browser_emulate_media: *view
  browser_close: *view

  # The page receives the input, and no argument shows which page that is.
  browser_type: &input {labels: [untrusted, private, external]}
  browser_fill_form: *input
  browser_select_option: *input
  browser_press_key: *input
  browser_file_upload: *input
  browser_drop: *input
  browser_handle_dialog: *input
  browser_evaluate: *input
  browser_run_code_unsafe: *input
  # A click may buy or delete, and the page chooses what each element is called.
  browser_click: &click {labels: [untrusted, private, destructive]}
  browser_drag: *click

intended:
  unguarded-tool: [browser_navigate_back, browser_hover, browser_resize, browser_emulate_media, browser_close]
