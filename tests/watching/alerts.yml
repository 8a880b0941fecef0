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
      - {series: 'pctr_lost_records_total{job="pctr", instance="well"}', values: 7+0x400}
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
