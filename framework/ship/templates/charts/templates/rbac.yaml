{{- /* The accounts and roles, and whatever else the operator ships. */}}
{{- range include "OPERATOR_NAME.read" (list $ "files/objects.yaml") | fromJsonArray }}
  {{- if eq .kind "ServiceAccount" }}
    {{- include "OPERATOR_NAME.extend" (list . (dict "imagePullSecrets" $.Values.imagePullSecrets)) }}
    {{- if eq .metadata.name "OPERATOR_NAME" }}
      {{- include "OPERATOR_NAME.extend" (list .metadata $.Values.serviceAccount) }}
    {{- end }}
  {{- end }}
  {{- if ne .kind "Deployment" }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}
