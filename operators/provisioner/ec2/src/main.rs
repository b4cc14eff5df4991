//! The provisioner on EC2.

fn main() {}
