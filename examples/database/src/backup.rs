//! The Backup resource, and its reconciler.

use seaworthy::{prelude::*, serde_json::json};

/// One backup of a Database, taken as soon as that is ready.
#[seaworthy::resource(group = "examples.seaworthy.dev", version = "v1", kind = "Backup")]
#[kube(namespaced)]
pub(crate) struct BackupSpec {
    /// The name of the Database.
    #[schemars(pattern("^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$"))]
    database: String,
}

pub(crate) mod v1alpha1 {
    #[seaworthy::resource(group = "examples.seaworthy.dev", version = "v1alpha1")]
    #[kube(kind = "Backup", namespaced, deprecated)]
    pub(crate) struct BackupSpec {
        source: String,
    }

    impl From<BackupSpec> for super::BackupSpec {
        fn from(BackupSpec { source: database }: BackupSpec) -> Self {
            Self { database }
        }
    }

    impl From<super::BackupSpec> for BackupSpec {
        fn from(super::BackupSpec { database: source }: super::BackupSpec) -> Self {
            Self { source }
        }
    }
}

pub(crate) struct Backups;

impl Reconciler for Backups {
    type Resource = Backup;

    async fn reconcile(&self, backup: &Backup, cx: &mut Context) -> Result {
        let name = &backup.spec.database;
        let job = from_json(json!({"spec": {"template": {"spec": {
            "restartPolicy": "Never",
            "containers": [{
                "name": "backup",
                "image": "database-backup:1",
                "args": [format!("--from={name}")],
                "envFrom": [{"secretRef": {"name": format!("{name}-password")}}],
            }],
        }}}}))?;
        // A backup outlives its Database.
        if !cx.has_started("backup", &job) {
            let db = cx.get::<crate::Database>((backup.namespace().unwrap_or_default(), name))?;
            cx.gate(&db, Policy::default()).await?;
        }
        cx.run_once("backup", job).await
    }
}
