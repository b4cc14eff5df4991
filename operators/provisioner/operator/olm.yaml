# What a catalog shows of the bundle that `cargo xtask codegen` writes.
displayName: Seaworthy Provisioner, on a simulated cloud
provider: Seaworthy
categories: [Developer Tools]
capabilities: Seamless Upgrades
keywords: [autoscaling, nodes, karpenter]
description: |
  A node provisioner that serves Karpenter's API. Its cloud is simulated: it makes Node objects with no machine behind
  them, so install it only on a cluster for tests.

  OLM replaces any definitions of Karpenter's that the cluster has.
