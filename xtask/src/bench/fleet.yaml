# Any type with 4 CPUs, which holds 20 of the Deployment's pods. The Deployment stands for 100 of its kind.
apiVersion: seaworthy.dev/v1
kind: SimulatedNodeClass
metadata: {name: fleet}
spec: {}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: fleet}
spec:
  disruption: {consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 10s}
  template:
    metadata:
      labels: {scenario: fleet}
    spec:
      nodeClassRef: {group: seaworthy.dev, kind: SimulatedNodeClass, name: fleet}
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [amd64]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: ["4"]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME}
spec:
  replicas: 100
  selector:
    matchLabels: {app: NAME}
  template:
    metadata:
      labels: {app: NAME, tier: web, team: shop}
    spec:
      nodeSelector: {scenario: fleet}
      containers:
        - name: app
          image: app:1
          ports: [{containerPort: 8080}]
          env: [{name: SERVICE, value: NAME}]
          resources:
            requests: {cpu: 190m, memory: 512Mi}
            limits: {memory: 512Mi}
