# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'stallscope_sched_wait_seconds_count{cgroup="/web"}', values: 0+900x20}
      - {series: 'stallscope_sched_waited_behind_seconds_total{cgroup="/web",culprit="/batch"}', values: 0+30x20}
      - {series: 'stallscope_sched_waited_behind_seconds_total{cgroup="/web",culprit="/web"}', values: 0+30x20}
      - {series: 'stallscope_sched_waited_behind_seconds_total{cgroup="/web",culprit="/cron"}', values: 0+1x20}
      - {series: 'stallscope_sched_throttled_seconds_total{cgroup="/web"}', values: 0+0x20}
      - {series: 'stallscope_sched_throttled_seconds_total{cgroup="/batch"}', values: 0+30x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: NoisyNeighbour
        exp_alerts:
          - exp_labels: {severity: warning, cgroup: /web, culprit: /batch}
            exp_annotations: {summary: /web waits for a CPU behind /batch}
      - eval_time: 20m
        alertname: ThrottledByQuota
        exp_alerts:
          - exp_labels: {severity: warning, cgroup: /batch}
            exp_annotations: {summary: /batch is held back by its CPU quota}
