//! The plugin as a user runs it: on saved files, and against a real control plane.

mod live;
mod newer_servers;
mod observer;
mod offline;
mod pipelines;
mod rollouts;
mod rules;
mod run;
mod workloads;
