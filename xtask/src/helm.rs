//! The Helm with which the charts are tested.

use seaworthy_testkit::Package;

pub(crate) const HELM: Package = Package::new(
    "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    &["helm"],
);
