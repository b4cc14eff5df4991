//! How a workload replaces its pods, with percentages resolved as its controller resolves them.

use serde::Deserialize;

/// An update strategy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strategy {
    Recreate,
    OnDelete,
    Rolling(Budget),
}

/// How far a rolling update may stray from the desired number of pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Budget {
    pub(crate) max_unavailable: u32,
    pub(crate) max_surge: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Wire {
    r#type: Option<String>,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingUpdate {
    max_unavailable: Option<Amount>,
    max_surge: Option<Amount>,
    partition: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
enum Amount {
    Pods(u32),
    Percent(u32),
}

impl Wire {
    pub(super) fn of_deployment(&self, desired: u32) -> Strategy {
        if self.r#type.as_deref() == Some("Recreate") {
            return Strategy::Recreate;
        }
        let (unavailable, surge) = self.amounts(Amount::Percent(25), Amount::Percent(25));
        rolling(
            unavailable.of(desired, u64::div_euclid),
            surge.of(desired, u64::div_ceil),
        )
    }

    /// The API server drops `maxUnavailable` where the controller would ignore it.
    pub(super) fn of_stateful_set(&self, desired: u32) -> Strategy {
        if self.r#type.as_deref() == Some("OnDelete") {
            return Strategy::OnDelete;
        }
        let (unavailable, _) = self.amounts(Amount::Pods(1), Amount::Pods(0));
        rolling(unavailable.of(desired, u64::div_euclid), 0)
    }

    pub(super) fn of_daemon_set(&self, desired: u32) -> Strategy {
        if self.r#type.as_deref() == Some("OnDelete") {
            return Strategy::OnDelete;
        }
        let (unavailable, surge) = self.amounts(Amount::Pods(1), Amount::Pods(0));
        rolling(
            unavailable.of(desired, u64::div_ceil),
            surge.of(desired, u64::div_ceil),
        )
    }

    pub(super) fn partition(&self) -> u32 {
        self.rolling_update
            .as_ref()
            .and_then(|rolling| rolling.partition)
            .unwrap_or(0)
    }

    fn amounts(&self, unavailable: Amount, surge: Amount) -> (Amount, Amount) {
        self.rolling_update
            .as_ref()
            .map_or((unavailable, surge), |rolling| {
                (
                    rolling.max_unavailable.unwrap_or(unavailable),
                    rolling.max_surge.unwrap_or(surge),
                )
            })
    }
}

fn rolling(max_unavailable: u32, max_surge: u32) -> Strategy {
    // When both round to zero, the controllers allow one unavailable pod.
    let max_unavailable = if max_surge == 0 {
        max_unavailable.max(1)
    } else {
        max_unavailable
    };
    Strategy::Rolling(Budget {
        max_unavailable,
        max_surge,
    })
}

impl Amount {
    fn of(self, desired: u32, divide: fn(u64, u64) -> u64) -> u32 {
        match self {
            Self::Pods(pods) => pods,
            Self::Percent(percent) => {
                u32::try_from(divide(u64::from(desired) * u64::from(percent), 100))
                    .unwrap_or(u32::MAX)
            }
        }
    }
}

impl TryFrom<serde_json::Value> for Amount {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let pods = value
            .as_u64()
            .and_then(|pods| pods.try_into().ok())
            .map(Self::Pods);
        let percent = || {
            value
                .as_str()?
                .strip_suffix('%')?
                .parse()
                .ok()
                .map(Self::Percent)
        };
        pods.or_else(percent)
            .ok_or("expected a number of pods or a percentage")
    }
}
