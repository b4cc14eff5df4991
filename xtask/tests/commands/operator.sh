#!/bin/sh
# Stands in for an operator's binary, under that binary's name.
[ "$1" = manifests ] || while sleep 3600; do :; done
name=${0##*/}
cat <<YAML
apiVersion: apps/v1
kind: Deployment
metadata: {name: $name}
spec:
  selector: {matchLabels: {app: $name}}
  template:
    metadata: {labels: {app: $name}}
    spec:
      containers: [{name: main, image: "$3", args: [run]}]
YAML
