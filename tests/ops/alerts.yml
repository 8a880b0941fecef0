# For `promtool test rules`. The worker "well" must set nothing off, and the worker "ill" everything.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pctr", instance="well"}', values: 1+0x400}
      - {series: 'pctr_kafka_up{job="pctr", instance="well"}', values: 1 0 1+0x400}
      - {series: 'pctr_health{job="pctr", instance="well", check="held"}', values: 0+0x25 2+0x3 0+0x400}
      - {series: 'pctr_health{job="pctr", instance="well", check="data_lost"}', values: 1+0x400}
      - {series: 'pctr_health{job="pctr", instance="well", check="pinned"}', values: 2+0x400}
      - {series: 'pctr_lost_records_total{job="pctr", instance="well"}', values: 0+0x400}
      - {series: 'pctr_model_pinned_version{job="pctr", instance="well", model="default"}', values: 9+0x400}
      - {series: 'pctr_model_staleness_seconds{job="pctr", instance="well", model="default"}', values: 4000+60x400}
      - {series: 'pctr_http_requests_total{job="pctr", instance="well", route="/v1/score", status="400"}', values: 0+60x400}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 29m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 370m
        exp_samples: [{labels: '{alertname="PctrStillPinned"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="pctr", instance="gone"}', values: 0+0x30}
      - {series: 'pctr_kafka_up{job="pctr", instance="ill"}', values: 0+0x30}
      - {series: 'pctr_health{job="pctr", instance="ill", check="kafka"}', values: 3+0x30}
      - {series: 'pctr_health{job="pctr", instance="ill", check="clicks_stopped"}', values: 3+0x30}
      - {series: 'pctr_health{job="pctr", instance="other", check="clicks_stopped"}', values: 3+0x30}
      - {series: 'pctr_health{job="pctr", instance="ill", check="lag"}', values: 2+0x30}
      - {series: 'pctr_health{job="pctr", instance="ill", check="no_events"}', values: 1+0x30}
      - {series: 'pctr_lost_records_total{job="pctr", instance="ill"}', values: 0+0x10 7+0x20}
      - {series: 'pctr_model_pinned_version{job="pctr", instance="ill", model="default"}', values: 0+0x30}
      - {series: 'pctr_model_staleness_seconds{job="pctr", instance="ill", model="default"}', values: 4000+60x30}
      - {series: 'pctr_http_requests_total{job="pctr", instance="ill", route="/v1/auction", status="200"}', values: 0+60x30}
      - {series: 'pctr_http_requests_total{job="pctr", instance="ill", route="/v1/auction", status="503"}', values: 0+6x30}
      - {series: 'pctr_http_request_duration_seconds_bucket{job="pctr", instance="ill", route="/v1/score", le="0.005"}', values: 0+90x30}
      - {series: 'pctr_http_request_duration_seconds_bucket{job="pctr", instance="ill", route="/v1/score", le="0.01"}', values: 0+100x30}
      - {series: 'pctr_http_request_duration_seconds_bucket{job="pctr", instance="ill", route="/v1/score", le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="PctrWorkerDown"}', value: 1}
          - {labels: '{alertname="PctrKafkaUnreachable"}', value: 1}
          - {labels: '{alertname="PctrUnhealthy"}', value: 1}
          - {labels: '{alertname="PctrNeedsAttention"}', value: 1}
          - {labels: '{alertname="PctrDataLost"}', value: 1}
          - {labels: '{alertname="PctrModelStale"}', value: 1}
          - {labels: '{alertname="PctrNoEvents"}', value: 1}
          - {labels: '{alertname="PctrScoringSlow"}', value: 1}
          - {labels: '{alertname="PctrCallsFailing"}', value: 1}

  # Each job is a pipeline that loses records in its own way. The alert lasts for an hour from when a loss is first seen.
  - interval: 10m
    input_series:
      - {series: 'pctr_lost_records_total{job="nothing", instance="a"}', values: 0+0x40}
      - {series: 'pctr_lost_records_total{job="before the first scrape", instance="a"}', values: 7+0x40}
      - {series: 'pctr_lost_records_total{job="while watched", instance="a"}', values: 0+0x19 7+0x20}
      - {series: 'pctr_partition_resets_total{job="nothing", instance="a"}', values: 0+0x40}
      - {series: 'pctr_partition_resets_total{job="truncated", instance="a"}', values: 0+0x19 1+0x20}
      - {series: 'pctr_lost_records_total{job="while down", instance="a"}', values: 7+0x7 _x12 9+0x20}
      - {series: 'pctr_lost_records_total{job="between workers", instance="a"}', values: 0+0x19}
      - {series: 'pctr_lost_records_total{job="between workers", instance="b"}', values: _x20 7+0x20}
      - {series: 'pctr_lost_records_total{job="after starting over", instance="a"}', values: 7+0x7 0+0x11 3+0x20}
      - {series: 'pctr_lost_records_total{job="no more after a gap", instance="a"}', values: 7+0x7}
      - {series: 'pctr_lost_records_total{job="no more after a gap", instance="b"}', values: _x20 7+0x20}
    promql_expr_test:
      - expr: &lost count by (job) (ALERTS{alertname="PctrDataLost", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - {labels: '{job="before the first scrape"}', value: 1}
          - {labels: '{job="while down"}', value: 1}
          - {labels: '{job="after starting over"}', value: 1}
          - {labels: '{job="no more after a gap"}', value: 1}
      - {expr: *lost, eval_time: 70m, exp_samples: []}
      - expr: *lost
        eval_time: 200m
        exp_samples:
          - {labels: '{job="while watched"}', value: 1}
          - {labels: '{job="truncated"}', value: 1}
          - {labels: '{job="while down"}', value: 1}
          - {labels: '{job="between workers"}', value: 1}
          - {labels: '{job="after starting over"}', value: 1}
      - {expr: *lost, eval_time: 270m, exp_samples: []}

  # With service discovery, a worker that never starts is never a target, and so is never down.
  - interval: 1m
    input_series:
      - {series: 'up{job="other", instance="a"}', values: 1+0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="PctrNoWorkers"}', value: 1}]
