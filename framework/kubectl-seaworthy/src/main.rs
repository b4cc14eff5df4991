//! A kubectl plugin that says whether enough of a workload is running, and why not.

fn main() {}
