{{- /* The accounts and roles, and whatever else the operator ships. */}}
{{- range include "seaworthy-override.read" (list $ "files/objects.yaml") | fromJsonArray }}
  {{- if eq .kind "ServiceAccount" }}
    {{- include "seaworthy-override.extend" (list . (dict "imagePullSecrets" $.Values.imagePullSecrets)) }}
    {{- if eq .metadata.name "seaworthy-override" }}
      {{- include "seaworthy-override.extend" (list .metadata $.Values.serviceAccount) }}
    {{- end }}
  {{- end }}
  {{- if ne .kind "Deployment" }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}
