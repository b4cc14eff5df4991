{{- /*
Runs the command in files/post-delete.yaml, which undoes what the operator has done to objects that are not its own.
By then the operator has lost its rights, and cannot do it again. So the Job has an account of its own.
*/}}
{{- $operator := include "seaworthy.name" . }}
{{- $values := .Values }}
{{- $hook := .Files.Get "files/post-delete.yaml" | fromYaml }}
{{- $isLive := and (eq .Values.uninstallHooks "auto") (lookup "v1" "Namespace" "" "kube-system") }}
{{- if and $hook (or (eq $values.uninstallHooks "always") (and (eq $values.uninstallHooks "auto") $isLive)) }}
{{- $name := printf "%s-post-delete" $operator }}
{{- $annotations := dict
  "helm.sh/hook" "post-delete"
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $metadata := dict "name" $name "labels" (include "seaworthy.labels" . | fromYaml) "annotations" $annotations }}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) (deepCopy $metadata) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $namespaced | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $hook.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- if include "seaworthy.hasNetworkPolicies" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- toYaml $namespaced | nindent 2 }}
spec:
  podSelector:
    matchLabels: {seaworthy.dev/process: {{ $name }}}
  policyTypes: [Egress]
  egress: {{ get ($values.networkPolicy | default dict) "egress" | default (list dict) | toJson }}
{{- end }}

{{- range include "seaworthy.objects" $ | fromJsonArray }}
{{- if and (eq .kind "Deployment") (eq .metadata.name $operator) }}
  {{- /* The operator's own PriorityClass has gone with the release. */}}
  {{- $pod := pick .spec.template.spec "affinity" "nodeSelector" "securityContext" "tolerations" }}
  {{- $container := pick (first .spec.template.spec.containers)
    "name" "image" "resources" "securityContext" "terminationMessagePolicy" }}
  {{- include "seaworthy.extend" (list $container (dict
    "args" $hook.args
    "imagePullPolicy" $values.image.pullPolicy
    "resources" $values.resources
    "securityContext" $values.securityContext)) }}
  {{- /* It asks for no room, so that it runs on a full cluster. A LimitRange may not allow that. */}}
  {{- if not (get (lookup "v1" "LimitRange" $.Release.Namespace "") "items") }}
  {{- $resources := deepCopy ($container.resources | default dict) }}
  {{- $_ := set $container "resources" (set $resources "requests" (dict "cpu" "0" "memory" "0")) }}
  {{- end }}
  {{- include "seaworthy.extend" (list $pod (dict
    "affinity" $values.affinity
    "containers" (list $container)
    "dnsPolicy" $values.dnsPolicy
    "imagePullSecrets" $values.imagePullSecrets
    "nodeSelector" $values.nodeSelector
    "priorityClassName" $values.priorityClassName
    "restartPolicy" "Never"
    "securityContext" $values.podSecurityContext
    "serviceAccountName" $name
    "tolerations" $values.tolerations)) }}
  {{- $_ := set $namespaced.annotations "helm.sh/hook-weight" "2" }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- toYaml $namespaced | nindent 2 }}
spec:
  # Helm waits for it, even if its image cannot be pulled.
  activeDeadlineSeconds: 60
  template:
    metadata:
      labels: {{- merge (dict "seaworthy.dev/process" $name) $metadata.labels ($values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- $values.podAnnotations | default dict | toYaml | nindent 8 }}
    spec: {{- toYaml $pod | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
