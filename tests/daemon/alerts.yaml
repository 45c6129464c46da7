# Each alert stays quiet on a sound fleet, and fires on its own fault. promtool runs this file.
rule_files: [../../etc/prometheus-rules.yaml]
evaluation_interval: 1m
tests:
  - name: a sound fleet with one daemon away, a few refusals and no free GPU raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="scheduler-service", instance="a"}', values: 1x60}
      - {series: 'up{job="scheduler-service", instance="b"}', values: 0x60}
      - {series: scheduler_healthy, values: 1x58 0 0}
      - {series: scheduler_placement_up, values: 1x60}
      - {series: scheduler_cells_down, values: 0x60}
      - {series: scheduler_view_age_seconds, values: 15x60}
      - {series: 'scheduler_calls_total{method="select_destinations", outcome="ok"}', values: 0+100x60}
      - {series: 'scheduler_calls_total{method="select_destinations", outcome="NoValidHost"}', values: 0+50x60}
      - {series: 'scheduler_calls_total{method="select_destinations", outcome="Unavailable"}', values: 0+1x60}
      - {series: 'scheduler_call_seconds_bucket{method="select_destinations", le="2.5"}', values: 0+99x60}
      - {series: 'scheduler_call_seconds_bucket{method="select_destinations", le="+Inf"}', values: 0+100x60}
      - {series: 'scheduler_requests_refused_total{cause="VCPU"}', values: 96x55 98x4}
      - {series: 'scheduler_zone_free{zone="east", resource_class="VCPU"}', values: 20x60}
      - {series: 'scheduler_zone_capacity{zone="east", resource_class="VCPU"}', values: 100x60}
      - {series: 'scheduler_zone_free{zone="east", resource_class="PGPU"}', values: 0x60}
      - {series: 'scheduler_zone_capacity{zone="east", resource_class="PGPU"}', values: 8x60}
      - {series: 'scheduler_zone_hosts{zone="east", state="usable"}', values: 3x60}
      - {series: 'scheduler_zone_hosts{zone="east", state="unusable"}', values: 0x60}
      - {series: 'scheduler_hosts{state="down"}', values: 0x55 1x4}
      - {series: scheduler_hosts_overfull, values: 0x60}
      - {series: 'scheduler_audit_findings{kind="conflict"}', values: 0x50 1x9}
      - {series: 'scheduler_claims_lapsed_total{kind="move"}', values: 3x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 60m, exp_samples: []}

  - name: each fault raises its alert once, though two daemons report it
    interval: 1m
    input_series:
      - {series: 'up{job="scheduler-service"}', values: 0x30}
      - {series: 'scheduler_healthy{instance="a"}', values: 0x30}
      - {series: 'scheduler_placement_up{instance="a"}', values: 0x30}
      - {series: 'scheduler_cells_down{instance="a"}', values: 1x30}
      - {series: 'scheduler_view_age_seconds{instance="a"}', values: 0+60x30}
      - {series: 'scheduler_calls_total{method="select_destinations", outcome="ok"}', values: 0+90x30}
      - {series: 'scheduler_calls_total{method="select_destinations", outcome="Unavailable"}', values: 0+10x30}
      - {series: 'scheduler_call_seconds_bucket{method="select_destinations", le="2.5"}', values: 0+80x30}
      - {series: 'scheduler_call_seconds_bucket{method="select_destinations", le="10.0"}', values: 0+100x30}
      - {series: 'scheduler_call_seconds_bucket{method="select_destinations", le="+Inf"}', values: 0+100x30}
      - {series: 'scheduler_requests_refused_total{cause="MEMORY_MB", zone="west"}', values: _x28 96x2}
      - {series: 'scheduler_requests_refused_total{cause="traits"}', values: 0+1x30}
      - {series: 'scheduler_zone_free{instance="a", zone="west", resource_class="VCPU"}', values: 5x30}
      - {series: 'scheduler_zone_free{instance="b", zone="west", resource_class="VCPU"}', values: 5x30}
      - {series: 'scheduler_zone_capacity{instance="a", zone="west", resource_class="VCPU"}', values: 100x30}
      - {series: 'scheduler_zone_capacity{instance="b", zone="west", resource_class="VCPU"}', values: 100x30}
      - {series: 'scheduler_zone_hosts{zone="north", state="usable"}', values: 0x30}
      - {series: 'scheduler_hosts{instance="a", state="down"}', values: 2x30}
      - {series: 'scheduler_hosts{instance="b", state="down"}', values: 2x30}
      - {series: scheduler_hosts_overfull, values: 1x30}
      - {series: 'scheduler_audit_findings{kind="overfull"}', values: 1x30}
      - {series: 'scheduler_audit_findings{kind="broken_group"}', values: 1x30}
      - {series: 'scheduler_claims_lapsed_total{kind="move"}', values: 0x20 1x9}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SchedulerDown"}', value: 1}
          - {labels: '{alertname="SchedulerUnhealthy"}', value: 1}
          - {labels: '{alertname="SchedulerPlacementDown"}', value: 1}
          - {labels: '{alertname="SchedulerCellDown"}', value: 1}
          - {labels: '{alertname="SchedulerViewStale"}', value: 1}
          - {labels: '{alertname="SchedulerCallsFailing"}', value: 1}
          - {labels: '{alertname="SchedulerSlow"}', value: 1}
          - {labels: '{alertname="SchedulerRefusing"}', value: 2}
          - {labels: '{alertname="SchedulerZoneNearlyFull"}', value: 1}
          - {labels: '{alertname="SchedulerZoneUnusable"}', value: 1}
          - {labels: '{alertname="SchedulerHostsDown"}', value: 1}
          - {labels: '{alertname="SchedulerHostsOverfull"}', value: 1}
          - {labels: '{alertname="SchedulerAuditFindings"}', value: 1}
          - {labels: '{alertname="SchedulerClaimsLapsing"}', value: 1}
    alert_rule_test:
      - alertname: SchedulerRefusing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cause: MEMORY_MB, zone: west}
            exp_annotations: {summary: 96 requests for zone west were refused for MEMORY_MB in 15 minutes.}
          - exp_labels: {severity: warning, cause: traits}
            exp_annotations: {summary: 15 requests were refused for traits in 15 minutes.}
      - alertname: SchedulerZoneNearlyFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, zone: west, resource_class: VCPU}
            exp_annotations: {summary: Zone west has 5% of its VCPU free.}
