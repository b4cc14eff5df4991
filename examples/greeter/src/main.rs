//! The greeter operator.

use std::process::ExitCode;

use seaworthy::Placement;
use seaworthy::k8s_openapi::api::apps::v1::Deployment;
use seaworthy::k8s_openapi::api::core::v1::ConfigMap;
use seaworthy::k8s_openapi::api::core::v1::Service;
use seaworthy::prelude::*;
use seaworthy::serde_json::json;

/// What a user asks for. The doc comments become the help of `kubectl explain`.
#[seaworthy::resource(group = "example.com", version = "v1", kind = "Greeter", namespaced)]
struct GreeterSpec {
    /// The text to publish.
    #[schemars(length(max = 1024))]
    message: String,
    /// The image that serves it.
    image: String,
    /// How many pods run, each on a node of its own.
    #[schemars(range(min = 1, max = 100))]
    replicas: i32,
}

struct GreeterReconciler;

impl Reconciler for GreeterReconciler {
    type Resource = Greeter;

    /// Says what should exist. The framework creates it, repairs it, and reports on it in the status.
    async fn reconcile(&self, resource: &Greeter, cx: &mut Context) -> Result {
        cx.apply(config_map(resource)?).await?;
        let server = cx.apply(deployment(resource)?).rolling_on_config().await?;
        cx.gate(&server, Policy::at_least(1)).await?;
        cx.apply(service(resource)?).await?;
        Ok(())
    }
}

/// A child gets the name and the namespace of its owner, unless it has its own.
fn config_map(resource: &Greeter) -> Result<ConfigMap> {
    from_json(json!({"data": {"MESSAGE": resource.spec.message}}))
}

fn deployment(resource: &Greeter) -> Result<Deployment> {
    let labels = json!({"app": resource.name_any()});
    let deployment = from_json(json!({"spec": {
        "replicas": resource.spec.replicas,
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{
                "name": "server",
                "image": resource.spec.image,
                "envFrom": [{"configMapRef": {"name": resource.name_any()}}],
            }]},
        },
    }}))?;
    Ok(Placement::required().apply_to(deployment))
}

fn service(resource: &Greeter) -> Result<Service> {
    let selector = json!({"app": resource.name_any()});
    from_json(json!({"spec": {"selector": selector, "ports": [{"port": 8080}]}}))
}

fn operator() -> Operator {
    // Each kind of child is declared here, which gives the operator its watch and its permissions.
    let controller = Controller::new(GreeterReconciler)
        .owns::<ConfigMap>()
        .owns::<Deployment>()
        .owns::<Service>();
    Operator::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .namespace("greeter-system")
        .controller(controller)
}

fn main() -> ExitCode {
    operator().main()
}

#[cfg(test)]
mod tests {
    use seaworthy::testing::Given;

    use super::*;

    /// One pass, recorded in milliseconds and with no cluster.
    #[test]
    fn the_message_is_published() -> Result {
        let pass = Given::new(operator())
            .yaml(include_str!("../sample.yaml"))
            .reconcile::<Greeter>("sample")?;
        let config = pass.applied::<ConfigMap>("sample")?;
        assert_eq!(config.data.unwrap()["MESSAGE"], "hello");
        Ok(())
    }

    #[test]
    fn the_service_waits_for_a_replica() -> Result {
        use seaworthy::testing::Pods;

        let pass_with = |pods| {
            Given::new(operator())
                .yaml(include_str!("../sample.yaml"))
                .pods::<Deployment>("sample", pods)
                .reconcile::<Greeter>("sample")
        };
        let waiting = pass_with(Pods::new().unschedulable(2))?;
        assert!(waiting.applied::<Service>("sample").is_err(), "{waiting}");

        let serving = pass_with(Pods::new().ready(1).unschedulable(1))?;
        serving.applied::<Service>("sample")?;
        assert!(serving.is("Ready") && serving.is("Degraded"), "{serving}");
        Ok(())
    }
}
