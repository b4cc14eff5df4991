{{- $operator := include "seaworthy.name" . }}
{{- $values := .Values }}
{{- range include "seaworthy.objects" $ | fromJsonArray }}
{{- if eq .kind "Deployment" }}
  {{- $isMain := eq .metadata.name $operator }}
  {{- $selector := .spec.selector }}
  {{- $pod := .spec.template }}
  {{- $container := first $pod.spec.containers }}

  {{- if not (include "seaworthy.ownPriorityClass" $) }}
    {{- if eq (get $pod.spec "priorityClassName") $operator }}
      {{- $_ := unset $pod.spec "priorityClassName" }}
    {{- end }}
    {{- $own := dict "name" "SEAWORTHY_PRIORITY_CLASS" "value" $operator }}
    {{- $_ := set $container "env" (without ($container.env | default list) $own) }}
  {{- end }}

  {{- $_ := merge $pod.metadata.labels .metadata.labels ($values.podLabels | default dict) }}
  {{- include "seaworthy.extend" (list $pod.metadata (dict "annotations" $values.podAnnotations)) }}
  {{- $spread := list }}
  {{- range $values.topologySpreadConstraints }}
    {{- $spread = append $spread (ternary . (merge (dict "labelSelector" $selector) .) (hasKey . "labelSelector")) }}
  {{- end }}
  {{- include "seaworthy.extend" (list $pod.spec (dict
    "affinity" $values.affinity
    "dnsPolicy" $values.dnsPolicy
    "imagePullSecrets" $values.imagePullSecrets
    "nodeSelector" $values.nodeSelector
    "priorityClassName" $values.priorityClassName
    "securityContext" $values.podSecurityContext
    "tolerations" $values.tolerations
    "topologySpreadConstraints" $spread)) }}

  {{- $env := list }}
  {{- range $name, $value := dict
    "RUST_LOG" $values.log.level
    "SEAWORTHY_LOG_FORMAT" $values.log.format
    "SEAWORTHY_PRIORITY_CLASS" $values.priorityClassName }}
    {{- if $value }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end }}
  {{- end }}
  {{- $ports := list }}
  {{- if $values.secureMetrics }}
    {{- $env = append $env (dict "name" "SEAWORTHY_SECURE_METRICS" "value" "true") }}
    {{- $ports = list (dict "name" "secure-metrics" "containerPort" 8082) }}
  {{- end }}
  {{- include "seaworthy.extend" (list $container (dict
    "env" $env
    "ports" $ports
    "imagePullPolicy" $values.image.pullPolicy
    "resources" $values.resources
    "securityContext" $values.securityContext)) }}

  {{- if $isMain }}
    {{- $_ := set .spec "replicas" $values.replicas }}
    {{- include "seaworthy.extend" (list $pod.spec (dict "volumes" $values.extraVolumes)) }}
    {{- range $name, $value := $values.settings }}
      {{- $text := ternary $value (toJson $value) (kindIs "string" $value) }}
      {{- include "seaworthy.extend" (list $container (dict "env" (list (dict "name" $name "value" $text)))) }}
    {{- end }}
    {{- include "seaworthy.extend" (list $container (dict
      "args" $values.extraArgs
      "env" $values.extraEnv
      "envFrom" $values.extraEnvFrom
      "volumeMounts" $values.extraVolumeMounts)) }}
  {{- end }}
---
{{ toYaml . }}

  {{- if and $isMain $values.podDisruptionBudget.enabled (gt (int $values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- toYaml .metadata | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {{- toYaml $selector | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
