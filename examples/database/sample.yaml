apiVersion: examples.seaworthy.dev/v1
kind: Database
metadata:
  name: ledger
spec:
  image: ledger:1
  replicas: 3
  storage: 1Gi
