//! Judges whether enough of a Kubernetes workload is running.
