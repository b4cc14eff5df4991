//! Unit tests for a reconciler: given these objects, this is what one pass applies, prunes and reports.
//!
//! ```
//! use seaworthy::k8s_openapi::api::apps::v1::Deployment;
//! use seaworthy::testing::{Given, Pods};
//! # use seaworthy::{prelude::*, serde_json::json};
//! # #[seaworthy::resource(group = "example.com", version = "v1", kind = "Shop", namespaced)]
//! # struct ShopSpec { replicas: i32 }
//! # struct Shops;
//! # impl Reconciler for Shops {
//! #     type Resource = Shop;
//! #     async fn reconcile(&self, shop: &Shop, cx: &mut Context) -> Result {
//! #         let spec = json!({"replicas": shop.spec.replicas, "selector": {}, "template": {}});
//! #         let server = cx.apply::<Deployment>(from_json(json!({"spec": spec}))?).await?;
//! #         cx.gate(&server, Policy::at_least(1)).await?;
//! #         Ok(())
//! #     }
//! # }
//! # fn operator() -> Operator {
//! #     Operator::new("shop", "1.0.0").controller(Controller::new(Shops).owns::<Deployment>())
//! # }
//! # fn main() -> Result {
//! let pass = Given::new(operator())
//!     .object(&Shop::new("books", ShopSpec { replicas: 2 }))
//!     .pods::<Deployment>("books", Pods::new().ready(1).unschedulable(1))
//!     .reconcile::<Shop>("books")?;
//! assert_eq!(pass.applied::<Deployment>("books")?.spec.unwrap().replicas, Some(2));
//! assert!(pass.is("Ready") && pass.is("Degraded"), "{pass}");
//! # Ok(()) }
//! ```
//!
//! The pass is the real one, as the first of a process that has just started. Only its requests go
//! nowhere: a read finds what was given, and a write is recorded and answered with what it sent.
//! Nothing is defaulted, validated, admitted, scheduled or collected, and no watch ever fires. A
//! request that the declarations do not permit is refused with a 403. One that only a server can
//! answer, such as an eviction, fails the test. For all that, use `seaworthy-testkit`.

mod call;
mod given;
mod kinds;
mod merge;
mod objects;
mod pods;
mod recorded;
mod recorder;
mod run;
mod writes;

pub use self::given::Given;
pub use self::pods::Pods;
pub use self::recorded::Recorded;
use crate::api::{Error, Kind, ObjectKey};
use crate::children::RUN_ID_LENGTH;

/// How a test names an object. Without a namespace, it stands for that name in any.
#[derive(Clone, Debug)]
struct Named {
    kind: Kind,
    key: ObjectKey,
}

impl Named {
    fn matches(&self, kind: &Kind, key: &ObjectKey) -> bool {
        // The name of a Job that runs once ends in a digest, which no test should have to know.
        let is_run = |(name, digest): (&str, &str)| {
            kind.api.kind == "Job"
                && name == self.key.name()
                && digest.len() == RUN_ID_LENGTH
                && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let namespace = self.key.namespace();
        self.kind.is(kind)
            && (namespace.is_none() || namespace == key.namespace())
            && (key.name() == self.key.name() || key.name().rsplit_once('-').is_some_and(is_run))
    }
}

fn mistake(problem: impl Into<String>) -> Error {
    Error::Run {
        step: "record the pass".to_owned(),
        problem: problem.into(),
    }
}
