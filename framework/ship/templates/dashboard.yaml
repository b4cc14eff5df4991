panels:
  - title: Resources, by state
    unit: short
    queries:
      "{{controller}} {{state}}": sum by (controller, state) (seaworthy_objects{OPERATOR_PODS})
  - title: Leader
    unit: short
    queries:
      "{{pod}}": max by (pod) (leader_election_master_status{OPERATOR_PODS})
  - title: Watches that are down
    unit: short
    queries:
      "{{pod}}": max by (pod) (seaworthy_watches_down{OPERATOR_PODS})
  - title: Passes, by result
    unit: ops
    queries:
      "{{controller}} {{result}}": sum by (controller, result) (rate(controller_runtime_reconcile_total{OPERATOR_PODS}[$__rate_interval]))
  - title: Failed passes
    unit: ops
    queries:
      "{{controller}}": sum by (controller) (rate(controller_runtime_reconcile_errors_total{OPERATOR_PODS}[$__rate_interval]))
      "{{controller}} panics": sum by (controller) (rate(controller_runtime_reconcile_panics_total{OPERATOR_PODS}[$__rate_interval]))
  - title: Length of a pass, 99th percentile
    unit: s
    queries:
      "{{controller}}": histogram_quantile(0.99, sum by (controller, le) (rate(controller_runtime_reconcile_time_seconds_bucket{OPERATOR_PODS}[$__rate_interval])))
  - title: Queue depth
    unit: short
    queries:
      "{{controller}}": max by (controller) (workqueue_depth{OPERATOR_PODS})
  - title: Wait in the queue, 99th percentile
    unit: s
    queries:
      "{{controller}}": histogram_quantile(0.99, sum by (controller, le) (rate(workqueue_queue_duration_seconds_bucket{OPERATOR_PODS}[$__rate_interval])))
  - title: Longest pass under way
    unit: s
    queries:
      "{{controller}}": max by (controller) (workqueue_longest_running_processor_seconds{OPERATOR_PODS})
  - title: Requests to the API server
    unit: reqps
    queries:
      "{{method}} {{code}}": sum by (method, code) (rate(rest_client_requests_total{OPERATOR_PODS}[$__rate_interval]))
      writes avoided: sum(rate(seaworthy_writes_avoided_total{OPERATOR_PODS}[$__rate_interval]))
  - title: CPU, in cores
    unit: short
    queries:
      "{{pod}}": sum by (pod) (rate(process_cpu_seconds_total{OPERATOR_PODS}[$__rate_interval]))
  - title: Memory
    unit: bytes
    queries:
      "{{pod}}": max by (pod) (process_resident_memory_bytes{OPERATOR_PODS})
