//! A real Kubernetes control plane with simulated kubelets, for tests and local use.
