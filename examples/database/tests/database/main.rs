//! The example's binary on a real control plane, under the RBAC that it generates, and single passes.

mod check;
mod day_two;
mod ledger;
mod pass;
