# Example alert rules for Prometheus. They take the scrape job to be named "pctr", with one pipeline in it.
#
# pctr judges its own health, and `pctr_health` has the result of each check: 1 is a notice, 2 a warning, 3 critical.
# So the thresholds are not repeated here. Every worker reports on the whole pipeline, hence `max by`.
# Each alert's `runbook` names its entry in pctr's manual.
groups:
  - name: pctr
    rules:
      - alert: PctrWorkerDown
        expr: up{job="pctr"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The pctr worker at {{ $labels.instance }} has not answered for 2 minutes, so it may not be scoring or learning."
          action: Look at its log, and start it again.
          runbook: docs/runbook.md#pctrworkerdown

      - alert: PctrNoWorkers
        expr: absent(up{job="pctr"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus finds no pctr worker at all. pctr may be down, and none of its other alerts can fire."
          action: Start a worker with the score or monitor role, and check that the scrape job is named "pctr".
          runbook: docs/runbook.md#pctrnoworkers

      - alert: PctrKafkaUnreachable
        expr: pctr_kafka_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The pctr worker at {{ $labels.instance }} cannot read Kafka. It still scores with its last model, but auctions and callbacks may be failing."
          action: "Check the brokers and the network. The worker's dashboard shows Kafka's error."
          runbook: docs/runbook.md#pctrkafkaunreachable

      - alert: PctrUnhealthy
        expr: max by (job, check) (pctr_health{check!~"kafka|data_lost"}) == 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "pctr has had a critical problem for 5 minutes, and its model may be going stale. The failing check is {{ $labels.check }}."
          action: "Run `pctr status`, or open the dashboard. Each says what is wrong and what to do next."
          runbook: docs/runbook.md#pctrunhealthy

      - alert: PctrNeedsAttention
        expr: max by (job, check) (pctr_health{check!="pinned"}) == 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "pctr has had a warning for 15 minutes. The failing check is {{ $labels.check }}."
          action: "Run `pctr status`, or open the dashboard. Each says what is wrong and what to do next."
          runbook: docs/runbook.md#pctrneedsattention

      # `increase` would miss a series' first value, and records are mostly lost while no worker is being scraped.
      # This fires for an hour whenever the total is other than the last that was known, or none was known.
      - alert: PctrDataLost
        expr: >
          (max by (job) (pctr_lost_records_total) > 0
            unless max by (job) (pctr_lost_records_total)
              == max by (job) (last_over_time(pctr_lost_records_total[1d] offset 1h)))
          or (max by (job) (pctr_partition_resets_total) > 0
            unless max by (job) (pctr_partition_resets_total)
              == max by (job) (last_over_time(pctr_partition_resets_total[1d] offset 1h)))
        labels: {severity: critical}
        annotations:
          summary: "Kafka lost records through retention, or a truncated or recreated partition. pctr has skipped them."
          action: "Run `pctr status` to see the topics and the cause."
          runbook: docs/runbook.md#pctrdatalost

      - alert: PctrStillPinned
        expr: max by (job, model) (pctr_model_pinned_version) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The model {{ $labels.model }} has been pinned to one version for 6 hours, so nothing that it has learned since is served."
          action: "If its newest version is good again, run `pctr model unpin --model {{ $labels.model }}`."
          runbook: docs/runbook.md#pctrstillpinned

      - alert: PctrModelStale
        expr: pctr_model_staleness_seconds > 3600 unless on (job, instance, model) pctr_model_pinned_version > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The scorer at {{ $labels.instance }} is stuck on a version of the model {{ $labels.model }} that is {{ $value | humanizeDuration }} old."
          action: "Open its dashboard, which says whether newer versions are held back, cannot be loaded, or cannot be read from Kafka."
          runbook: docs/runbook.md#pctrmodelstale

      - alert: PctrNoEvents
        expr: max by (job) (pctr_health{check="no_events"}) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "No events have reached pctr for at least 20 minutes, so the model is not learning."
          action: "Check whatever sends them. Drop this rule if your traffic has idle periods."
          runbook: docs/runbook.md#pctrnoevents

      - alert: PctrScoringSlow
        expr: >
          histogram_quantile(0.99, sum by (job, instance, le)
            (rate(pctr_http_request_duration_seconds_bucket{route="/v1/score"}[5m]))) > 0.005
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Scoring is slow at {{ $labels.instance }}. One call in a hundred to /v1/score takes over {{ $value | humanizeDuration }}."
          action: Add a scorer, or give this one a core of its own.
          runbook: docs/runbook.md#pctrscoringslow

      - alert: PctrCallsFailing
        expr: >
          sum by (job, instance, route) (rate(pctr_http_requests_total{route=~"/v1/.*", status=~"5.."}[5m]))
          / sum by (job, instance, route) (rate(pctr_http_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.route }} at {{ $labels.instance }} are failing with a server error."
          action: "Look at that worker's log. Auctions and callbacks fail while Kafka cannot be written to."
          runbook: docs/runbook.md#pctrcallsfailing
