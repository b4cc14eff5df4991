//! An operator on plain kube-rs, in sound and broken variants. It is this test binary, run in a pod.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use seaworthy_testkit::kube::{
    Api, Client, Error, ResourceExt, Result,
    api::{ApiResource, DynamicObject},
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, Store},
        watcher::{self, Event},
    },
};

use crate::{
    pass::{Pass, resource},
    variant::Variant::{self, *},
};

pub(crate) struct Operator {
    pub(crate) client: Client,
    pub(crate) variant: Variant,
    pub(crate) kind: ApiResource,
    pub(crate) config_maps: Store<DynamicObject>,
}

#[tokio::test]
#[ignore = "a program for other tests to run"]
async fn run() {
    let Some(variant) = std::env::var("STORE_KIND")
        .ok()
        .and_then(|name| Variant::named(&name))
    else {
        return;
    };
    let client = Client::try_default().await.unwrap();
    let kind = resource(&format!("{}.example.com", variant.name()), "Store");
    let all = |kind: &ApiResource| Api::<DynamicObject>::all_with(client.clone(), kind);
    let ours = watcher::Config::default().labels(&format!("variant={}", variant.name()));
    let writer = reflector::store::Writer::new(resource("", "ConfigMap"));
    let operator = Arc::new(Operator {
        client: client.clone(),
        variant,
        kind: kind.clone(),
        config_maps: writer.as_reader(),
    });
    if variant == TrustsItsCache {
        let events =
            watcher::watcher(all(&resource("", "ConfigMap")), ours.clone()).reflect(writer);
        tokio::spawn(events.default_backoff().for_each(async |_| {}));
        operator.config_maps.wait_until_ready().await.unwrap();
    }
    if variant == CleansUpOnAnEvent {
        tokio::spawn(clean_up_on_events(operator.clone()));
    }

    let stores = match variant {
        DeletesClaimsByName => watcher::Config {
            page_size: None,
            ..watcher::Config::default().any_semantic()
        },
        _ => watcher::Config::default(),
    };
    let mut controller = Controller::new_with(all(&kind), stores, kind.clone());
    for (group, child) in [("", "ConfigMap"), ("", "Secret"), ("apps", "StatefulSet")] {
        let child = resource(group, child);
        if variant != WatchesNoChild && (group.is_empty() || variant.has_pods()) {
            controller = controller.owns_with(all(&child), child, ours.clone());
        }
    }
    let retry = |_, error: &Error, _| {
        println!("{error}");
        Action::requeue(Duration::from_millis(900))
    };
    controller
        .run(reconcile, retry, operator)
        .for_each(async |_| {})
        .await;
}

async fn reconcile(store: Arc<DynamicObject>, operator: Arc<Operator>) -> Result<Action> {
    let pass = Pass::new(&operator, &store);
    if store.metadata.deletion_timestamp.is_some() {
        pass.clean_up().await?;
        return Ok(Action::await_change());
    }
    pass.run().await?;
    // Nothing watches the children that have no owner.
    Ok(match operator.variant {
        SoundWithFinalizer | CleansUpOnAnEvent | ForgetsAnOwner => {
            Action::requeue(Duration::from_secs(2))
        }
        _ => Action::await_change(),
    })
}

async fn clean_up_on_events(operator: Arc<Operator>) {
    let stores = Api::<DynamicObject>::all_with(operator.client.clone(), &operator.kind);
    let mut events = watcher::watcher(stores, Default::default())
        .default_backoff()
        .boxed();
    while let Some(event) = events.next().await {
        if let Ok(Event::Delete(store)) = event {
            // A pass that is under way would make it again.
            tokio::time::sleep(Duration::from_millis(500)).await;
            let pass = Pass::new(&operator, &store);
            let _ = pass.delete("ConfigMap", &store.name_any()).await;
        }
    }
}
