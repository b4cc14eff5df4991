{{- /*
An uninstall keeps the user's resources, and so what the operator made for them. But a webhook's pods lose their
account, and its registration would then refuse requests. So these have to go: the registrations and the Deployments
that the operator's roles let it delete by name.

Helm deletes the namesake of a hook before it creates the hook, and the hook when it is done. So an empty object
removes each one, with no Job, image or rights that could fail. By then the operator has lost the right to restore it.
*/}}
{{- $operator := include "seaworthy.name" . }}
{{- $isLive := and (eq .Values.uninstallHooks "auto") (lookup "v1" "Namespace" "" "kube-system") }}
{{- if or (eq .Values.uninstallHooks "always") (and (eq .Values.uninstallHooks "auto") $isLive) }}
{{- $kinds := dict
  "mutatingwebhookconfigurations" "MutatingWebhookConfiguration"
  "validatingwebhookconfigurations" "ValidatingWebhookConfiguration"
  "deployments" "Deployment" }}
{{- range $role := include "seaworthy.objects" $ | fromJsonArray }}
{{- range $rule := $role.rules }}
{{- $kind := get $kinds (first ($rule.resources | default (list ""))) }}
{{- $namespace := get $role.metadata "namespace" }}
{{- $isServer := eq $kind "Deployment" }}
{{- if and $kind (has "delete" $rule.verbs) (eq $namespace (ternary $.Release.Namespace "" $isServer)) }}
{{- range $name := $rule.resourceNames }}
{{- $apiVersion := printf "%s/v1" (first $rule.apiGroups) }}
{{- $found := lookup $apiVersion $kind $namespace $name }}
{{- if or (not $found) (eq (dig "metadata" "labels" "seaworthy.dev/managed-by" "" $found) $operator) }}
---
apiVersion: {{ $apiVersion }}
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  {{- if $isServer }}
  namespace: {{ quote $namespace }}
  {{- end }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-weight: {{ ternary "1" "0" $isServer | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- if $isServer }}
spec:
  replicas: 0
  selector:
    matchLabels: {seaworthy.dev/uninstall: {{ $operator }}}
  template:
    metadata:
      labels: {seaworthy.dev/uninstall: {{ $operator }}}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: none
          image: {{ include "seaworthy.image" $ | quote }}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
