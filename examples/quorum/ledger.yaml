# On a cluster of two nodes, two members run and the third has nowhere to go. They are a quorum if they say so.
apiVersion: examples.seaworthy.dev/v1
kind: Ensemble
metadata:
  name: ledger
spec:
  image: ledger:1
  members: 3
  backup: first
