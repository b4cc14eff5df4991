# `cargo xtask codegen` adds these to the rules that every operator has.
groups:
  - name: OPERATOR_NAME-webhook
    rules:
      - alert: OverrideWebhookRefusesPods
        # The API server's own metric, which is there even when no pod of the webhook is.
        expr: |
          sum(rate(apiserver_admission_webhook_rejection_count{
            name="clusterresourceoverrides.admission.autoscaling.openshift.io", error_type="calling_webhook_error"
          }[2m])) > 0
        for: 3m
        labels: {severity: critical, job: OPERATOR_NAME}
        annotations:
          summary: The API server cannot call the override's webhook, and refuses pods in the namespaces that opted in.
