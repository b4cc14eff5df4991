# The pool is tainted, so that it gives no node to the pods of a later experiment.
apiVersion: seaworthy.dev/v1
kind: SimulatedNodeClass
metadata: {name: demo, labels: {seaworthy.dev/demo: "true"}}
spec: {}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: demo, labels: {seaworthy.dev/demo: "true"}}
spec:
  template:
    metadata:
      labels: {seaworthy.dev/demo: "true"}
    spec:
      nodeClassRef: {group: seaworthy.dev, kind: SimulatedNodeClass, name: demo}
      taints: [{key: seaworthy.dev/demo, effect: NoSchedule}]
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
