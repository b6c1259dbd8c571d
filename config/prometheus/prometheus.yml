# A whole configuration for a Prometheus on roosterd's host, or two blocks to copy into yours.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: roosterd  # the alert RoosterdDown looks for this name
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9400"]  # metrics.listen
