groups:
  - name: trimtab
    rules:
      - alert: TrimtabAggregatorDown
        expr: up{job="trimtab"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The aggregator at {{ $labels.instance }} is down, so its agents are spooling."}
      - alert: TrimtabStoreFailing
        expr: trimtab_aggregator_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The aggregator at {{ $labels.instance }} cannot write its store."}
      - alert: TrimtabNodeSilent
        expr: time() - trimtab_node_last_seen_timestamp_seconds > 120
        labels: {severity: warning}
        annotations: {summary: "The agent on {{ $labels.node }} has stopped reporting."}
      - alert: TrimtabSamplesDropped
        expr: increase(trimtab_agent_dropped_samples_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The spool on {{ $labels.node }} filled up, and samples were dropped."}
      - alert: TrimtabRefusals
        expr: increase(trimtab_refusals_total{kind!="setting"}[10m]) > 20
        labels: {severity: warning}
        annotations: {summary: "Many refusals ({{ $labels.kind }}); see the audit log on {{ $labels.instance }}."}
      - alert: TrimtabJobWastesCpus
        expr: >
          (sum by (jobid) (rate(trimtab_job_cpu_seconds_total[10m])) / sum by (jobid) (trimtab_job_allocated_cpus) < 0.25
          and sum by (jobid) (trimtab_job_allocated_cpus) >= 4)
          * on (jobid) group_left (user) max by (jobid, user) (trimtab_job_info)
        for: 30m
        labels: {severity: info}
        annotations: {summary: "Job {{ $labels.jobid }} of {{ $labels.user }} uses under a quarter of its CPUs."}
      - alert: TrimtabJobInTrouble
        expr: >
          trimtab_job_finding_degree{kind=~"hung|memory_growth"}
          * on (jobid) group_left (user) max by (jobid, user) (trimtab_job_info)
        labels: {severity: warning}
        annotations: {summary: "Job {{ $labels.jobid }} of {{ $labels.user }} has the finding {{ $labels.kind }}."}
      - alert: TrimtabNodeSlow
        expr: trimtab_node_slow == 1
        labels: {severity: warning}
        annotations: {summary: "Jobs on {{ $labels.node }} are steadily slower than on its peers; see `trimtab nodes`."}
