# On a cluster of one node, one replica runs and the other has nowhere to go: Ready and Degraded.
apiVersion: examples.seaworthy.dev/v1
kind: WebApp
metadata:
  name: shop
spec:
  image: shop:1
  replicas: 2
  onePerNode: true
  env:
    GREETING: hello
