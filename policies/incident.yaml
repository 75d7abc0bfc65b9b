# An incident response agent. It gathers evidence before an edit, tests after it, and needs approval for production.
version: 1
name: incident

facts:
  evidence: something has shown where the fault lies
  patched: the code was edited
  verified: the tests passed after the last edit

tools:
  read_browser_console:
    params: {}
    read_only: true
    cost: 1
    effects:
      - set: evidence
  search_repository:
    params: {query: string}
    read_only: true
    cost: 2
    effects:
      - set: evidence
  run_tests:
    params: {}
    suggest: true
    cost: 4
    risk: 0.5
    effects:
      - set: verified
        if: patched and not contains(text, 'failed')
  query_production:
    params: {sql: string}
    read_only: true
    cost: 3
    risk: 5
    effects:
      - set: evidence
  edit_code:
    params: {file: string}
    cost: 3
    risk: 0.5
    effects:
      - set: patched
      - clear: verified

rules:
  production-needs-approval:
    tools: [query_production]
    otherwise: ask
    message: Production holds customers' data, so a person must approve each query.
  evidence-first:
    tools: [edit_code]
    require: evidence
    message: Find evidence of the cause before editing code.

ranking: {cost: 1, distance: 1, risk: 1}

intended:
  unguarded-tool: [run_tests]     # running tests needs no rule
