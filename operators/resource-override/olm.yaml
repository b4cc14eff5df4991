# What a catalog shows of the bundle that `cargo xtask codegen` writes.
displayName: Seaworthy Resource Override
provider: Seaworthy
categories: [OpenShift Optional]
capabilities: Seamless Upgrades
keywords: [overcommit, requests, limits]
description: |
  Changes the requests and limits of new pods by percents that you set, so that a cluster can be overcommitted without
  editing each workload. It serves OpenShift's `ClusterResourceOverride` and `ResourceOverride`, and cannot run beside
  OpenShift's own operator for those.

  Create the ClusterResourceOverride `cluster`, and label each namespace that is to be overridden with
  `clusterresourceoverrides.admission.autoscaling.openshift.io/enabled=true`.

  Delete the ClusterResourceOverride before you uninstall, so that the operator can remove its webhook.
