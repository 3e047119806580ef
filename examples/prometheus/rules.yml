# The first rule passes on streamkpi's own alerts. The rest watch what it cannot: itself.
groups:
  - name: streamkpi
    rules:
      - alert: ModelAlert
        expr: streamkpi_alert_state{state="firing"} == 1
        annotations:
          summary: "The rule {{ $labels.rule }} is firing for {{ $labels.model }}."

      - alert: MonitorFailed
        expr: streamkpi_failed == 1
        for: 1m
        annotations:
          summary: "The monitor of {{ $labels.model }} has failed, and needs a repair. Its dashboard says why."

      - alert: MonitorDown
        expr: up{job="streamkpi"} == 0 or (streamkpi_running == 0 unless streamkpi_failed == 1)
        for: 5m
        annotations:
          summary: "The monitor {{ with $labels.model }}of {{ . }} {{ end }}at {{ $labels.instance }} is not running, so no alert can open."

      - alert: MonitorSourceDown
        expr: streamkpi_source_up == 0
        for: 5m
        annotations:
          summary: "The {{ $labels.source }} of {{ $labels.model }} cannot be reached."

      - alert: MonitorFallsBehind
        expr: streamkpi_lag_records > 100000 and deriv(streamkpi_lag_records[15m]) > 0
        for: 15m
        annotations:
          summary: "{{ $labels.model }} is {{ $value | humanize }} records behind, and losing ground."

      - alert: RulesFallBehind
        expr: max without (rule) (streamkpi_rule_lag_seconds) > 0
        for: 15m
        annotations:
          summary: "The rules of {{ $labels.model }} are {{ $value | humanizeDuration }} behind, so its alerts come late."

      - alert: RecordsRejected
        expr: >
          sum without (fate) (rate(streamkpi_records_total{fate="rejected"}[15m]))
          > 0.01 * rate(streamkpi_predictions_total[15m])
        for: 15m
        annotations:
          summary: "{{ $labels.model }} rejects over 1% of its records. `streamkpi rejects` says why."
