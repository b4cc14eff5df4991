{{- /* The accounts and roles, and whatever else the operator ships. */}}
{{- $operator := include "seaworthy.name" . }}
{{- range include "seaworthy.objects" $ | fromJsonArray }}
  {{- if eq .kind "ServiceAccount" }}
    {{- include "seaworthy.extend" (list . (dict "imagePullSecrets" $.Values.imagePullSecrets)) }}
    {{- if eq .metadata.name $operator }}
      {{- include "seaworthy.extend" (list .metadata $.Values.serviceAccount) }}
    {{- end }}
  {{- end }}
  {{- $isWanted := ne .kind "Deployment" }}
  {{- if and (eq .kind "PriorityClass") (eq .metadata.name $operator) }}
    {{- /* One of that name that something else made is used as it is. */}}
    {{- $found := and (include "seaworthy.ownPriorityClass" $) (lookup .apiVersion .kind "" .metadata.name) | default dict }}
    {{- $isOurs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) $.Release.Name }}
    {{- $isWanted = and (include "seaworthy.ownPriorityClass" $) (or (not $found) $isOurs) }}
  {{- else if hasKey .metadata.labels "rbac.authorization.k8s.io/aggregate-to-edit" }}
    {{- $isWanted = dig "aggregateToEdit" true ($.Values.rbac | default dict) }}
  {{- end }}
  {{- if $isWanted }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}
