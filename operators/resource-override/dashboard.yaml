# `cargo xtask codegen` puts these before the panels that every operator has.
panels:
  - title: Pods changed
    unit: ops
    queries:
      pods: sum(rate(seaworthy_override_pods_total{OPERATOR_PODS}[$__rate_interval]))
      warnings: sum(rate(seaworthy_override_warnings_total{OPERATOR_PODS}[$__rate_interval]))
  - title: CPU requests of the last hour's pods, in cores
    unit: short
    queries:
      freed: sum(increase(seaworthy_override_freed_total{OPERATOR_PODS,resource="cpu"}[1h]))
      added: sum(increase(seaworthy_override_added_total{OPERATOR_PODS,resource="cpu"}[1h]))
  - title: Memory requests of the last hour's pods
    unit: bytes
    queries:
      freed: sum(increase(seaworthy_override_freed_total{OPERATOR_PODS,resource="memory"}[1h]))
      added: sum(increase(seaworthy_override_added_total{OPERATOR_PODS,resource="memory"}[1h]))
