//! An operator that overrides the resource requests and limits of new pods.

fn main() {}
