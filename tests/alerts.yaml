# For `promtool test rules`.
rule_files: [../helm/tapline/monitoring/alerts.yaml]
tests:
  - name: TaplinePodsRisingWithoutLoad
    interval: 1m
    input_series:
      # One request at a time, and a new pod for each.
      - series: 'tapline_pods{function_namespace="n", function_name="leaking", state="serving"}'
        values: 1x15 11x40
      - series: 'tapline_peak_concurrency{function_namespace="n", function_name="leaking", instance="a"}'
        values: 1x55
      # The same before the first scrape.
      - series: 'tapline_pods{function_namespace="n", function_name="new", state="serving"}'
        values: _x16 11x40
      - series: 'tapline_peak_concurrency{function_namespace="n", function_name="new", instance="a"}'
        values: _x16 1x40
      # A burst over two routers, whose pods stay for a long idletimeout.
      - series: 'tapline_pods{function_namespace="n", function_name="burst", state="serving"}'
        values: 1x15 11x40
      - series: 'tapline_peak_concurrency{function_namespace="n", function_name="burst", instance="a"}'
        values: 1x15 6 0x39
      - series: 'tapline_peak_concurrency{function_namespace="n", function_name="burst", instance="b"}'
        values: 1x15 5 0x39
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 17m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 19m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplinePodsRisingWithoutLoad", alertstate="firing", severity="warning", function_namespace="n", function_name="leaking"}'
            value: 1
          - labels: 'ALERTS{alertname="TaplinePodsRisingWithoutLoad", alertstate="firing", severity="warning", function_namespace="n", function_name="new"}'
            value: 1
      - expr: ALERTS{alertstate="firing"}
        eval_time: 45m
        exp_samples: []
  - name: TaplineSlotBusyPastTimeout
    interval: 1m
    input_series:
      - series: 'tapline_oldest_busy_slot_seconds{function_namespace="n", function_name="stuck"}'
        values: 0+60x30
      - series: 'tapline_function_timeout_seconds{function_namespace="n", function_name="stuck"}'
        values: 60x30
      - series: 'tapline_oldest_direct_lease_seconds{function_namespace="n", function_name="held"}'
        values: 0+60x30
      - series: 'tapline_function_timeout_seconds{function_namespace="n", function_name="held"}'
        values: 60x30
      - series: 'tapline_oldest_busy_slot_seconds{function_namespace="n", function_name="slow"}'
        values: 59x30
      - series: 'tapline_oldest_direct_lease_seconds{function_namespace="n", function_name="slow"}'
        values: 0x30
      - series: 'tapline_function_timeout_seconds{function_namespace="n", function_name="slow"}'
        values: 60x30
      # The request began under a longer timeout.
      - series: 'tapline_oldest_busy_slot_seconds{function_namespace="n", function_name="updated"}'
        values: 0+60x30
      - series: 'tapline_function_timeout_seconds{function_namespace="n", function_name="updated"}'
        values: 600 5x29
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 2m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineSlotBusyPastTimeout", alertstate="firing", severity="warning", function_namespace="n", function_name="stuck"}'
            value: 1
          - labels: 'ALERTS{alertname="TaplineSlotBusyPastTimeout", alertstate="firing", severity="warning", function_namespace="n", function_name="held"}'
            value: 1
  - name: TaplineStartsFailing
    interval: 1m
    input_series:
      - series: 'fission_function_cold_start_errors_total{function_namespace="n", function_name="broken"}'
        values: 0+1x20
      - series: 'fission_function_cold_start_errors_total{function_namespace="n", function_name="once"}'
        values: 0 1x19
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 12m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineStartsFailing", alertstate="firing", severity="warning", function_namespace="n", function_name="broken"}'
            value: 1
  - name: TaplineRequestsWaiting
    interval: 1m
    input_series:
      - series: 'tapline_waiters{function_namespace="n", function_name="full"}'
        values: 3x20
      - series: 'tapline_waiters{function_namespace="n", function_name="burst"}'
        values: 9x5 0 9x14
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 11m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineRequestsWaiting", alertstate="firing", severity="warning", function_namespace="n", function_name="full"}'
            value: 1
  - name: TaplineRouterWithoutExecutor
    interval: 1m
    input_series:
      - series: 'tapline_router_connected{instance="cut"}'
        values: 1 0x9
      - series: 'tapline_router_connected{instance="blip"}'
        values: 1 1 1 1 0 1
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 2m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineRouterWithoutExecutor", alertstate="firing", severity="critical", instance="cut"}'
            value: 1
  - name: TaplineLedgerRepaired
    interval: 1m
    input_series:
      - series: 'tapline_reconciler_repairs_total{kind="missing"}'
        values: 0x5 1x30
      - series: 'tapline_reconciler_repairs_total{kind="untracked"}'
        values: 0x36
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 7m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineLedgerRepaired", alertstate="firing", severity="warning", kind="missing"}'
            value: 1
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples: []
  - name: TaplineCertificateStale
    interval: 1m
    input_series:
      - series: 'tapline_tls_certificate_stale{instance="bad"}'
        values: 0 1x8
      - series: 'tapline_tls_certificate_stale{instance="mended"}'
        values: 0 1 1 0x6
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 7m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineCertificateStale", alertstate="firing", severity="warning", instance="bad"}'
            value: 1
  - name: TaplineStoreDown
    interval: 1m
    input_series:
      - series: 'tapline_store_up{instance="down"}'
        values: 1 0x5
      - series: 'tapline_store_up{instance="restarted"}'
        values: 1 0 1x4
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 2m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineStoreDown", alertstate="firing", severity="critical", instance="down"}'
            value: 1
  - name: TaplineStoreNearlyFull
    interval: 1m
    input_series:
      - series: 'tapline_store_bytes{instance="full"}'
        values: 10 81x8
      - series: 'tapline_store_max_bytes{instance="full"}'
        values: 100x9
      - series: 'tapline_store_bytes{instance="large"}'
        values: 790x9
      - series: 'tapline_store_max_bytes{instance="large"}'
        values: 1000x9
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 4m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 7m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineStoreNearlyFull", alertstate="firing", severity="warning", instance="full"}'
            value: 1
  - name: TaplineAsyncCallsWaiting
    interval: 1m
    input_series:
      - series: 'tapline_async_oldest_seconds{function_namespace="n", function_name="stuck"}'
        values: 0+60x25
      - series: 'tapline_async_oldest_seconds{function_namespace="n", function_name="busy"}'
        values: 600x25
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 22m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineAsyncCallsWaiting", alertstate="firing", severity="warning", function_namespace="n", function_name="stuck"}'
            value: 1
  - name: TaplineDeadLetters
    interval: 1m
    input_series:
      - series: 'tapline_async_dead_letters{function_namespace="n", function_name="failing", function_version="v1"}'
        values: _ _ 1 1 0 0
      - series: 'tapline_async_dead_letters{function_namespace="n", function_name="fine"}'
        values: 0x5
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1m
        exp_samples: []
      - expr: ALERTS{alertstate="firing"}
        eval_time: 2m
        exp_samples:
          - labels: 'ALERTS{alertname="TaplineDeadLetters", alertstate="firing", severity="warning", function_namespace="n", function_name="failing"}'
            value: 1
      - expr: ALERTS{alertstate="firing"}
        eval_time: 5m
        exp_samples: []
