# Example alert rules for Prometheus. They take the scrape job to be named "pctr", with one pipeline in it.
#
# pctr judges its own health, and `pctr_health` has the result of each check: 1 is a notice, 2 a warning, 3 critical.
# So the thresholds are not repeated here. Every worker reports on the whole pipeline, hence `max by`.
groups:
  - name: pctr
    rules:
      - alert: PctrWorkerDown
        expr: up{job="pctr"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The pctr worker at {{ $labels.instance }} does not answer."
          action: Look at its log, and start it again.

      - alert: PctrNoWorkers
        expr: absent(up{job="pctr"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no pctr worker, so no other alert can fire.
          action: Start a worker with the score or monitor role, and check that the scrape job is named "pctr".

      - alert: PctrKafkaUnreachable
        expr: pctr_kafka_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read Kafka. It still scores, with the last version that it had."
          action: Its dashboard has the error, and the age of that version.

      - alert: PctrUnhealthy
        expr: max by (job, check) (pctr_health{check!~"kafka|data_lost"}) == 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "pctr fails its {{ $labels.check }} check."
          action: The dashboard and `pctr status` give the reason and the next step.

      - alert: PctrNeedsAttention
        expr: max by (job, check) (pctr_health{check!="pinned"}) == 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "pctr has a warning from its {{ $labels.check }} check."
          action: The dashboard and `pctr status` give the reason and the next step.

      # Not `increase`, which is blind to a series' first value: records are mostly lost while no worker is scraped.
      # This fires for an hour whenever the total is other than the last that was known, or none was known.
      - alert: PctrDataLost
        expr: >
          max by (job) (pctr_lost_records_total) > 0
          unless max by (job) (pctr_lost_records_total)
            == max by (job) (last_over_time(pctr_lost_records_total[1d] offset 1h))
        labels: {severity: critical}
        annotations:
          summary: Retention deleted records before pctr had read them.
          action: "`pctr status` names the topics. Raise their retention.ms."

      - alert: PctrStillPinned
        expr: max by (job, model) (pctr_model_pinned_version) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The model {{ $labels.model }} has been pinned for six hours."
          action: "If its newest version is good again: pctr model unpin --model {{ $labels.model }}"

      - alert: PctrModelStale
        expr: pctr_model_staleness_seconds > 3600 unless on (job, instance, model) pctr_model_pinned_version > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves a version of {{ $labels.model }} that is {{ $value | humanizeDuration }} old."
          action: Its dashboard says whether newer ones are held, or Kafka cannot be read.

      - alert: PctrNoEvents
        expr: max by (job) (pctr_health{check="no_events"}) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: No events are reaching pctr.
          action: Check their senders. Drop this rule if your traffic has lulls.

      - alert: PctrScoringSlow
        expr: >
          histogram_quantile(0.99, sum by (job, instance, le)
            (rate(pctr_http_request_duration_seconds_bucket{route="/v1/score"}[5m]))) > 0.005
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One call in a hundred to /v1/score at {{ $labels.instance }} takes over {{ $value | humanizeDuration }}."
          action: Add a scorer, or give this one a core of its own.

      - alert: PctrCallsFailing
        expr: >
          sum by (job, instance, route) (rate(pctr_http_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
          / sum by (job, instance, route) (rate(pctr_http_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.route }} at {{ $labels.instance }} fail."
          action: Look at its log. Auctions and callbacks fail while Kafka cannot be written to.
