//! One admission request, as typed hooks see it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::UserInfo;
use serde_json::Value;
use tokio::runtime::Handle;

use super::manifests::is_relevant_change;
use super::three_way_merge::{encode_without_nulls, three_way_merge};
use crate::api::Object;
use crate::controller::Cluster;
use crate::webhook::{Admission, Denial, Operation, Request};

/// Just under the time for which the API server waits.
const HOOK_TIMEOUT: Duration = Duration::from_secs(9);

/// What a hook knows of a request besides its object. It dereferences to the [`Cluster`], for
/// declared reads.
#[derive(Debug)]
pub struct Review<K> {
    cluster: Cluster,
    old: Option<K>,
    user: UserInfo,
    warnings: Vec<String>,
}

impl<K> Review<K> {
    /// The object before an update. `None` for a new object, and for one that could not be read as
    /// a `K`.
    pub fn old(&self) -> Option<&K> {
        self.old.as_ref()
    }

    /// Who sent the request.
    pub fn user(&self) -> &UserInfo {
        &self.user
    }

    /// Adds a warning, which kubectl prints if the request is allowed.
    pub fn warn(&mut self, warning: impl fmt::Display) {
        self.warnings.push(warning.to_string());
    }
}

impl<K> Deref for Review<K> {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

pub(super) type HookFn<K> = Box<dyn Fn(&mut K, &mut Review<K>) -> Result<(), Denial> + Send + Sync>;
pub(super) type AdmissionFn =
    Arc<dyn Fn(&Request, &Cluster) -> Result<Admission, Denial> + Send + Sync>;

/// When a hook is called. Each is an entry of its own in a registration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Default,
    Validate,
    Delete,
}

impl Stage {
    pub(super) const ALL: [Self; 3] = [Self::Default, Self::Validate, Self::Delete];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Validate => "validate",
            Self::Delete => "delete",
        }
    }

    pub(super) fn operations(self) -> &'static [Operation] {
        match self {
            Self::Default | Self::Validate => &[Operation::Create, Operation::Update],
            Self::Delete => &[Operation::Delete],
        }
    }

    /// Runs those of `steps` that belong to this stage, in order.
    pub(super) fn run<K: Object>(
        self,
        steps: &[(Self, HookFn<K>)],
        request: &Request,
        cluster: &Cluster,
    ) -> Result<Admission, Denial> {
        let mut old: Option<K> = request.old_object().and_then(|old| decode(&old)).ok();
        let sent: Value = if self == Self::Delete {
            Value::Null
        } else {
            request.object()?
        };
        if cluster.reader.client.install.olm
            && request.operation() == Operation::Update
            && !is_relevant_change(&request.old_object()?, &sent)
        {
            return Ok(Admission::default());
        }
        let mut object = match old.take_if(|_| self == Self::Delete) {
            Some(deleted) => deleted,
            None if self == Self::Delete => return Ok(Admission::default()),
            None => decode(&sent)?,
        };
        block_on(async {
            cluster.reader.synced().await;
            Ok(())
        })?;
        let before = (self == Self::Default)
            .then(|| encode_without_nulls(&object))
            .transpose()?;
        let mut review = Review {
            cluster: cluster.clone(),
            old,
            user: request.user().clone(),
            warnings: Vec::new(),
        };
        for (_, step) in steps.iter().filter(|(stage, _)| *stage == self) {
            step(&mut object, &mut review)?;
        }
        let mut patch = json_patch::Patch::default();
        if let Some(before) = before {
            let mut changed = sent.clone();
            three_way_merge(&mut changed, &before, &encode_without_nulls(&object)?);
            patch = json_patch::diff(&sent, &changed);
        }
        Ok(Admission::patched(patch).with_warnings(review.warnings))
    }
}

/// Waits for a hook, on the thread that its request has to itself.
pub(super) fn block_on(hook: impl Future<Output = Result<(), Denial>>) -> Result<(), Denial> {
    let late = |_| {
        Err(Denial::with_code(
            500,
            &format!("the webhook did not decide within {HOOK_TIMEOUT:?}"),
        ))
    };
    Handle::current()
        .block_on(async { tokio::time::timeout(HOOK_TIMEOUT, hook).await })
        .unwrap_or_else(late)
}

/// The status that the framework starts with lacks the author's fields, so a status that does not
/// fit is left out.
fn decode<K: Object>(object: &Value) -> Result<K, Denial> {
    K::deserialize(object).or_else(|_| {
        let mut bare = object.clone();
        bare.as_object_mut()
            .and_then(|fields| fields.remove("status"));
        serde_path_to_error::deserialize(&bare)
            .map_err(|error| Denial::with_code(400, &error.to_string()))
    })
}
