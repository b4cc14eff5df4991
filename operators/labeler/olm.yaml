# What a catalog shows of the bundle that `cargo xtask codegen` writes.
displayName: Seaworthy Labeler
provider: Seaworthy
categories: [Integration & Delivery]
capabilities: Seamless Upgrades
keywords: [readiness, argo-cd, flux]
description: |
  Writes a readiness verdict, as labels, onto each Deployment, StatefulSet and DaemonSet that has the label
  `seaworthy.dev/judge=true`. Argo CD and Flux can read it.
