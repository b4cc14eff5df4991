//! The sample: the resource that changes, its schema, and the objects that come with it.

use seaworthy_manifest::Object;
use serde_json::{Value, json};

use crate::{
    admin::apply::invalid,
    check::input::edit::leaves,
    error::{Error, Result},
};

pub(crate) struct Sample {
    pub(crate) api_version: String,
    pub(crate) plural: String,
    pub(crate) name: String,
    pub(crate) is_namespaced: bool,
    /// The namespace that it cannot leave, if any.
    pub(crate) fixed_namespace: Option<String>,
    /// Of the spec.
    pub(crate) schema: Value,
    pub(crate) spec: Value,
    /// Those in the resource's namespace have none.
    pub(crate) companions: Vec<Companion>,
    resource: Value,
}

pub(crate) struct Companion {
    pub(crate) object: Value,
    /// Whether it is of one of the operator's kinds, and so comes and goes with the resource.
    pub(crate) is_managed: bool,
}

impl Sample {
    pub(crate) fn new(objects: &[Object], manifests: &[Object]) -> Result<Self> {
        let definitions = manifests
            .iter()
            .filter(|object| object.kind() == "CustomResourceDefinition");
        let definitions: Vec<Value> = definitions
            .map(Object::decode)
            .collect::<Result<_, _>>()
            .map_err(invalid)?;
        let definition_of = |object: &Object| {
            let mut specs = definitions.iter().map(|definition| &definition["spec"]);
            specs.find(|spec| {
                spec["group"] == object.group() && spec["names"]["kind"] == object.kind()
            })
        };
        let found = objects
            .iter()
            .enumerate()
            .find_map(|(index, object)| Some((index, object, definition_of(object)?)));
        let Some((index, object, definition)) = found else {
            let kinds = definitions
                .iter()
                .filter_map(|definition| definition["metadata"]["name"].as_str());
            return Err(Error::Invalid(format!(
                "the sample has no resource of a kind that the manifests define: {:?}",
                kinds.collect::<Vec<_>>()
            )));
        };
        object.check_name().map_err(invalid)?;
        let mut versions = definition["versions"].as_array().into_iter().flatten();
        let wanted = object.api_version().rsplit('/').next().unwrap_or_default();
        let version =
            versions.find(|version| version["name"] == wanted && version["served"] == true);
        let version = version.ok_or_else(|| {
            invalid(object.error("apiVersion", "its definition does not serve this version"))
        })?;

        let namespace = object.namespace().unwrap_or("default");
        let is_namespaced = definition["scope"] == "Namespaced";
        let mut companions = Vec::new();
        for (_, companion) in objects
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != index)
        {
            let moves = is_namespaced && companion.namespace().is_none_or(|own| own == namespace);
            companions.push(Companion {
                object: as_new(companion, companion.namespace().filter(|_| !moves))?,
                is_managed: definition_of(companion).is_some(),
            });
        }
        let resource = as_new(object, None)?;
        let spec = resource.get("spec").cloned().unwrap_or_else(|| json!({}));
        let is_mentioned = leaves(&spec).iter().any(|(path, leaf)| {
            *leaf == namespace && path.join(".").to_lowercase().contains("namespace")
        });
        Ok(Self {
            api_version: object.api_version().into(),
            plural: definition["names"]["plural"]
                .as_str()
                .unwrap_or_default()
                .into(),
            name: object.name().into(),
            is_namespaced,
            fixed_namespace: (namespace != "default" || is_mentioned).then(|| namespace.into()),
            schema: version["schema"]["openAPIV3Schema"]["properties"]["spec"].clone(),
            spec,
            companions,
            resource,
        })
    }

    pub(crate) fn with_spec(&self, spec: &Value) -> Value {
        let mut resource = self.resource.clone();
        if resource.get("spec").is_some() || !self.schema.is_null() {
            resource["spec"] = spec.clone();
        }
        resource
    }

    /// Whether several can exist at once, each in a namespace of its own.
    pub(crate) fn can_be_copied(&self) -> bool {
        let is_shared_port = |key: &String| key == "nodePort" || key == "hostPort";
        let has_port = leaves(&self.spec)
            .iter()
            .any(|(path, _)| path.iter().any(is_shared_port));
        self.is_namespaced && self.fixed_namespace.is_none() && !has_port
    }
}

/// The object without what a copy from a cluster has of that cluster.
fn as_new(object: &Object, namespace: Option<&str>) -> Result<Value> {
    let mut value: Value = object.decode().map_err(invalid)?;
    let metadata = value["metadata"].as_object().cloned().unwrap_or_default();
    let kept = metadata
        .into_iter()
        .filter(|(key, _)| ["name", "labels", "annotations"].contains(&key.as_str()));
    let namespace = namespace.map(|namespace| ("namespace".into(), namespace.into()));
    value["metadata"] = Value::Object(kept.chain(namespace).collect());
    crate::sweep::state::remove(&mut value, "/status");
    Ok(value)
}
