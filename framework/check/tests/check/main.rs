//! The check, on operators that are sound and on operators that are broken on purpose.
//!
//! `SEAWORTHY_VARIANTS=all`, or a list of names, runs others than the cheapest.

mod command;
mod operator;
mod pass;
mod variant;

use std::time::Duration;

use futures::future::join_all;
use seaworthy_testkit::{Check, Cluster, Error, Property, Result};

use self::variant::Variant::{self, *};

/// The flaw, a seed that shows it, the property that has to fail, and the steps that have to be left.
type Case = (Variant, u64, Property, &'static [&'static str]);

const CREATE: &str = "create the resource";
const DEFAULT_CASES: usize = 7;
#[rustfmt::skip]
const CASES: [Case; 13] = [
    (PanicsOnAValue, 1, Property::Settles, &[r#"{"level":"debug"}"#]),
    (NeverRemovesAKey, 1, Property::SameState, &[r#"{"settings":{"#, "remove spec.settings"]),
    (WaitsForHealthFirst, 0, Property::Recovery, &[CREATE, "cannot be pulled"]),
    (RecordsBeforeActing, 1, Property::Crash, &[CREATE, "after: patch stores/status"]),
    (TrustsItsCache, 0, Property::StaleCache, &["are behind, create"]),
    (TrustsItsStatus, 0, Property::Restore, &[CREATE, "restore"]),
    (WatchesNoChild, 0, Property::DeletedChild, &[CREATE, "delete configmaps"]),
    (StampsEachPass, 0, Property::Settles, &[CREATE]),
    (NeverPrunes, 1, Property::SameState, &[r#""metrics":true"#, "remove spec.metrics"]),
    (CleansUpOnAnEvent, 0, Property::MissedEvents, &[CREATE, "is down, delete the resource"]),
    (DeletesClaimsByName, 0, Property::StaleCache, &[CREATE, "still shows the first"]),
    (WaitsForANodeInSilence, 0, Property::NoNode, &[CREATE, "leave no room"]),
    (DeletesClaimsOnScaleDown, 1, Property::Claims, &[r#"{"replicas":2}"#, "spec.replicas"]),
];

fn check(variant: Variant) -> Check {
    Check::new(std::env::current_exe().unwrap(), &variant.sample())
        .manifests(&variant.manifests())
        .patience(Duration::from_secs(10))
}

/// With all definitions in place, so that no check has to restart the garbage collector.
async fn cluster(variants: impl Iterator<Item = Variant>) -> Result<Cluster> {
    let cluster = Cluster::builder().nodes(0).start().await?;
    let definition = |variant: Variant| variant.manifests().split("---").next().unwrap().to_owned();
    cluster
        .apply(&variants.map(definition).collect::<Vec<_>>().join("---\n"))
        .await?;
    cluster.restart_controller_manager().await?;
    Ok(cluster)
}

/// Says what is wrong with the check's verdict, if anything.
async fn catch(cluster: &Cluster, (variant, seed, expected, steps): Case) -> Option<String> {
    let result = check(variant).seeds(seed..seed + 1).run_on(cluster).await;
    println!("{variant:?}: {result:?}\n");
    let Err(Error::Check {
        property,
        report,
        repeat,
        ..
    }) = &result
    else {
        return Some(format!("{variant:?} is not caught: {result:?}"));
    };
    let is_step = |line: &&str| line.starts_with("  ") && line.get(3..5) == Some(". ");
    let shown: Vec<_> = report.lines().filter(is_step).collect();
    let is_shortest = shown.len() == steps.len()
        && shown
            .iter()
            .zip(steps)
            .all(|(line, step)| line.contains(step));
    let is_right = *property == expected && is_shortest && repeat.starts_with("SEAWORTHY_SEEDS=");
    (!is_right)
        .then(|| format!("{variant:?} should fail {expected} in {steps:?}, not in:\n{report}"))
}

async fn pass(cluster: &Cluster, variant: Variant) -> Option<String> {
    let result = check(variant).run_on(cluster).await;
    println!("{variant:?}: {result:?}\n");
    match result {
        Ok(checked) if checked.changes > 0 && checked.crashes > 0 => None,
        other => Some(format!("{variant:?} does not pass: {other:?}")),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_broken_operator_is_caught_in_the_fewest_steps() -> Result {
    let choice = std::env::var("SEAWORTHY_VARIANTS").unwrap_or_default();
    let is_chosen = |variant: &Variant| match &*choice {
        "" => CASES[..DEFAULT_CASES].iter().any(|case| case.0 == *variant),
        "all" => true,
        names => names.split(',').any(|name| name == format!("{variant:?}")),
    };
    let cluster = cluster(Variant::ALL.into_iter().filter(is_chosen)).await?;
    let broken = CASES.into_iter().filter(|case| is_chosen(&case.0));
    let sound = [SoundWithPods, SoundWithFinalizer]
        .into_iter()
        .filter(is_chosen);
    let (broken, sound) = tokio::join!(
        join_all(broken.map(|case| catch(&cluster, case))),
        join_all(sound.map(|variant| pass(&cluster, variant))),
    );
    assert!(
        broken.len() + sound.len() > 0,
        "no variant is called {choice}"
    );
    let wrong: Vec<_> = broken.into_iter().chain(sound).flatten().collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    Ok(())
}
