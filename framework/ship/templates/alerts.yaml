groups:
  - name: OPERATOR_NAME
    rules:
      - alert: OperatorHasNoLeader
        expr: absent(leader_election_master_status{job="OPERATOR_NAME", container="operator"} == 1)
        for: 5m
        labels: {severity: critical, job: OPERATOR_NAME}
        annotations:
          summary: No replica of OPERATOR_NAME leads, so nothing is reconciled. Look at its pods and its Lease.
      - alert: OperatorWatchDown
        expr: max by (job, namespace, pod) (seaworthy_watches_down{job="OPERATOR_NAME"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} works from a stale cache. Its /readyz names the watch and the cause."
      - alert: OperatorNamespaceNotServed
        expr: max by (job, namespace) (seaworthy_namespaces{job="OPERATOR_NAME", state="unserved"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} listed namespaces are missing or lack the operator's Role. Its /readyz names them."
      - alert: OperatorPassesFail
        expr: |
          sum by (job, namespace, controller) (rate(controller_runtime_reconcile_errors_total{job="OPERATOR_NAME"}[15m]))
          / sum by (job, namespace, controller) (rate(controller_runtime_reconcile_total{job="OPERATOR_NAME"}[15m]))
          > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most passes of {{ $labels.controller }} fail. The log and the objects' conditions say why."
      - alert: OperatorPanics
        expr: |
          sum by (job, namespace, controller) (increase(controller_runtime_reconcile_panics_total{job="OPERATOR_NAME"}[30m]))
          > 0
        labels: {severity: warning}
        annotations:
          summary: "A pass of {{ $labels.controller }} has panicked, which is a bug. The log names the object."
      - alert: OperatorObjectsStalled
        expr: sum by (job, namespace, controller) (seaworthy_objects{job="OPERATOR_NAME", state="Stalled"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects of {{ $labels.controller }} need a person. Their Stalled condition says why."
      - alert: OperatorObjectsDegraded
        expr: sum by (job, namespace, controller) (seaworthy_objects{job="OPERATOR_NAME", state="Degraded"}) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} objects of {{ $labels.controller }} work, but have replicas without a node."
