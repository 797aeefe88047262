# For `promtool test rules`: which alerts fire for a host that is well, and for one where all is wrong.
rule_files:
  - ../../../etc/alerts.yml
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="holdfast",instance="well"}', values: 1+0x40 }
      - { series: 'holdfast_live{instance="well"}', values: 1+0x40 }
      - { series: 'holdfast_connected{instance="well",peer="switch"}', values: 1+0x40 }
      - { series: 'holdfast_phase{instance="well",phase="in-sync"}', values: 1+0x34 0+0x5 }
      - { series: 'holdfast_phase{instance="well",phase="holding"}', values: 0+0x34 1+0x5 }
      - { series: 'holdfast_problem{instance="well",kind="overridden"}', values: 0+0x40 }
      - { series: 'holdfast_problem{instance="well",kind="overdue"}', values: 0+0x39 1 }
      - { series: 'holdfast_set_aside_owners{instance="well"}', values: 0+0x40 }
      - { series: 'holdfast_ports{instance="well",state="up"}', values: 9+0x40 }
      - { series: 'holdfast_flows{instance="well",bridge="br-int",kind="own"}', values: 99+0x40 }
      - { series: 'holdfast_repairs_total{instance="well"}', values: 0+0x34 1+0x5 }
      - { series: 'process_start_time_seconds{job="holdfast",instance="well"}', values: 1+0x34 2+0x5 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: [] }

  - interval: 1m
    input_series:
      - { series: 'up{job="holdfast",instance="ill"}', values: 0+0x40 }
      - { series: 'holdfast_connected{instance="ill",peer="switch"}', values: 0+0x40 }
      - { series: 'holdfast_phase{instance="ill",phase="in-sync"}', values: 0+0x40 }
      - { series: 'holdfast_problem{instance="ill",kind="overridden"}', values: 1+0x40 }
      - { series: 'holdfast_problem{instance="ill",kind="overdue"}', values: 1+0x40 }
      - { series: 'holdfast_set_aside_owners{instance="ill"}', values: 1+0x40 }
      - { series: 'holdfast_ports{instance="ill",state="unwired"}', values: 1+0x40 }
      - { series: 'holdfast_flows{instance="ill",bridge="br-int",kind="foreign"}', values: 1+0x40 }
      - { series: 'holdfast_repairs_total{instance="ill"}', values: 0+1x40 }
      - { series: 'process_start_time_seconds{job="holdfast",instance="ill"}', values: 0+60x40 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{ labels: "{}", value: 10 }]
