# For `promtool test rules`. Series of the job "well" stay just inside each limit, and must never fire.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="joulebook"}', values: "1x9 0x200" }
      - { series: 'joulebook_database_up{job="ill"}', values: "0x200" }
      - { series: 'joulebook_database_up{job="well"}', values: "1 0 0 0 1x200" }
      - { series: 'joulebook_backlog{job="ill",queue="runs"}', values: "5x200" }
      - { series: 'joulebook_last_entry_timestamp_seconds{job="ill"}', values: "0x200" }
      - { series: 'joulebook_backlog{job="well",queue="runs"}', values: "20000x200" }
      - { series: 'joulebook_last_entry_timestamp_seconds{job="well"}', values: "0+60x200" }
      - { series: 'joulebook_backlog{job="idle",queue="runs"}', values: "0x200" }
      - { series: 'joulebook_last_entry_timestamp_seconds{job="idle"}', values: "0x200" }
      - { series: 'joulebook_backlog{job="ill",queue="hours",instance="a"}', values: "20001x200" }
      - { series: 'joulebook_backlog{job="ill",queue="hours",instance="b"}', values: "20001x200" }
      - { series: 'joulebook_requests_total{job="ill",kind="readings",status="204"}', values: "0+93x200" }
      - { series: 'joulebook_requests_total{job="ill",kind="readings",status="503"}', values: "0+6x200" }
      - { series: 'joulebook_requests_total{job="ill",kind="readings",status="401"}', values: "0+1x200" }
      - { series: 'joulebook_requests_total{job="well",kind="readings",status="204"}', values: "0+96x200" }
      - { series: 'joulebook_requests_total{job="well",kind="readings",status="503"}', values: "0+4x200" }
      - { series: 'joulebook_requests_total{job="well",kind="readings",status="401"}', values: "0 1x200" }
      - { series: 'joulebook_requests_total{job="well",kind="api",status="403"}', values: "0+1x200" }
      - { series: 'joulebook_request_seconds_bucket{job="ill",kind="admissions",le="0.5"}', values: "0+94x200" }
      - { series: 'joulebook_request_seconds_bucket{job="ill",kind="admissions",le="2.0"}', values: "0+100x200" }
      - { series: 'joulebook_request_seconds_bucket{job="ill",kind="admissions",le="+Inf"}', values: "0+100x200" }
      - { series: 'joulebook_request_seconds_bucket{job="well",kind="admissions",le="0.5"}', values: "0+96x200" }
      - { series: 'joulebook_request_seconds_bucket{job="well",kind="admissions",le="2.0"}', values: "0+100x200" }
      - { series: 'joulebook_request_seconds_bucket{job="well",kind="admissions",le="+Inf"}', values: "0+100x200" }
      - { series: 'joulebook_log_messages_total{job="ill",level="error"}', values: "0x180 1x20" }
      - { series: 'joulebook_log_messages_total{job="well",level="warning"}', values: "0+1x200" }
      - { series: 'joulebook_nodes{job="ill",cluster="vega",state="silent"}', values: "11x200" }
      - { series: 'joulebook_nodes{job="ill",cluster="vega",state="reporting"}', values: "89x200" }
      - { series: 'joulebook_nodes{job="well",cluster="vega",state="silent"}', values: "10x200" }
      - { series: 'joulebook_nodes{job="well",cluster="vega",state="reporting"}', values: "90x200" }
      - { series: 'joulebook_feed_failures{job="ill",zone="FR",signal="intensity"}', values: "1+1x200" }
      - { series: 'joulebook_prometheus_failures{job="ill",cluster="vega"}', values: "1+1x200" }
      - { series: 'joulebook_feed_failures{job="well",zone="FR",signal="intensity"}', values: "1x170 0x30" }
      - { series: 'joulebook_stuck_runs{job="ill"}', values: "1x200" }
      - { series: 'joulebook_stuck_runs{job="well"}', values: "1x10 0x190" }
      # 14 days are 1,209,600 s.
      - { series: 'joulebook_certificate_expiry_timestamp_seconds{job="ill"}', values: "1215600x200" }
      - { series: 'joulebook_certificate_expiry_timestamp_seconds{job="well"}', values: "1230000x200" }
    promql_expr_test:
      - expr: &firing count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 4m
      - expr: *firing
        eval_time: 14m
        exp_samples:
          - { value: 1, labels: '{alertname="JoulebookDatabaseDown",job="ill"}' }
      - expr: *firing
        eval_time: 185m
        exp_samples:
          - { value: 1, labels: '{alertname="JoulebookDown",job="joulebook"}' }
          - { value: 1, labels: '{alertname="JoulebookDatabaseDown",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookSettlementStalled",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookRunsStuck",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookBehind",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookRequestsFail",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookNodesRefused",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookAdmissionsSlow",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookLogsErrors",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookNodesSilent",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookFeedFails",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookPrometheusFails",job="ill"}' }
          - { value: 1, labels: '{alertname="JoulebookCertificateExpires",job="ill"}' }
      - expr: count(max_over_time(ALERTS{alertstate="firing",job=~"well|idle"}[200m]))
        eval_time: 200m
  # Prometheus has no such job at all.
  - promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { value: 1, labels: '{alertname="JoulebookDown",job="joulebook"}' }
