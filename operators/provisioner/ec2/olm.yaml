# What a catalog shows of the bundle that `cargo xtask codegen` writes.
displayName: Seaworthy Provisioner for EC2
provider: Seaworthy
categories: [Cloud Provider]
capabilities: Seamless Upgrades
keywords: [autoscaling, nodes, karpenter, aws]
description: |
  A node provisioner for EKS that serves Karpenter's API. Give it its settings in the Subscription's `config.env`, and
  its IAM role through the ServiceAccount `OPERATOR_NAME`.

  OLM replaces any definitions of Karpenter's that the cluster has. To take over from Karpenter, use the chart.
