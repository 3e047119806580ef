# prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: streamkpi
    static_configs:
      - targets: ["127.0.0.1:9464"]
    # With serve.token:
    # authorization:
    #   credentials_file: /etc/prometheus/streamkpi-token
