//! A framework for Kubernetes operators that keep working when a replica has no node.
