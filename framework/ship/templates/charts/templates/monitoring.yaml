{{- $labels := include "OPERATOR_NAME.labels" . | fromYaml }}
{{- if .Values.podMonitor.enabled }}
{{- /* The chart's pods, and those that the operator starts beside them. */}}
{{- range $suffix, $key := dict "" "app.kubernetes.io/part-of" "-operands" "seaworthy.dev/managed-by" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: OPERATOR_NAME{{ $suffix }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge dict $.Values.podMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{ $key }}: OPERATOR_NAME
  podMetricsEndpoints:
    - port: health
      interval: {{ quote $.Values.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: OPERATOR_NAME}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: OPERATOR_NAME
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
