apiVersion: operator.autoscaling.openshift.io/v1
kind: ClusterResourceOverride
metadata: {name: cluster}
spec:
  podResourceOverride:
    spec:
      memoryRequestToLimitPercent: 50
      cpuRequestToLimitPercent: 25
      limitCPUToMemoryPercent: 200
---
apiVersion: autoscaling.openshift.io/v1
kind: ResourceOverride
metadata: {name: databases, namespace: shop}
spec:
  podSelector:
    matchLabels: {app: db}
  podResourceOverride: {cpuRequestToRequestPercent: 80}
---
apiVersion: v1
kind: LimitRange
metadata: {name: floor, namespace: shop}
spec:
  limits:
    - type: Container
      min: {cpu: 100m}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  template:
    spec:
      containers:
        - name: app
          resources:
            limits: {cpu: 2, memory: 512Mi}
        - name: proxy
          resources:
            limits: {memory: 128Mi}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: shop
  labels: {app: db}
spec:
  containers:
    - name: db
      resources:
        limits: {memory: 4Gi}
        requests: {cpu: 1.5}
