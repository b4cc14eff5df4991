# The parts that matter of what `manifests --olm` prints for an operator with typed hooks.
apiVersion: v1
kind: Namespace
metadata: {name: disks}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: seaworthy-override, namespace: olm-install-namespace}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: seaworthy-override, namespace: olm-install-namespace}
spec:
  template:
    spec:
      containers: [{name: operator, image: "disks:1", env: [{name: RELATED_IMAGE_AGENT, value: "agent:1"}]}]
---
apiVersion: v1
kind: Service
metadata: {name: seaworthy-override-service, namespace: olm-install-namespace}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: disks.example.com}
spec:
  group: example.com
  names: {kind: Disk}
  versions: [{name: v1, served: true, storage: true}, {name: v1alpha1, served: true}]
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        service: {name: seaworthy-override-service, namespace: olm-install-namespace, port: 9443, path: /convert}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: seaworthy-override}
webhooks:
  - name: validate.disks.a-group-with-a-very-long-name.storage.example.com.seaworthy.dev
    namespaceSelector: {}
    failurePolicy: Fail
    clientConfig:
      service: {name: seaworthy-override-service, namespace: olm-install-namespace, port: 9443, path: /validate}
