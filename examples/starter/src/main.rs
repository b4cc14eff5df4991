//! The starter operator.

use std::process::ExitCode;

use seaworthy::k8s_openapi::api::core::v1::ConfigMap;
use seaworthy::prelude::*;
use seaworthy::serde_json::json;

/// What a user asks for. The doc comments become the help of `kubectl explain`.
#[seaworthy::resource(
    group = "examples.seaworthy.dev",
    version = "v1",
    kind = "Starter",
    namespaced
)]
struct StarterSpec {
    /// The text to publish.
    #[schemars(length(max = 1024))]
    message: String,
}

struct StarterReconciler;

impl Reconciler for StarterReconciler {
    type Resource = Starter;

    /// Says what should exist. The framework creates it, repairs it, and reports on it in the status.
    async fn reconcile(&self, resource: &Starter, cx: &mut Context) -> Result {
        cx.apply(config_map(resource)?).await?;
        Ok(())
    }
}

/// A child gets the name and the namespace of its owner, unless it has its own.
fn config_map(resource: &Starter) -> Result<ConfigMap> {
    from_json(json!({"data": {"MESSAGE": resource.spec.message}}))
}

fn operator() -> Operator {
    // Each kind of child is declared here, which gives the operator its watch and its permissions.
    let controller = Controller::new(StarterReconciler).owns::<ConfigMap>();
    Operator::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .namespace("starter-system")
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
            .reconcile::<Starter>("sample")?;
        let config = pass.applied::<ConfigMap>("sample")?;
        assert_eq!(config.data.unwrap()["MESSAGE"], "hello");
        Ok(())
    }
}
