//! The annotations of Karpenter's that ask for what this provisioner does not do.

use std::collections::BTreeMap;

use super::Invalid;

const ANNOTATIONS: [(&str, &str); 3] = [
    (
        "karpenter.sh/requested-dra-drivers",
        "dynamic resource allocation is not supported by driver, only by extended resource",
    ),
    ("karpenter.sh/reboot-pre-boot-id", NO_REBOOTS),
    ("karpenter.sh/reboot-termination-grace-period", NO_REBOOTS),
];
const NO_REBOOTS: &str = "reboots are not supported; an unhealthy node is replaced";

/// Refuses the first such annotation of a pool's template or of a new claim.
pub(crate) fn check_supported(annotations: &BTreeMap<String, String>) -> Result<(), Invalid> {
    let mut known = ANNOTATIONS.into_iter();
    match known.find(|(key, _)| annotations.contains_key(*key)) {
        Some((key, cause)) => Err(Invalid::new(format!("annotations.{key}"), cause)),
        None => Ok(()),
    }
}
