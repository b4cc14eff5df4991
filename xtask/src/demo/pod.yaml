apiVersion: v1
kind: Pod
metadata: {name: sample, namespace: demo, labels: {seaworthy.dev/demo: "true"}}
spec:
  containers:
    - name: sample
      image: sample:1
      resources:
        limits: {cpu: "2", memory: 512Mi}
