# VARIANT stands for the name of a variant, so that all the operators can share a cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: stores.VARIANT.example.com}
spec:
  group: VARIANT.example.com
  names: {kind: Store, plural: stores}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties: PROPERTIES
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: VARIANT, namespace: stores}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: VARIANT}
rules:
  - apiGroups: ["", apps, VARIANT.example.com]
    resources: [configmaps, secrets, persistentvolumeclaims, pods, statefulsets, stores, stores/status]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: VARIANT}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: VARIANT}
subjects: [{kind: ServiceAccount, name: VARIANT, namespace: stores}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: VARIANT, namespace: stores}
spec:
  replicas: 2
  selector: {matchLabels: {app: VARIANT}}
  template:
    metadata: {labels: {app: VARIANT}}
    spec:
      serviceAccountName: VARIANT
      containers:
        - name: manager
          image: example.com/stores:1
          args: [--exact, "operator::run", --ignored, --nocapture]
          env: [{name: STORE_KIND, value: VARIANT}]
          livenessProbe: {httpGet: {path: /healthz, port: 8081}}
