//! The controller's side: the certificate's Secret, the Service and the registration.

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration as Mutating, ValidatingWebhookConfiguration as Validating,
};
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::ResourceExt;
use kube::api::{ObjectMeta, Patch};
use serde_json::{Value, json};

use super::Webhook;
use crate::api::{Result, Scope, Stop, from_json};
use crate::controller::{Context, Controller};
use crate::webhook::certs::{
    CertRotator, Certificates, Issuer, OPENSHIFT_SECRET, delete_issued_secret,
};
use crate::webhook::registration::{INSTALLED_CONDITION, PROPAGATION_DELAY, ca_bundle, items};

/// On the Service: the UID of the Secret that the operator made. It outlasts the Secret's own
/// marks.
pub(crate) const SECRET_UID: &str = "seaworthy.dev/secret-uid";

/// A webhook whose Service and certificate are in place, from [`Webhook::provision`].
#[derive(Debug)]
#[must_use = "the API server calls the webhook only once it is registered"]
pub struct Endpoint {
    webhook: Webhook,
    issuer: Issuer,
    /// `None` where another injects it.
    bundle: Option<ByteString>,
    registered: Option<StoredRegistration>,
}

#[derive(Debug)]
struct StoredRegistration {
    uid: String,
    bundle: Vec<u8>,
    is_active: bool,
    /// Entries of a strategic patch that take out what others have added and an apply would leave.
    removals: Vec<Value>,
}

impl Webhook {
    /// Declares the Secret, the Service and the registration as children of `controller`, each by
    /// its name.
    ///
    /// Call it after the other declarations, so that ordered deletion takes the registration first.
    pub fn owned_by(&self, controller: Controller) -> Controller {
        let controller = controller
            .owns_within::<Secret>(Scope::operator_namespace().named(&self.service.secret))
            .owns_within::<Service>(Scope::operator_namespace().named(&self.service.name));
        let scope = Scope::all().named(&self.registration.name);
        if self.registration.mutates {
            controller.owns_within::<Mutating>(scope)
        } else {
            controller.owns_within::<Validating>(scope)
        }
    }

    /// Applies the certificate and the Service. Call it before applying the pods that serve.
    ///
    /// A registration that exists is kept and brought up to date here, since a closed gate must
    /// neither let objects slip past the webhook nor hold up the certificate that its pods are
    /// waiting for.
    pub async fn provision(
        &self,
        cx: &mut Context,
        Certificates(issuer): &Certificates,
    ) -> Result<Endpoint> {
        let registered = self.registered(cx)?;
        let secret = &self.service.secret;
        let mut service = Service {
            metadata: self.metadata(cx, &self.service.name),
            spec: Some(from_json(self.service.spec())?),
            status: None,
        };
        let mut bundle = None;
        let annotations = &mut service.metadata.annotations;
        if let Issuer::Operator(lifetime) = *issuer {
            self.delete_unmarked_secret(cx).await?;
            let rotator = CertRotator {
                metadata: self.metadata(cx, secret),
                host: &self.service.host(cx.operator_namespace()),
                lifetime,
            };
            let trusted = registered.as_ref().map(|stored| &stored.bundle[..]);
            let (issued, secret_uid) = rotator.apply(cx, trusted).await?;
            bundle = Some(issued);
            *annotations = Some([(SECRET_UID.to_owned(), secret_uid)].into());
        } else {
            delete_issued_secret(cx, secret).await?;
        }
        if let Issuer::OpenShift = issuer {
            *annotations = Some([(OPENSHIFT_SECRET.to_owned(), secret.clone())].into());
        }
        cx.apply(service).await?;

        let mut endpoint = Endpoint {
            webhook: self.clone(),
            issuer: issuer.clone(),
            bundle,
            registered,
        };
        if endpoint.registered.is_some() {
            endpoint.apply(cx).await?;
            // What looked like an injected bundle may have been our own, which that apply took
            // away.
            endpoint.registered = self.registered(cx)?;
            if !endpoint.is_trusted() {
                endpoint.apply(cx).await?;
            }
            endpoint.remove_additions(cx).await?;
        }
        Ok(endpoint)
    }

    /// Deletes the registration, and gives the API servers time to notice. Call it before the last
    /// pod goes.
    pub async fn unregister(&self, cx: &mut Context) -> Result {
        let Some(StoredRegistration { uid, .. }) = self.registered(cx)? else {
            return Ok(());
        };
        if self.registration.mutates {
            cx.delete::<Mutating>(&self.registration.name, &uid).await?;
        } else {
            cx.delete::<Validating>(&self.registration.name, &uid)
                .await?;
        }
        tokio::time::sleep(PROPAGATION_DELAY).await;
        Ok(())
    }

    fn metadata(&self, cx: &Context, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(cx.operator_namespace().to_owned()),
            labels: (!self.labels.is_empty()).then(|| self.labels.clone()),
            ..ObjectMeta::default()
        }
    }

    /// `kubectl replace` strips a Secret of all that shows it to be ours, except its UID.
    async fn delete_unmarked_secret(&self, cx: &mut Context) -> Result {
        let namespace = cx.operator_namespace();
        let key = (namespace, self.service.secret.as_str());
        if cx.get::<Secret>(key)?.is_none()
            && let Some(service) = cx.get::<Service>((namespace, &self.service.name))?
            && let Some(uid) = service.annotations().get(SECRET_UID)
        {
            cx.delete::<Secret>(key, uid).await?;
        }
        Ok(())
    }

    fn registered(&self, cx: &Context) -> Result<Option<StoredRegistration>> {
        let found = if self.registration.mutates {
            json!(cx.get::<Mutating>(&self.registration.name)?)
        } else {
            json!(cx.get::<Validating>(&self.registration.name)?)
        };
        let Some(uid) = found["metadata"]["uid"].as_str() else {
            return Ok(None);
        };
        let mut hook = &Value::Null;
        let mut removals = Vec::new();
        for entry in items(&found["webhooks"]) {
            if entry["name"] == self.registration.name {
                hook = entry;
            } else {
                removals.push(json!({"name": entry["name"], "$patch": "delete"}));
            }
        }
        let conditions = &hook["matchConditions"];
        if cx.reader.client.install.olm {
            let added = items(conditions).filter(|added| added["name"] != INSTALLED_CONDITION);
            let added = added.map(|added| json!({"name": added["name"], "$patch": "delete"}));
            let added = Vec::from_iter(added);
            if !added.is_empty() {
                removals.push(json!({"name": hook["name"], "matchConditions": added}));
            }
        } else if conditions.is_array() {
            removals.push(json!({"name": hook["name"], "matchConditions": null}));
        }
        Ok(Some(StoredRegistration {
            uid: uid.to_owned(),
            bundle: ca_bundle(&hook["clientConfig"]),
            is_active: hook["rules"].is_array(),
            removals,
        }))
    }
}

impl Endpoint {
    /// Has the API server call the webhook. Put it behind a
    /// [`Gate::serving`](crate::Gate::serving).
    ///
    /// With outside certificates, the registration matches nothing and the pass waits until a
    /// bundle has been injected, since every request would be refused.
    pub async fn register(self, cx: &mut Context) -> Result {
        if self.registered.is_none() {
            self.apply(cx).await?;
        }
        if self.is_trusted() {
            return Ok(());
        }
        let name = &self.webhook.registration.name;
        Err(Stop::waiting(
            "CABundleMissing",
            format_args!("waiting for a CA bundle to be injected into {name}"),
        ))
    }

    fn is_trusted(&self) -> bool {
        let stored = self.registered.as_ref();
        self.bundle.is_some() || stored.is_some_and(|stored| !stored.bundle.is_empty())
    }

    /// A match condition lets objects slip past, and a second hook has a bundle that nobody renews.
    async fn remove_additions(&self, cx: &Context) -> Result {
        let registration = &self.webhook.registration;
        if let Some(stored) = &self.registered
            && !stored.removals.is_empty()
        {
            let patch = Patch::Strategic(json!({"webhooks": stored.removals}));
            if registration.mutates {
                cx.patch::<Mutating>(&registration.name, patch).await?;
            } else {
                cx.patch::<Validating>(&registration.name, patch).await?;
            }
        }
        Ok(())
    }

    async fn apply(&self, cx: &mut Context) -> Result {
        let registration = &self.webhook.registration;
        let service = &self.webhook.service;
        let mut entry = registration.entry(service, &cx.reader.client.install);
        entry["clientConfig"]["caBundle"] = json!(self.bundle);
        // An empty selector is applied too, so that one that is added counts as drift.
        entry["objectSelector"] = json!({});
        let install = &cx.reader.client.install;
        if install.olm {
            entry["matchConditions"] = json!([registration.while_installed(install)]);
        }
        if !self.is_trusted() {
            entry["rules"] = Value::Null;
        }
        let metadata = ObjectMeta {
            namespace: None,
            ..self.webhook.metadata(cx, &registration.name)
        };
        let mut object = json!({"metadata": metadata, "webhooks": [entry]});
        self.issuer
            .request_injection(&mut object, cx.operator_namespace(), &service.name);
        if registration.mutates {
            cx.apply::<Mutating>(from_json(object)?).await?;
        } else {
            cx.apply::<Validating>(from_json(object)?).await?;
        }
        // Whoever waits for the owner to be ready can then rely on the webhook being called.
        let stored = self.registered.as_ref();
        if self.is_trusted() && !stored.is_some_and(|stored| stored.is_active) {
            tokio::time::sleep(PROPAGATION_DELAY).await;
        }
        Ok(())
    }
}
