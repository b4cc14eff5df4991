# More pods than two nodes hold, of a class that preempts every pod without one.
apiVersion: seaworthy.dev/v1
kind: SimulatedNodeClass
metadata: {name: default}
spec: {}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: default}
spec:
  limits: {cpu: "100"}
  template:
    spec:
      nodeClassRef: {group: seaworthy.dev, kind: SimulatedNodeClass, name: default}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: ["4"]}
---
apiVersion: operator.autoscaling.openshift.io/v1
kind: ClusterResourceOverride
metadata: {name: cluster}
spec:
  podResourceOverride:
    spec: {memoryRequestToLimitPercent: 50, cpuRequestToLimitPercent: 25, limitCPUToMemoryPercent: 200}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: production}
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: busy, namespace: default}
spec:
  replicas: 16
  selector: {matchLabels: {app: busy}}
  template:
    metadata: {labels: {app: busy}}
    spec:
      priorityClassName: production
      containers: [{name: a, image: "busy:1", resources: {requests: {cpu: "1"}}}]
