{{- /* The accounts and roles, and whatever else the operator ships. */}}
{{- range include "seaworthy-provisioner-ec2.read" (list $ "files/objects.yaml") | fromJsonArray }}
  {{- if eq .kind "ServiceAccount" }}
    {{- include "seaworthy-provisioner-ec2.extend" (list . (dict "imagePullSecrets" $.Values.imagePullSecrets)) }}
    {{- if eq .metadata.name "seaworthy-provisioner-ec2" }}
      {{- include "seaworthy-provisioner-ec2.extend" (list .metadata $.Values.serviceAccount) }}
    {{- end }}
  {{- end }}
  {{- if ne .kind "Deployment" }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}
