apiVersion: example.com/v1
kind: Greeter
metadata:
  name: sample
spec:
  message: hello
  image: greeter-server:1
  replicas: 2
