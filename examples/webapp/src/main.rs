//! A small operator, written as a user would write it.

fn main() {}
