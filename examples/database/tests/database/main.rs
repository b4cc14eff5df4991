//! The example's binary on a real control plane, under the RBAC that it generates.

mod day_two;
mod ledger;
