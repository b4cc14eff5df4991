//! A pool whose pods keep coming and going is marked as busy.

use seaworthy::k8s_openapi::api::apps::v1::Deployment;
use seaworthy::kube::api::Patch;

use super::*;

const BUSY_UNTIL: &str = "seaworthy.dev/busy-until";

#[tokio::test]
async fn only_the_pool_whose_pods_keep_changing_is_marked_as_busy() -> Result {
    let env = TestEnv::start().await?;
    let patient = json!({"disruption": {"consolidateAfter": "24h"}});
    for name in ["busy", "calm"] {
        env.add_pool(name, json!({}), patient.clone()).await?;
        env.apply_object(&deployment(name, name, 1, "100m", json!({})))
            .await?;
        env.running(&format!("app={name}"), 1).await?;
    }
    // A minute then takes two seconds.
    let speed = json!({"name": "SEAWORTHY_TIMER_SPEED", "value": "30"});
    let containers = json!([{"name": "operator", "env": [speed]}]);
    let patch =
        Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": containers}}}}));
    let operators = env.api::<Deployment>("seaworthy-system");
    operators
        .patch("seaworthy-provisioner", &Default::default(), &patch)
        .await?;

    let keep_scaling = async {
        for replicas in [2, 1].into_iter().cycle() {
            env.apply_object(&deployment("busy", "busy", replicas, "100m", json!({})))
                .await?;
            env.running("app=busy", replicas as usize).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Result::<()>::Ok(())
    };
    let is_busy = |pool: &DynamicObject| pool.annotations().contains_key(BUSY_UNTIL);
    tokio::select! {
        outcome = keep_scaling => outcome?,
        outcome = env.wait_for(&env.pools, "busy", "to be marked", is_busy) => drop(outcome?),
    }
    assert!(!is_busy(&env.pools.get("calm").await?));
    Ok(())
}
