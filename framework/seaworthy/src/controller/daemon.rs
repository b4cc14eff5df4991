//! Daemons: code that runs for as long as the process does, such as a webhook's server.

use futures::future::BoxFuture;

use super::{Cluster, Lifecycle, Runnable};
use crate::api::{Access, Error, Result, View};

/// A long-running future and what it touches.
#[must_use]
pub struct Daemon {
    name: String,
    run: Box<dyn FnOnce(Cluster, Lifecycle) -> BoxFuture<'static, Result> + Send>,
    declared: Vec<Access>,
    starts_on_standby: bool,
    ports: Option<Vec<u16>>,
    pub(crate) pod_label: Option<(String, String)>,
}

impl Daemon {
    /// A daemon called `name`. `run` is called once its caches are full.
    ///
    /// The process is unready until it calls [`Lifecycle::ready`]. It should return soon after
    /// [`Lifecycle::stopping`]; the caches stay up to date until then. If it ends earlier, the process fails.
    pub fn new<F>(name: &str, run: impl FnOnce(Cluster, Lifecycle) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result> + Send + 'static,
    {
        Self {
            name: name.to_owned(),
            run: Box::new(|cluster, life| Box::pin(run(cluster, life))),
            declared: Vec::new(),
            starts_on_standby: false,
            ports: None,
            pod_label: None,
        }
    }

    /// Declares a kind that is only read: short for `uses(Access::watch::<V>())`.
    pub fn watches<V: View>(self) -> Self {
        self.uses(Access::watch::<V>())
    }

    /// Declares any other use of a kind.
    pub fn uses(mut self, access: Access) -> Self {
        self.declared.push(access);
        self
    }

    /// Declares all the TCP ports that it listens on, which may be none.
    ///
    /// Without this, the NetworkPolicy of its process admits traffic to every port.
    pub fn listens_on(mut self, ports: &[u16]) -> Self {
        self.ports = Some(ports.to_vec());
        self
    }

    /// Starts the process on standby, so that no pass runs before this daemon has called
    /// [`Cluster::set_standby`].
    pub fn starts_on_standby(mut self) -> Self {
        self.starts_on_standby = true;
        self
    }
}

impl From<Daemon> for Runnable {
    fn from(
        Daemon {
            name,
            run,
            declared,
            starts_on_standby,
            ports,
            pod_label,
        }: Daemon,
    ) -> Self {
        let runnable = Runnable::new(declared, move |cluster, life| {
            life.follow(&cluster);
            if starts_on_standby {
                cluster.set_standby(true);
            }
            Box::pin(async move {
                if !life.once_synced(&cluster).await {
                    return Ok(());
                }
                let problem = match run(cluster, life.clone()).await {
                    Ok(()) if life.token().is_cancelled() => return Ok(()),
                    Ok(()) => "it ended by itself".to_owned(),
                    Err(stop) => stop.message,
                };
                Err(Error::Run {
                    step: format!("run {name}"),
                    problem,
                })
            })
        });
        Runnable {
            ports,
            pod_label,
            ..runnable.without_events()
        }
    }
}
