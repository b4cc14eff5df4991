//! What the framework needs to know of an object: its kind, its key and what to keep of it.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use kube::Resource;
use kube::core::{ApiResource, GroupVersionKind, NamespaceResourceScope};
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Name};

/// A Kubernetes kind as a Rust type: any type of `k8s-openapi`, or a custom resource.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object",
    label = "this needs a type of `k8s_openapi`, or the `kind` of a #[seaworthy::resource]",
    note = "for a resource of your own, put #[seaworthy::resource(..., kind = \"Shop\")] on `ShopSpec`, and use `Shop`",
    note = "a `Result` needs `?`, and a reference needs `.clone()`",
    note = "JSON becomes a typed object with `from_json`, and a `DynamicObject` goes to `cx.apply_dynamic`"
)]
pub trait Object:
    Resource<DynamicType = (), Scope: 'static>
    + Clone
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

#[diagnostic::do_not_recommend]
impl<K> Object for K where
    K: Resource<DynamicType = (), Scope: 'static>
        + Clone
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// What a cache keeps of a kind.
///
/// No view is shown `managedFields`. Every [`Object`] is a view of itself. For a kind with many objects,
/// write a small type with only the fields that you read:
///
/// ```
/// use seaworthy::k8s_openapi::api::core::v1::Pod;
///
/// #[seaworthy::schema]
/// #[derive(PartialEq)]
/// struct Placed {
///     spec: Spec,
/// }
///
/// #[seaworthy::schema]
/// #[derive(PartialEq)]
/// struct Spec {
///     node_name: Option<String>,
/// }
///
/// impl seaworthy::View for Placed {
///     type Of = Pod;
///
///     fn index(&self) -> Vec<String> {
///         self.spec.node_name.iter().cloned().collect()
///     }
///
///     fn same_as(&self, other: &Self) -> bool {
///         self == other
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a Kubernetes object nor a view of one",
    label = "this needs a type of `k8s_openapi`, the `kind` of a #[seaworthy::resource], or an `impl seaworthy::View`"
)]
pub trait View: DeserializeOwned + Send + Sync + 'static {
    /// The kind whose JSON this type is read from.
    type Of: Object;

    /// The values under which [`Cluster::find`](crate::Cluster::find) finds this object.
    fn index(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether nothing of interest differs. A change between two such views wakes nobody.
    fn same_as(&self, _other: &Self) -> bool {
        false
    }

    /// The whole object, if this view is one.
    #[doc(hidden)]
    fn to_json(&self) -> Option<serde_json::Value> {
        None
    }
}

#[diagnostic::do_not_recommend]
impl<K: Object> View for K {
    type Of = K;

    fn to_json(&self) -> Option<serde_json::Value> {
        serde_json::to_value(self).ok()
    }
}

/// The namespace and name of an object.
///
/// Made from `"name"` for a cluster-scoped object, or from `("namespace", "name")`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    namespace: Option<Arc<str>>,
    name: Arc<str>,
}

impl ObjectKey {
    /// The key of `object`.
    pub fn of(object: &impl Resource) -> Self {
        let meta = object.meta();
        Self::new(
            meta.namespace.as_deref(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }

    /// The key of the object `name`, in `namespace` if its kind has namespaces.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self {
            namespace: namespace
                .filter(|namespace| !namespace.is_empty())
                .map(Arc::from),
            name: name.into(),
        }
    }

    /// The namespace, unless the object is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl From<&str> for ObjectKey {
    fn from(name: &str) -> Self {
        Self::new(None, name)
    }
}

impl From<&String> for ObjectKey {
    fn from(name: &String) -> Self {
        Self::new(None, name)
    }
}

impl From<String> for ObjectKey {
    fn from(name: String) -> Self {
        Self::new(None, &name)
    }
}

impl<N: Name, M: Name> From<(N, M)> for ObjectKey {
    fn from((namespace, name): (N, M)) -> Self {
        Self::new(Some(namespace.as_ref()), name.as_ref())
    }
}

impl From<&ObjectKey> for ObjectKey {
    fn from(key: &ObjectKey) -> Self {
        key.clone()
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(formatter, "{namespace}/{}", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

/// A kind without its Rust type, so that the machinery is compiled once and not for each kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub(crate) api: Arc<ApiResource>,
    pub(crate) namespaced: bool,
}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.api.plural.hash(hasher);
    }
}

impl Kind {
    pub(crate) fn of<K: Object>() -> Self {
        // Each apply and each gate asks for one.
        static KNOWN: RwLock<BTreeMap<TypeId, Kind>> = RwLock::new(BTreeMap::new());
        if let Some(kind) = KNOWN.read().get(&TypeId::of::<K>()) {
            return kind.clone();
        }
        let kind = Self {
            api: Arc::new(ApiResource::erase::<K>(&())),
            namespaced: TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>(),
        };
        KNOWN.write().insert(TypeId::of::<K>(), kind.clone());
        kind
    }

    /// Enough of a kind to write a rule for it, from a name such as `jobs.batch`.
    pub(crate) fn named(resource: &str) -> Self {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let api = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "", ""), plural);
        Self {
            api: Arc::new(api),
            namespaced: true,
        }
    }

    /// Whether both name the same stored objects, whatever the version.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.api.plural == other.api.plural && self.api.group == other.api.group
    }

    /// Whether the API server itself defines it. A CustomResourceDefinition's group has a dot.
    pub(crate) fn is_built_in(&self) -> bool {
        const GROUPS: [&str; 12] = [
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "certificates",
            "coordination",
            "discovery",
            "flowcontrol.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "scheduling",
            "storage",
        ];
        let group = &self.api.group;
        !group.contains('.')
            || group
                .strip_suffix(".k8s.io")
                .is_some_and(|name| GROUPS.contains(&name))
    }

    pub(crate) fn misaddressed(&self, key: &ObjectKey) -> Error {
        let problem = if self.namespaced {
            "its key needs a namespace"
        } else {
            "its kind has no namespaces"
        };
        Error::Key {
            object: self.describe(key),
            problem,
        }
    }

    /// How messages name an object, such as `Deployment shop/web`.
    pub(crate) fn describe(&self, key: &ObjectKey) -> String {
        format!("{} {key}", self.api.kind)
    }
}
