groups:
  - name: stallscope
    rules:
      - alert: NoisyNeighbour
        # PromQL cannot compare two labels, so the series in which a cgroup is its own culprit are
        # found by copying the one label over the other.
        expr: |
          rate(stallscope_sched_waited_behind_seconds_total{culprit!="other"}[5m]) > 0.2
          unless on (instance, cgroup, culprit)
          label_replace(stallscope_sched_wait_seconds_count, "culprit", "$1", "cgroup", "(.*)")
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} waits for a CPU behind {{ $labels.culprit }}"
      - alert: ThrottledByQuota
        expr: rate(stallscope_sched_throttled_seconds_total[5m]) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cgroup }} is held back by its CPU quota"
