//! The framework's guarantees, each against a real control plane and under the generated RBAC.

mod adoption;
mod cache_misses;
mod caches;
mod children;
mod controllers;
mod data;
mod database;
mod day_two;
mod deletion;
mod events;
mod failures;
mod gates;
mod history;
mod hooks;
mod kinds;
mod metrics;
mod mistakes;
mod namespaces;
mod options;
mod overload;
mod ownership;
mod placement;
mod recording;
mod registration;
mod restored_etcd;
mod rig;
mod runnables;
mod stops;
mod storage_migration;
mod strict;
#[cfg(feature = "otlp")]
mod traces;
mod verdicts;
mod watches;
