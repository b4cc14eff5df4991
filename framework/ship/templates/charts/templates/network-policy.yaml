{{- if include "seaworthy.hasNetworkPolicies" . }}
{{- $values := .Values.networkPolicy | default dict }}
{{- range include "seaworthy.read" (list $ "files/network-policies.yaml") | fromJsonArray }}
  {{- /* The first rule is for the probes and metrics. A pod's own node, and so its kubelet, is always admitted. */}}
  {{- include "seaworthy.extend" (list (first .spec.ingress) (dict "from" $values.metricsFrom)) }}
  {{- if $values.egress }}
    {{- $_ := set .spec "egress" $values.egress }}
  {{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
