# An operator that is the test binary, run as `faults::clerk`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: clerk}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: clerk}
rules:
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: clerk}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: clerk}
subjects: [{kind: ServiceAccount, name: clerk, namespace: default}]
---
apiVersion: v1
kind: Pod
metadata: {name: clerk}
spec:
  serviceAccountName: clerk
  containers:
    - name: main
      image: IMAGE
      args: [--exact, "faults::clerk", --ignored, --nocapture]
      env: [{name: CLERK, value: "1"}]
