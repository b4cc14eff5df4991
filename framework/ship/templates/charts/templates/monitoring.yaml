{{- $operator := include "seaworthy.name" . }}
{{- $labels := include "seaworthy.labels" . | fromYaml }}
{{- if .Values.podMonitor.enabled }}
{{- /* The chart's pods, and those that the operator starts beside them. */}}
{{- range $suffix, $key := dict "" "app.kubernetes.io/part-of" "-operands" "seaworthy.dev/managed-by" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $operator }}{{ $suffix }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- merge dict $.Values.podMonitor.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{ $key }}: {{ $operator }}
  podMetricsEndpoints:
    - port: health
      interval: {{ quote $.Values.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $operator }}}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $operator }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict .Values.prometheusRule.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- $dashboard := .Values.grafanaDashboard | default dict }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $operator }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge dict ($dashboard.labels | default dict) (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  {{ $operator }}-operator.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
