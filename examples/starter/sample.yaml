apiVersion: examples.seaworthy.dev/v1
kind: Starter
metadata:
  name: sample
spec:
  message: hello
