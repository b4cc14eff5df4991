apiVersion: operator.autoscaling.openshift.io/v1
kind: ClusterResourceOverride
metadata: {name: cluster}
spec:
  podResourceOverride:
    spec:
      memoryRequestToLimitPercent: 50
      cpuRequestToLimitPercent: 25
---
apiVersion: autoscaling.openshift.io/v1
kind: ResourceOverride
metadata: {name: databases}
spec:
  podSelector:
    matchLabels: {app: db}
  podResourceOverride:
    cpuRequestToRequestPercent: 80
