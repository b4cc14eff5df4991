//! Plans the cheapest nodes for pending Kubernetes pods.
