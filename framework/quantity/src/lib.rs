//! Exact Kubernetes resource quantities.
