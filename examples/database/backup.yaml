apiVersion: examples.seaworthy.dev/v1
kind: Backup
metadata:
  name: first
spec:
  database: ledger
