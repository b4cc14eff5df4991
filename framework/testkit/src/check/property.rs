//! What the check asks of an operator.

use std::{fmt, str::FromStr};

use crate::Error;

/// What a [`Check`](crate::Check) asks of an operator. Each is shown and parsed by its name in
/// kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Property {
    /// It keeps running, comes to an end, and then changes nothing.
    Settles,
    /// It ends in the same state however it got to a spec.
    SameState,
    /// It recovers when a bad or refused spec is undone.
    Recovery,
    /// It survives a crash after any write.
    Crash,
    /// It catches up with what happened while it was down.
    MissedEvents,
    /// It survives a cache that is behind.
    StaleCache,
    /// It survives a restore from a backup.
    Restore,
    /// It makes a deleted child again.
    DeletedChild,
    /// It keeps working with a replica that has no node, and upgrades or says why it must wait.
    NoNode,
    /// It deletes no claim.
    Claims,
    /// It leaves nothing behind but what it retains.
    Cleanup,
}

impl Property {
    const ALL: [Self; 11] = [
        Self::Settles,
        Self::SameState,
        Self::Recovery,
        Self::Crash,
        Self::MissedEvents,
        Self::StaleCache,
        Self::Restore,
        Self::DeletedChild,
        Self::NoNode,
        Self::Claims,
        Self::Cleanup,
    ];

    /// Completes the sentence "the operator ...", for one that lacks the property.
    pub(super) fn violation(self) -> &'static str {
        match self {
            Self::Settles => "does not settle",
            Self::SameState => "ends in a state that depends on how it got there",
            Self::Recovery => "does not recover when a bad spec is undone",
            Self::Crash => "does not survive a crash",
            Self::MissedEvents => "misses what happens while it is down",
            Self::StaleCache => "does not survive a cache that is behind",
            Self::Restore => "does not survive a restore from a backup",
            Self::DeletedChild => "does not repair a deleted child",
            Self::NoNode => "does not cope with a replica that has no node",
            Self::Claims => "deletes a claim",
            Self::Cleanup => "does not clean up after a deleted resource",
        }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Settles => "settles",
            Self::SameState => "same-state",
            Self::Recovery => "recovery",
            Self::Crash => "crash",
            Self::MissedEvents => "missed-events",
            Self::StaleCache => "stale-cache",
            Self::Restore => "restore",
            Self::DeletedChild => "deleted-child",
            Self::NoNode => "no-node",
            Self::Claims => "claims",
            Self::Cleanup => "cleanup",
        })
    }
}

impl FromStr for Property {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let names = Self::ALL.map(|property| property.to_string());
        let unknown = || Error::Invalid(format!("{text:?} is none of {}", names.join(", ")));
        let index = names.iter().position(|name| name == text);
        Ok(Self::ALL[index.ok_or_else(unknown)?])
    }
}
