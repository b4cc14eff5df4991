apiVersion: operator.autoscaling.openshift.io/v1
kind: ClusterResourceOverride
metadata: {name: cluster}
spec:
  podResourceOverride:
    spec: {memoryRequestToLimitPercent: 50, cpuRequestToLimitPercent: 25, limitCPUToMemoryPercent: 200}
  deploymentOverrides: {replicas: 1}
