# Alert rules for Prometheus. Add this file to rule_files, and scrape each daemon's metrics_bind
# under the job name scheduler-service. docs/monitoring.rst says what to do about each alert.
#
# Every daemon reports the same fleet, so the rules take the greatest of its gauges. Each daemon
# counts only its own calls, so the rules add the counters up.
groups:
  - name: scheduler-service
    rules:
      - alert: SchedulerDown
        expr: absent(up{job="scheduler-service"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No scheduler daemon can be scraped.

      - alert: SchedulerUnhealthy
        expr: scheduler_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The daemon at {{ $labels.instance }} is unhealthy, and its /healthz says why.

      - alert: SchedulerPlacementDown
        expr: scheduler_placement_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Placement does not answer the daemon at {{ $labels.instance }}.

      - alert: SchedulerCellDown
        expr: scheduler_cells_down > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A cell's database does not answer the daemon at {{ $labels.instance }}.

      - alert: SchedulerViewStale
        expr: scheduler_view_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} last read the fleet {{ $value | humanizeDuration }} ago.

      - alert: SchedulerCallsFailing
        expr: |
          sum by (job) (rate(scheduler_calls_total{method="select_destinations", outcome!~"ok|NoValidHost|InvalidRequest"}[5m]))
            / sum by (job) (rate(scheduler_calls_total{method="select_destinations"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: More than one placement in twenty fails, for a reason other than a refusal or bad input.

      - alert: SchedulerSlow
        expr: |
          histogram_quantile(0.95, sum by (job, method, le) (
            rate(scheduler_call_seconds_bucket{method="select_destinations"}[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One placement in twenty takes longer than 2.5 seconds.

      # A series begins at its first refusal, which increase() would miss. So a new one counts whole.
      - alert: SchedulerRefusing
        expr: |
          sum by (job, cause, zone) (
            (scheduler_requests_refused_total unless scheduler_requests_refused_total offset 15m)
              or increase(scheduler_requests_refused_total[15m])) >= 5
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | printf "%.0f" }} requests{{ with $labels.zone }} for zone {{ . }}{{ end }}
            were refused for {{ $labels.cause }} in 15 minutes.

      - alert: SchedulerZoneNearlyFull
        expr: |
          max by (job, zone, resource_class) (
            scheduler_zone_free{resource_class=~"VCPU|PCPU|MEMORY_MB|DISK_GB"} / scheduler_zone_capacity) < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Zone {{ $labels.zone }} has {{ $value | humanizePercentage }} of its
            {{ $labels.resource_class }} free.

      - alert: SchedulerZoneUnusable
        expr: max by (job, zone) (scheduler_zone_hosts{state="usable"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Every host in zone {{ $labels.zone }} is down or disabled.

      - alert: SchedulerHostsDown
        expr: max by (job) (scheduler_hosts{state="down"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Hosts are down: {{ $value }}."

      - alert: SchedulerHostsOverfull
        expr: max by (job) (scheduler_hosts_overfull) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Hosts hold more than their capacity: {{ $value }}."

      # The two kinds that are left out have alerts of their own, above.
      - alert: SchedulerAuditFindings
        expr: max by (job, kind) (scheduler_audit_findings{kind!~"host_down|overfull"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The audit has findings of the kind {{ $labels.kind }}: {{ $value }}."

      - alert: SchedulerClaimsLapsing
        expr: sum by (job, kind) (increase(scheduler_claims_lapsed_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The claim of a {{ $labels.kind }} lapsed, as its caller never confirmed it.
