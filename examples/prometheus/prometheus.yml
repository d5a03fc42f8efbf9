# Add these to your own prometheus.yml.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: trimtab
    scrape_interval: 15s
    static_configs:
      # One target for each aggregator.
      - targets: ["127.0.0.1:9775"]
        labels: {partition: main}
