//! The life of a NodeClaim, from its creation to the release of its node. `controller` takes each
//! claim through these steps, which have Karpenter's names:
//!
//! | File | Step |
//! |---|---|
//! | `launch` | Asks the cloud for an instance, and writes the `launch_record` |
//! | `registration` | Gives the new Node the claim's labels and taints, and cordons it |
//! | `initialization` | Uncordons the Node once it is fit for pods, after their `reservation` or `nomination` |
//! | `liveness` | Deletes a claim whose step takes too long |
//! | `capacity_type` | Relabels a node whose capacity reservation has ended |
//! | `drift` | Reports a claim that no longer matches its pool or class |
//! | `drain` | Evicts the pods of a deleted claim's Node, some after a `surge` has started their successor |
//! | `termination` | Releases the node: terminates the instance, and deletes the Node |
//!
//! `garbage_collection` does the last two for instances that have no claim.
//!
//! It may import `api`, `state`, `cloud` and `provisioning`.

pub(crate) mod attach_limit_repair;
mod capacity_type;
pub(crate) mod controller;
pub(crate) mod drain;
mod drain_pass;
pub(crate) mod drift;
mod eviction;
pub(crate) mod garbage_collection;
mod initialization;
mod launch;
mod launch_record;
mod liveness;
mod load_balancers;
mod min_values;
mod nomination;
mod registration;
mod requests_underway;
pub(crate) mod reservation;
mod restore;
mod rivals;
mod surge;
pub(crate) mod surge_rollback;
mod termination;
pub(crate) mod uninstall;
