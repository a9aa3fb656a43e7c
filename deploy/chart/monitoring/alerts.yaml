# Prometheus alert rules. kube-scheduler has many of the same metrics, so each rule names Berth's job.
# docs/operations.md says what to do about each.
groups:
- name: berth
  rules:
  - alert: BerthGone
    expr: absent(berth_build_info{job="berth"})
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of Berth can be scraped. Pods that name it may not be scheduled.
  - alert: BerthNoLeader
    expr: sum by (job) (leader_election_master_status{job="berth"}) == 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: Berth is running, but no replica holds the Lease, so nothing is scheduled.
  - alert: BerthSeveralLeaders
    expr: sum by (job) (leader_election_master_status{job="berth"}) > 1
    for: 2m  # Two scrapes on either side of a handover can both show a leader.
    labels: {severity: critical}
    annotations:
      summary: More than one replica of Berth leads, so nodes may be overfilled.
  - alert: BerthNoStandby
    expr: count by (job) (leader_election_master_status{job="berth"}) == 1  # A shadow has no such series.
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Only one replica of Berth is running.
  - alert: BerthLeaderFlapping
    # A replica that loses the Lease exits, and counts from zero again.
    expr: |
      max by (job) (increase(berth_leader_changes_total{job="berth"}[30m])) > 4
      or sum by (job) (changes(process_start_time_seconds{job="berth"}[30m])) > 3
    labels: {severity: warning}
    annotations:
      summary: Berth keeps changing its leader or restarting.
  - alert: BerthViewStale
    expr: berth_view_stale{job="berth"} == 1
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.instance }} cannot follow the API server, and makes no decisions."
  - alert: BerthSchedulingErrors
    expr: sum by (job, profile) (rate(scheduler_schedule_attempts_total{job="berth", result="error"}[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Rules or binds keep failing for pods of {{ $labels.profile }}.
  - alert: BerthPodsUnschedulable
    # A backlog in the queues is what a busy pool should have.
    expr: |
      sum by (job, instance) (scheduler_pending_pods{job="berth", queue="unschedulable"})
      > (sum by (job, instance) (berth_queue_waiting_pods{job="berth"})
        or sum by (job, instance) (0 * scheduler_pending_pods{job="berth"}))
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: For half an hour there have been pods that fit on no node.
  - alert: BerthOwnRuleRefuses
    expr: sum by (job, rule) (increase(berth_own_rule_refusals_total{job="berth", rule!~"QueueNodes|NewNodes"}[10m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.rule }} keeps pods pending that kube-scheduler would place."
  - alert: BerthGuaranteeUnmet
    # The operator's own label `namespace` renames the metric's to `exported_namespace`.
    expr: |
      berth_queue_unmet{job="berth"} > 0
      and on (job, instance) leader_election_master_status{job="berth"} == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: >-
        Queue {{ or $labels.exported_namespace $labels.namespace }} waits for {{ $value }} {{ $labels.resource }}
        that it is guaranteed.
  - alert: BerthQuotaProblem
    expr: max by (job) (berth_queue_problems{job="berth"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The ElasticQuotas cannot be read, or one is wrong.
  - alert: BerthDeviceAllocatedTwice
    expr: berth_devices_allocated_twice{job="berth"} > 0
    labels: {severity: critical}
    annotations:
      summary: Two claims have the same device. The DeviceAllocatedTwice events name their pods.
  - alert: BerthPlacedOverCap
    expr: sum by (job) (increase(berth_placement_warnings_total{job="berth"}[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: A pod was placed over its failure domain's cap, so one outage may cost its group a majority.
  - alert: BerthGroupAtRisk
    expr: berth_group_at_risk{job="berth", policy!="none"} == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: >-
        {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.group }} would not survive the loss of one
        node or zone.
  - alert: BerthSplitDrifted
    expr: berth_split_drift_pods{job="berth"} > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: >-
        {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.workload }} has {{ $value }} pods outside
        its split.
  - alert: BerthMovesFailing
    expr: sum by (job) (increase(berth_rebalance_moves_total{job="berth", result="failed"}[1h])) > 0
    labels: {severity: warning}
    annotations:
      summary: Berth could not evict a pod, or moving it did not have the result that was proven.
