//! A node provisioner that serves Karpenter's API.

fn main() {}
