//! Installs a binary from any manifests, as one hosted pod behind the proxy.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use seaworthy_manifest::Object;
use serde_json::{Value, json};

use super::{LABEL, Operator, Sample, object_of};
use crate::{
    Check, Cluster, Requests,
    admin::apply::invalid,
    check::nodes,
    error::{Error, IoContext, Result},
    folder, images,
};

/// For the writes that it makes as it starts.
const START_TIME: Duration = Duration::from_secs(1);

impl<'a> Operator<'a> {
    pub(crate) async fn install(
        cluster: &'a Cluster,
        check: &Check,
        sample: &[Object],
        manifests: Option<Vec<Object>>,
    ) -> Result<Self> {
        static CHECKS: AtomicUsize = AtomicUsize::new(1);
        let name = format!("trial{:03}", CHECKS.fetch_add(1, Ordering::Relaxed));
        // Under its own name, it would also run in the pods of an image of that name.
        let link = cluster.folder.state(&format!("{name}-operator"));
        folder::link(
            &check
                .program
                .canonicalize()
                .cannot("open", &check.program)?,
            &link,
        )?;
        let image = cluster.register(&link).await?;
        let mut objects = match manifests {
            Some(objects) => objects,
            None => cluster.manifests(&check.program, &image).await?,
        };
        let sample = Sample::new(sample, &objects)?;
        let mut workload = take_workload(&mut objects, &check.program, &image)?;
        host(&mut workload, check, &image, &name)?;
        let namespace = workload["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default")
            .to_owned();
        let pod = &workload["spec"]["template"]["spec"];
        let account = pod["serviceAccountName"]
            .as_str()
            .or(pod["serviceAccount"].as_str());
        let account = account.unwrap_or("default");

        nodes::prepare(cluster).await?;
        apply_in_order(cluster, objects, &namespace).await?;
        let proxy = cluster.proxy(account).await?;
        cluster.apply_object(&workload).await?;
        let mut operator = Self {
            cluster,
            proxy,
            sample,
            name,
            user: format!("system:serviceaccount:{namespace}:{account}"),
            stalls: Default::default(),
            has_strayed: Default::default(),
            namespace,
            own_objects: BTreeSet::new(),
            life: Default::default(),
        };
        operator.wait_started().await?;
        tokio::time::sleep(START_TIME).await;
        operator.read_its_start()?;
        Ok(operator)
    }

    fn read_its_start(&mut self) -> Result {
        let mut audit = self.cluster.audit.lock();
        let writes = audit
            .writes()?
            .iter()
            .filter(|write| write.user == self.user);
        self.own_objects = writes.map(object_of).collect();

        let reads = Requests::reads().of(&self.sample.plural);
        let watched: BTreeSet<_> = self.proxy.read_log(|log| {
            let of_kind = log.iter().filter(|request| reads.include(request));
            of_kind.map(|request| request.namespace.clone()).collect()
        });
        let own = self.sample.fixed_namespace.as_deref().unwrap_or("default");
        if !watched.contains("") {
            let watched = watched.get(own).or(watched.first());
            self.sample.fixed_namespace = watched.cloned();
        }
        Ok(())
    }
}

/// The Deployment that the binary runs in: the only one, or else that of its image.
fn take_workload(objects: &mut Vec<Object>, program: &Path, image: &str) -> Result<Value> {
    let mut workloads = Vec::new();
    for (index, object) in objects.iter().enumerate() {
        if object.group() == "apps" && ["Deployment", "StatefulSet"].contains(&object.kind()) {
            workloads.push((index, object.decode::<Value>().map_err(invalid)?));
        }
    }
    if workloads.is_empty() {
        return new_deployment(objects);
    }
    if workloads.len() > 1 {
        workloads.retain(|(_, workload)| {
            containers(workload).any(|container| runs(container, program, image))
        });
    }
    let Some((index, workload)) = workloads.into_iter().next() else {
        return Err(Error::Invalid(format!(
            "the manifests have several Deployments, and none has an image named like {}: leave the others out, or rename the binary",
            program.display()
        )));
    };
    objects.remove(index);
    Ok(workload)
}

fn new_deployment(objects: &[Object]) -> Result<Value> {
    let accounts: Vec<_> = objects
        .iter()
        .filter(|object| object.kind() == "ServiceAccount")
        .collect();
    let [account] = accounts[..] else {
        return Err(Error::Invalid(format!(
            "the manifests have no Deployment, and {} ServiceAccounts: one of either must say what the operator runs as",
            accounts.len()
        )));
    };
    let labels = json!({"app.kubernetes.io/component": "operator-under-test"});
    let pod = json!({"serviceAccountName": account.name(), "containers": [{"name": "operator"}]});
    Ok(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": account.name(), "namespace": account.namespace().unwrap_or("default")},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }))
}

/// Makes the workload run one pod of the binary, anywhere, and unprobed.
fn host(workload: &mut Value, check: &Check, image: &str, name: &str) -> Result {
    let choices = [
        containers(workload).position(|container| runs(container, &check.program, image)),
        containers(workload).position(|container| {
            container["name"] == "manager" || container["name"] == "operator"
        }),
        containers(workload).position(Value::is_object),
    ];
    let has_labels = workload["spec"]["template"]["metadata"]["labels"].is_object();
    let Some(index) = choices.into_iter().flatten().next().filter(|_| has_labels) else {
        let (kind, name) = (&workload["kind"], &workload["metadata"]["name"]);
        return Err(Error::Invalid(format!(
            "the {kind} {name} needs labels and containers in spec.template"
        )));
    };
    workload["spec"]["replicas"] = 1.into();
    let template = &mut workload["spec"]["template"];
    template["metadata"]["labels"][LABEL] = name.into();
    for field in ["/nodeSelector", "/affinity"] {
        crate::sweep::state::remove(&mut template["spec"], field);
    }
    let container = &mut template["spec"]["containers"][index];
    let old_image = std::mem::replace(&mut container["image"], image.into());
    let variables = container.get_mut("env").and_then(Value::as_array_mut);
    for variable in variables.into_iter().flatten() {
        if old_image.is_string() && variable["value"] == old_image {
            variable["value"] = image.into();
        }
    }
    if let Value::Object(fields) = container {
        fields.retain(|key, _| !key.ends_with("Probe"));
        if let Some(args) = &check.args {
            fields.remove("command");
            fields.insert("args".into(), json!(args));
        }
    }
    Ok(())
}

fn containers(workload: &Value) -> impl Iterator<Item = &Value> {
    workload["spec"]["template"]["spec"]["containers"]
        .as_array()
        .into_iter()
        .flatten()
}

fn runs(container: &Value, program: &Path, image: &str) -> bool {
    let own = container["image"].as_str().unwrap_or_default();
    own == image || Path::new(images::split(own).0).file_name() == program.file_name()
}

async fn apply_in_order(cluster: &Cluster, mut objects: Vec<Object>, namespace: &str) -> Result {
    let definitions = cluster.all::<CustomResourceDefinition>();
    let mut has_new_kind = false;
    for object in objects
        .iter()
        .filter(|object| object.kind() == "CustomResourceDefinition")
    {
        has_new_kind |= definitions.get_metadata_opt(object.name()).await?.is_none();
    }
    let namespaces: BTreeSet<_> = objects
        .iter()
        .filter_map(Object::namespace)
        .chain([namespace])
        .collect();
    for namespace in namespaces {
        cluster.in_namespace(namespace).await?;
    }
    objects.sort_by_key(|object| object.kind() != "CustomResourceDefinition");
    cluster.apply_all(&objects).await?;
    if has_new_kind {
        cluster.restart_controller_manager().await?;
    }
    Ok(())
}
