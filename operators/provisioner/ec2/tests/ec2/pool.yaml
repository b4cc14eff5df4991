apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: a}
spec:
  template:
    metadata:
      labels: {team: a, node-role.kubernetes.io/worker: ""}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: a}
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large, r5.large]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
