{{- /* The accounts and roles, and whatever else the operator ships. */}}
{{- range include "seaworthy-provisioner.read" (list $ "files/objects.yaml") | fromJsonArray }}
  {{- if eq .kind "ServiceAccount" }}
    {{- include "seaworthy-provisioner.extend" (list . (dict "imagePullSecrets" $.Values.imagePullSecrets)) }}
    {{- if eq .metadata.name "seaworthy-provisioner" }}
      {{- include "seaworthy-provisioner.extend" (list .metadata $.Values.serviceAccount) }}
    {{- end }}
  {{- end }}
  {{- if ne .kind "Deployment" }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}
