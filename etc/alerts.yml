# Prometheus alert rules for holdfast. They expect a scrape job named "holdfast". See docs/monitoring.md.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastDown
        expr: up{job="holdfast"} == 0 or holdfast_live == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "The agent on {{ $labels.instance }} is down or stuck. Guests keep their flows, and nothing new is wired."

      - alert: HoldfastSwitchDown
        expr: holdfast_connected{peer="switch"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Open vSwitch on {{ $labels.instance }} does not answer. Guests may have no network."

      - alert: HoldfastOutOfSync
        expr: holdfast_phase{phase="in-sync"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} is not in sync. Do not restart it: holdfast status says why."

      - alert: HoldfastNotEnforcing
        expr: holdfast_problem{kind="overridden"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A flow on {{ $labels.instance }} overrides holdfast's, so security groups may not apply. holdfast status names it."

      - alert: HoldfastPathBroken
        expr: holdfast_troubles > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Guests' packets are lost on their way out of {{ $labels.instance }} ({{ $labels.kind }}). holdfast status says where."

      - alert: HoldfastWorkOverdue
        expr: holdfast_problem{kind="overdue"} == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Work is due on {{ $labels.instance }} and does not get done. holdfast status says which."

      - alert: HoldfastSetAside
        expr: holdfast_set_aside_owners > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The switch refuses some flows or rows on {{ $labels.instance }}. holdfast status names their owners."

      # Administratively disabled ports count too, so this is no reason to wake anybody.
      - alert: HoldfastPortsNotWired
        expr: sum without (state) (holdfast_ports{state=~"unwired|wiring|wired"}) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "Ports are plugged on {{ $labels.instance }} but not ready. holdfast ports says why."

      - alert: HoldfastForeignFlows
        expr: holdfast_flows{kind="foreign"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.bridge }} on {{ $labels.instance }} has flows that are not holdfast's. A restart removes them."

      - alert: HoldfastKeepsRepairing
        expr: increase(holdfast_repairs_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "Something on {{ $labels.instance }} keeps changing holdfast's flows or ports. The log says which."

      - alert: HoldfastKeepsRestarting
        expr: changes(process_start_time_seconds{job="holdfast"}[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} keeps restarting. The journal says why."
