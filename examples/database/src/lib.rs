//! An operator for a replicated database, with all that it needs after the first day.

mod backup;
mod database;
mod objects;

use seaworthy::k8s_openapi::api::core::v1::{Pod, Secret, Service};
use seaworthy::k8s_openapi::api::{apps, batch, policy};
use seaworthy::{Access, prelude::*, webhook::Hooks};

pub use crate::database::{Database, DatabaseSpec, DatabaseStatus};

/// The controllers of Database and Backup, and what they may touch.
pub fn operator() -> Operator {
    let name_rule = "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')";
    let members = Scope::all().labelled("app", "database");
    let databases = Controller::new(database::Databases)
        .rule(name_rule, "the name must be a DNS label of up to 40 bytes")
        .owns::<Secret>()
        .owns::<Service>()
        .owns::<apps::v1::StatefulSet>()
        .owns::<policy::v1::PodDisruptionBudget>()
        .watches::<Secret>()
        .uses(Access::watch::<Pod>().within(members).delete());
    let backups = Controller::new(backup::Backups)
        .owns::<batch::v1::Job>()
        .gates_on::<Database>(Scope::all());
    Operator::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .controller(databases)
        .controller(backups)
        .hooks(Hooks::<backup::Backup>::new().version::<backup::v1alpha1::Backup>())
}
