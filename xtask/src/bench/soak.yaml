# Small nodes for any pod, which go as soon as they can.
apiVersion: seaworthy.dev/v1
kind: SimulatedNodeClass
metadata: {name: soak}
spec: {bootDelay: 1s}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: soak}
spec:
  disruption:
    consolidationPolicy: WhenEmptyOrUnderutilized
    consolidateAfter: 2s
    budgets: [{nodes: 100%}]
  template:
    spec:
      nodeClassRef: {group: seaworthy.dev, kind: SimulatedNodeClass, name: soak}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
