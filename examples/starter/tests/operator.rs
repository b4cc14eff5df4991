//! The operator's binary on a real control plane, under the permissions that it ships with.

use std::time::Duration;

use seaworthy::k8s_openapi::api::core::v1::ConfigMap;
use seaworthy::tokio;
use seaworthy_testkit::{Check, Cluster, Result};

const SAMPLE: &str = include_str!("../sample.yaml");

#[tokio::test(crate = "seaworthy::tokio")]
async fn the_sample_becomes_ready_and_the_operator_rests() -> Result {
    let cluster = Cluster::start().await?;
    cluster.install(env!("CARGO_BIN_EXE_starter")).await?;
    cluster.apply(SAMPLE).await?;
    cluster.wait_ready(SAMPLE).await?;

    let config = cluster
        .api::<ConfigMap>("default")
        .get("sample")
        .await
        .unwrap();
    assert_eq!(config.data.unwrap()["MESSAGE"], "hello");
    cluster
        .assert_quiet("starter", Duration::from_secs(2))
        .await
}

/// Changes each field of the sample, crashes the operator, restores a backup, and more. It grows
/// with the resource, and needs no assertion.
#[tokio::test(crate = "seaworthy::tokio")]
async fn it_passes_the_check() -> Result {
    let check = Check::new(env!("CARGO_BIN_EXE_starter"), SAMPLE);
    println!("{}", check.run().await?);
    Ok(())
}
