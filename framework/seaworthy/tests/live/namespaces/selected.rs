//! Namespaces by label, followed as the labels change.

use kube::core::Expression;
use seaworthy::Controller;

use super::*;
use crate::rig::{QUIET, config_map, run};

async fn start(rig: &mut Rig<'_>, change: impl FnOnce(Controller) -> Controller) -> Outcome {
    let labels = Expression::Equal("operator".to_owned(), rig.name.to_owned());
    let operator = rig.operator().controller(change(everywhere(&rig.scripts)));
    rig.start_operator(operator.serving_namespaces_with(labels))
        .await
}

async fn wait_served(rig: &Rig<'_>, count: usize) -> Outcome {
    let line = format!("namespaces served: {count}");
    assert!(rig.wait_probe("/readyz", &line).await?.contains("200 OK"));
    Ok(())
}

/// How often the operator has listed ConfigMaps. A question about the server's history is for one.
fn lists(rig: &Rig) -> usize {
    let mut requests = rig.proxy().kit.requests();
    requests.retain(|request| request.verb == "list" && request.resource == "configmaps");
    requests
        .iter()
        .filter(|request| request.query.contains("limit=100"))
        .count()
}

#[test]
fn a_namespace_that_loses_the_label_is_left_as_it_is_until_it_has_it_again() {
    run("labelled", async |rig| {
        start(rig, |controller| {
            controller.finalizer("test.seaworthy.dev/outside")
        })
        .await?;
        let first_lists = lists(rig);
        assert!(first_lists > 0);
        rig.flag("fixed", true);
        rig.put("changing", [config_map("old", "1")]).await?;
        rig.put("going", [config_map("kept", "1")]).await?;
        assert_eq!(rig.settled_passes("changing").await, 0);
        label(rig, "labelled", true).await?;
        rig.expect_reconciled("changing").await;
        rig.expect_reconciled("going").await;

        // This pass is under way when the label goes. It would create one child and prune another.
        let passes = rig.settled_passes("changing").await;
        rig.put("changing", [Step::Pause, config_map("new", "1")])
            .await?;
        rig.wait_passes("changing", passes + 1).await?;
        label(rig, "labelled", false).await?;
        wait_served(rig, 0).await?;
        let writes = rig.operator_writes().await;
        rig.flag("go", true);
        rig.patch::<ConfigMap>("kept", json!({"data": {"value": "drifted"}}))
            .await?;
        rig.api.delete("going", &Default::default()).await?;
        rig.wait_probe(
            "/metrics",
            r#"seaworthy_objects{controller="script",state="Ready"} 0"#,
        )
        .await?;
        tokio::time::sleep(QUIET).await;
        assert_eq!(rig.operator_writes().await, writes);

        label(rig, "labelled", true).await?;
        rig.expect_value("new", "1").await?;
        rig.wait_gone(&rig.here::<ConfigMap>(), "old").await?;
        rig.wait_gone(&rig.api, "going").await?;
        assert_eq!(rig.errors(), Vec::<String>::new());
        // No change of labels has cost a list.
        assert_eq!(lists(rig), first_lists);
        Ok(())
    });
}

#[test]
fn a_child_in_a_namespace_that_is_let_go_is_neither_changed_nor_deleted() {
    run("far", async |rig| {
        rig.in_namespace("far-b").await?;
        start(rig, |controller| controller).await?;
        label(rig, "far", true).await?;
        label(rig, "far-b", true).await?;
        put_in(
            rig,
            "far-b",
            "theirs",
            &[config_map("child", "1"), distant("far", "theirs")],
        )
        .await?;
        rig.put("owner", [distant("far-b", "1")]).await?;
        rig.expect_reconciled("owner").await;
        wait_ready_in(rig, "far-b", "theirs").await?;
        label(rig, "far-b", false).await?;
        wait_served(rig, 1).await?;

        rig.put("reader", [Step::LookIn("far-b".to_owned())])
            .await?;
        rig.expect_reconciled("reader").await;
        assert_eq!(
            rig.api.get("reader").await?.data["status"]["seen"],
            "present"
        );
        rig.put("owner", [distant("far-b", "2")]).await?;
        let message = rig.expect("owner", "Stalled", true, NOT_SERVED).await;
        assert!(
            message.contains("far-b is not served: its labels"),
            "{message}"
        );
        rig.put("owner", [config_map("near", "1")]).await?;
        rig.expect_reconciled("owner").await;
        rig.api.delete("owner", &Default::default()).await?;
        rig.expect("owner", "Stalled", true, NOT_SERVED).await;
        assert_eq!(value_in(rig, "far-b", "distant").await.unwrap(), "1");
        assert_eq!(rig.value("distant").await.unwrap(), "theirs");

        label(rig, "far-b", true).await?;
        rig.wait_gone(&rig.api, "owner").await?;
        assert_eq!(value_in(rig, "far-b", "distant").await, None);

        // A namespace keeps its labels while it is deleted, so the finalizers in it are removed.
        let namespaces = rig.all::<Namespace>();
        namespaces.delete("far-b", &Default::default()).await?;
        rig.wait_gone(&rig.here::<ConfigMap>(), "distant").await?;
        rig.wait_gone(&namespaces, "far-b").await?;
        wait_served(rig, 1).await
    });
}
