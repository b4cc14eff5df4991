//! An administrator's access to a running cluster.

pub(crate) mod account;
mod apply;
pub(crate) mod audit;
mod install;
pub(crate) mod nodes;
pub(crate) mod wait;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};

use crate::{
    control_plane::credentials,
    error::{IoContext, Result},
    folder::Folder,
    images::Storage,
};

/// An administrator's access to a local cluster: clients, manifests, waits, nodes, logs.
#[derive(Clone)]
pub struct Admin {
    client: Client,
    folder: Folder,
    kubeconfig: PathBuf,
    kubectl: PathBuf,
    timeout: Duration,
    images: Storage,
}

impl Admin {
    pub(crate) async fn connect(folder: &Folder, timeout: Duration, images: Storage) -> Result<Self> {
        Ok(Self {
            client: credentials::client(folder, "admin").await?,
            folder: folder.clone(),
            kubeconfig: folder.kubeconfig(),
            kubectl: folder.bin("kubectl"),
            timeout,
            images,
        })
    }

    /// A client that may do anything, as the user `admin`. It lives on the runtime that started the cluster.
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
        Self { timeout, ..self.clone() }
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
        f.debug_struct("Admin").field("dir", &self.dir()).finish_non_exhaustive()
    }
}
