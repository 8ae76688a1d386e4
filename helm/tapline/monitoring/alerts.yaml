groups:
  - name: tapline
    rules:
      # The peak comes from the routers, which see the bursts that fall between two scrapes.
      - alert: TaplinePodsRisingWithoutLoad
        expr: |
          sum by (function_namespace, function_name) (tapline_pods{state="serving"})
            > 2 + sum by (function_namespace, function_name) (max_over_time(tapline_peak_concurrency[20m]))
          unless
          sum by (function_namespace, function_name) (tapline_pods{state="serving"})
            <= sum by (function_namespace, function_name) (tapline_pods{state="serving"} offset 10m)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function_namespace }}/{{ $labels.function_name }} gains pods that its requests do not need."
          description: "`tapline status NAME` says why each pod was started, and who holds it."
      - alert: TaplineSlotBusyPastTimeout
        expr: |
          max by (function_namespace, function_name) ({__name__=~"tapline_oldest_(busy_slot|direct_lease)_seconds"})
            > 10 + max by (function_namespace, function_name) (max_over_time(tapline_function_timeout_seconds[15m]))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A slot of {{ $labels.function_namespace }}/{{ $labels.function_name }} is busy past functionTimeout."
          description: "`tapline status NAME` names the holder."
      - alert: TaplineStartsFailing
        expr: sum by (function_namespace, function_name) (increase(fission_function_cold_start_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pods of {{ $labels.function_namespace }}/{{ $labels.function_name }} keep failing to start."
          description: "`tapline status NAME` shows the last error."
      - alert: TaplineRequestsWaiting
        expr: sum by (function_namespace, function_name) (tapline_waiters) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests for {{ $labels.function_namespace }}/{{ $labels.function_name }} keep waiting for a slot."
          description: "It is at its concurrency or at a quota."
      - alert: TaplineRouterWithoutExecutor
        expr: tapline_router_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Router {{ $labels.instance }} cannot reach the executor."
          description: "It serves on the leases that it holds, and can get no other."
      - alert: TaplineLedgerRepaired
        expr: sum by (kind) (increase(tapline_reconciler_repairs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The executor found a pod {{ $labels.kind }}, and repaired its ledger."
          description: "The executor's log names the pod."
      - alert: TaplineCertificateStale
        expr: tapline_tls_certificate_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Router {{ $labels.instance }} cannot use its new certificate."
          description: "It serves the earlier one, and would not start again. Its log says what is wrong."
      - alert: TaplineStoreDown
        expr: tapline_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Executor {{ $labels.instance }} cannot use its store."
          description: "Asynchronous calls are refused, and those that were accepted wait. Its log says what is wrong."
      - alert: TaplineStoreNearlyFull
        expr: tapline_store_bytes > 0.8 * tapline_store_max_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store of executor {{ $labels.instance }} is over 80% full."
          description: "Once it is full, asynchronous calls get 503. `tapline status` shows whose calls and dead letters it holds."
      - alert: TaplineAsyncCallsWaiting
        expr: max by (function_namespace, function_name) (tapline_async_oldest_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An asynchronous call of {{ $labels.function_namespace }}/{{ $labels.function_name }} has waited over 15 minutes."
          description: "Calls come faster than the function takes them, or keep failing."
      - alert: TaplineDeadLetters
        expr: sum by (function_namespace, function_name) (tapline_async_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function_namespace }}/{{ $labels.function_name }} has dead letters."
          description: "`tapline dlq` shows, redrives and purges them. Otherwise they expire."
