# Two webhook replicas that must not share a node. They keep to the demo's nodes, of which there is one.
apiVersion: operator.autoscaling.openshift.io/v1
kind: ClusterResourceOverride
metadata: {name: cluster, labels: {seaworthy.dev/demo: "true"}}
spec:
  podResourceOverride:
    spec:
      memoryRequestToLimitPercent: 50
      cpuRequestToLimitPercent: 25
      limitCPUToMemoryPercent: 200
  deploymentOverrides:
    replicas: 2
    antiAffinity: Required
    nodeSelector: {seaworthy.dev/demo: "true"}
    tolerations: [{key: seaworthy.dev/demo, operator: Exists, effect: NoSchedule}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: demo
  labels:
    seaworthy.dev/demo: "true"
    clusterresourceoverrides.admission.autoscaling.openshift.io/enabled: "true"
