rule_files: [../../examples/prometheus/alerts.yml]
tests:
  # Each alert has one series that fires it, and one that does not.
  - interval: 1m
    input_series:
      - {series: 'up{job="trimtab", instance="a"}', values: 0x50}
      - {series: 'up{job="trimtab", instance="b"}', values: 1x50}
      - {series: 'trimtab_aggregator_store_failing{instance="a"}', values: 1x50}
      - {series: 'trimtab_aggregator_store_failing{instance="b"}', values: 0x50}
      - {series: 'trimtab_node_last_seen_timestamp_seconds{node="a"}', values: 0x50}
      - {series: 'trimtab_node_last_seen_timestamp_seconds{node="b"}', values: 0+60x50}
      - {series: 'trimtab_agent_dropped_samples_total{node="a"}', values: 0+5x50}
      - {series: 'trimtab_agent_dropped_samples_total{node="b"}', values: 7x50}
      - {series: 'trimtab_refusals_total{instance="a", kind="key"}', values: 0+6x50}
      - {series: 'trimtab_refusals_total{instance="a", kind="setting"}', values: 0+6x50}
      - {series: 'trimtab_job_cpu_seconds_total{jobid="s1", node="a"}', values: 0+60x50}
      - {series: 'trimtab_job_cpu_seconds_total{jobid="s2", node="a"}', values: 0+400x50}
      - {series: 'trimtab_job_allocated_cpus{jobid="s1"}', values: 8x50}
      - {series: 'trimtab_job_allocated_cpus{jobid="s2"}', values: 8x50}
      - {series: 'trimtab_job_info{jobid="s1", user="ada", program="x"}', values: 1x50}
      - {series: 'trimtab_job_info{jobid="s2", user="bob", program="x"}', values: 1x50}
      - {series: 'trimtab_job_finding_degree{jobid="s1", kind="stacked"}', values: 1x50}
      - {series: 'trimtab_job_finding_degree{jobid="s2", kind="hung"}', values: 1x50}
      - {series: 'trimtab_node_slow{node="a"}', values: 1x50}
      - {series: 'trimtab_node_slow{node="b"}', values: 0x50}
    alert_rule_test:
      - eval_time: 45m
        alertname: TrimtabAggregatorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: trimtab, instance: a}
            exp_annotations: {summary: "The aggregator at a is down, so its agents are spooling."}
      - eval_time: 45m
        alertname: TrimtabStoreFailing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The aggregator at a cannot write its store."}
      - eval_time: 45m
        alertname: TrimtabNodeSilent
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The agent on a has stopped reporting."}
      - eval_time: 45m
        alertname: TrimtabSamplesDropped
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "The spool on a filled up, and samples were dropped."}
      - eval_time: 45m
        alertname: TrimtabRefusals
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, kind: key}
            exp_annotations: {summary: "Many refusals (key); see the audit log on a."}
      - eval_time: 45m
        alertname: TrimtabJobWastesCpus
        exp_alerts:
          - exp_labels: {severity: info, jobid: s1, user: ada}
            exp_annotations: {summary: "Job s1 of ada uses under a quarter of its CPUs."}
      - eval_time: 45m
        alertname: TrimtabJobInTrouble
        exp_alerts:
          - exp_labels: {severity: warning, jobid: s2, user: bob, kind: hung}
            exp_annotations: {summary: "Job s2 of bob has the finding hung."}
      - eval_time: 45m
        alertname: TrimtabNodeSlow
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations: {summary: "Jobs on a are steadily slower than on its peers; see `trimtab nodes`."}
