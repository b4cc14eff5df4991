//! An administrator's access to a running cluster.
//!
//! [`Admin`] is all that a test does through the API server or the cluster's folder, so it also
//! works on a cluster that another process owns. Each file adds one group of methods to it:
//! applying manifests, installing operators, waiting, reading the audit log, backups, nodes,
//! resizes, ServiceAccounts, and the explanation that a failed test prints.

pub(crate) mod account;
pub(crate) mod apply;
pub(crate) mod audit;
pub(crate) mod backup;
mod explain;
mod install;
pub(crate) mod nodes;
mod resize;
pub(crate) mod wait;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::json;

use crate::{
    control_plane::credentials,
    error::{Error, IoContext, Result},
    folder::Folder,
    images::Storage,
};

/// An administrator's access to a local cluster: clients, manifests, waits, nodes, logs.
#[derive(Clone)]
pub struct Admin {
    client: Client,
    pub(crate) folder: Folder,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    pub(crate) timeout: Duration,
    images: Storage,
    namespace: Option<String>,
}

impl Admin {
    pub(crate) async fn connect(
        folder: &Folder,
        timeout: Duration,
        images: Storage,
    ) -> Result<Self> {
        Ok(Self {
            client: credentials::client(folder, "admin").await?,
            folder: folder.clone(),
            kubeconfig: folder.kubeconfig(),
            kubectl: folder.bin("kubectl"),
            timeout,
            images,
            namespace: None,
        })
    }

    /// A client that may do anything, as the user `admin`. It lives on the runtime that started the
    /// cluster.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The objects of one kind in one namespace.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client(), namespace)
    }

    /// The objects of a cluster-scoped kind, or of a kind in all namespaces.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client())
    }

    /// The cluster's folder.
    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A kubectl of the cluster's version. Pass it [`kubeconfig`](Self::kubeconfig).
    pub fn kubectl(&self) -> &Path {
        &self.kubectl
    }

    /// The same access, with another deadline for each wait.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// The same access, with another namespace for objects that name none. It is created if need
    /// be.
    ///
    /// This lets tests share a cluster.
    pub async fn in_namespace(&self, name: &str) -> Result<Self> {
        self.apply_object(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        )
        .await?;
        Ok(Self {
            namespace: Some(name.into()),
            ..self.clone()
        })
    }

    /// The namespace of objects that name none: `default`, or that of
    /// [`in_namespace`](Self::in_namespace).
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }

    /// The API server's major and minor version, such as `(1, 34)`, for a test of what older ones
    /// lack.
    pub async fn version(&self) -> Result<(u32, u32)> {
        let info = self.client.apiserver_version().await?;
        let number = |text: &str| text.trim_end_matches('+').parse().ok();
        let version = &info.git_version;
        let unreadable = || Error::Invalid(format!("the API server's version is {version:?}"));
        number(&info.major)
            .zip(number(&info.minor))
            .ok_or_else(unreadable)
    }

    /// The objects of a resource, as a request's address names it. An empty namespace stands for
    /// all or none.
    pub(crate) fn untyped(
        &self,
        api_version: &str,
        plural: &str,
        namespace: &str,
    ) -> Api<DynamicObject> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, "");
        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
        match namespace {
            "" => Api::all_with(self.client(), &resource),
            _ => Api::namespaced_with(self.client(), namespace, &resource),
        }
    }

    /// All that a hosted pod's processes have printed, across restarts, also after the pod is gone.
    pub async fn logs(&self, namespace: &str, pod: &str) -> Result<String> {
        let mut text = String::new();
        for file in self.log_files(namespace, pod)? {
            text += &String::from_utf8_lossy(&tokio::fs::read(&file).await.cannot("read", &file)?);
        }
        Ok(text)
    }

    fn log_files(&self, namespace: &str, pod: &str) -> Result<Vec<PathBuf>> {
        let dir = self.folder.pod_logs(namespace, pod);
        let entries = fs::read_dir(&dir).cannot("find a hosted pod's logs in", &dir)?;
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.sort();
        Ok(files)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin")
            .field("dir", &self.dir())
            .finish_non_exhaustive()
    }
}
