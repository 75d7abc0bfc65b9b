# Prometheus alert rules. The thresholds are starting points.
groups:
  - name: gatekeeper
    rules:
      - alert: GatekeeperFailing
        expr: sum by (policy) (increase(gatekeeper_blocks_total{rule="gate.failure"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The gate for {{ $labels.policy }} cannot decide. Check its store and its trace file.
      - alert: GatekeeperStoreDown
        expr: min by (policy) (gatekeeper_store_up) < 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store for {{ $labels.policy }} cannot be read.
      - alert: GatekeeperManyDenials
        expr: >-
          sum by (policy) (rate(gatekeeper_decisions_total{verdict="deny"}[15m]))
          / sum by (policy) (rate(gatekeeper_decisions_total[15m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy }} denies {{ $value | humanizePercentage }} of calls."
      - alert: GatekeeperSlow
        expr: >-
          histogram_quantile(0.99, sum by (policy, le) (rate(gatekeeper_decision_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One decision in 100 under {{ $labels.policy }} takes {{ $value | humanizeDuration }} or more.
      - alert: GatekeeperApprovalWaiting
        expr: max by (policy) (gatekeeper_approvals_oldest_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: A call under {{ $labels.policy }} has waited {{ $value | humanizeDuration }} for a person.
      - alert: GatekeeperLimitNearlyUsed
        expr: sum by (policy, limit) (increase(gatekeeper_limit_checks_total{used=~"80|100"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: The limit {{ $labels.limit }} is at least 80% used, for some session or key.
      - alert: GatekeeperOutcomesLost
        expr: sum by (policy, tool) (increase(gatekeeper_outcomes_total{outcome="lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: It is not known whether a call of {{ $labels.tool }} took effect.
      - alert: GatekeeperPolicyStale
        expr: max by (policy) (gatekeeper_policy_stale) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A changed file of {{ $labels.policy }} could not be loaded, so the old policy is still in use.
