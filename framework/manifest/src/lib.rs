//! Reads Kubernetes objects from files as people save them.
