//! What a hosted pod's process has used: the kernel's account of it, and its own count of passes.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use seaworthy_testkit::{Cluster, k8s_openapi::api::core::v1::Pod, kube::ResourceExt};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::HOME;

/// The unit of the times in `/proc/PID/stat`, which Linux fixes.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) struct Process {
    id: u32,
    pod: String,
    address: String,
}

impl Process {
    /// That of the first pod with this label, in the operators' namespace.
    pub(super) async fn of(cluster: &Cluster, label: &str) -> Result<Self> {
        let address = |pod: &Pod| pod.status.as_ref()?.pod_ip.clone();
        let has_address = |pods: &[Pod]| pods.first().and_then(address).is_some();
        let pods = cluster
            .wait_for_list(&cluster.api(HOME), label, "to have an address", has_address)
            .await?;
        let pod = pods[0].name_any();
        let address = address(&pods[0]).unwrap_or_default();
        Ok(Self {
            id: find(cluster, &address).await?,
            pod,
            address,
        })
    }

    /// Kills it, and returns as soon as its successor runs.
    pub(super) async fn restart(&mut self, cluster: &Cluster) -> Result<()> {
        cluster.kill_pod(HOME, &self.pod).await?;
        self.id = find(cluster, &self.address).await?;
        Ok(())
    }

    pub(super) async fn log(&self, cluster: &Cluster) -> Result<String> {
        Ok(cluster.logs(HOME, &self.pod).await?)
    }

    /// In seconds, of all its threads, in user and in kernel mode.
    pub(super) fn cpu(&self) -> Result<f64> {
        let ticks = stat(self.id, 14)
            .zip(stat(self.id, 15))
            .with_context(|| self.ended())?;
        Ok((ticks.0 + ticks.1) as f64 / TICKS_PER_SECOND)
    }

    /// The most that was ever resident, in MiB. The program's own pages count.
    pub(super) fn peak_memory(&self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    pub(super) fn memory(&self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    /// Without the program's own pages, which the kernel can take back and so hide a leak.
    pub(super) fn heap(&self) -> Result<f64> {
        self.mebibytes("RssAnon:")
    }

    /// How many passes a controller or task has made. It is 0 until the process serves its metrics.
    pub(super) async fn passes(&self, controller: &str) -> Result<f64> {
        let Ok(mut stream) = TcpStream::connect((&*self.address, 8081)).await else {
            return self.cpu().map(|_| 0.0);
        };
        let mut reply = String::new();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut reply).await?;
        let series = reply.lines().filter(|line| {
            line.starts_with("controller_runtime_reconcile_total{")
                && line.contains(&format!("{controller:?}"))
        });
        Ok(series
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .fold(0.0, |a, b| a + b))
    }

    /// Waits until it has used less than a fiftieth of a core for `period`.
    pub(super) async fn wait_calm(&self, period: Duration) -> Result<()> {
        let calm = async {
            loop {
                let before = self.cpu()?;
                tokio::time::sleep(period).await;
                if self.cpu()? - before < period.as_secs_f64() / 50.0 {
                    return Ok(());
                }
            }
        };
        tokio::time::timeout(super::STEP_TIMEOUT, calm)
            .await
            .with_context(|| format!("{} never rests", self.pod))?
    }

    fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).unwrap_or_default();
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
        Ok(value.with_context(|| self.ended())?.trim().parse::<f64>()? / 1024.0)
    }

    fn ended(&self) -> String {
        format!("the process of pod {} has ended", self.pod)
    }
}

/// The kubelet runs in this process, so a pod's process is the child that has the pod's address.
async fn find(cluster: &Cluster, address: &str) -> Result<u32> {
    let variable = format!("POD_IP={address}");
    let is_the_pod = |id: &u32| {
        stat(*id, 4) == Some(std::process::id().into())
            && fs::read_to_string(format!("/proc/{id}/environ"))
                .is_ok_and(|all| all.split('\0').any(|set| set == variable))
    };
    let look = async || {
        let entries = fs::read_dir("/proc")
            .map_err(|error| error.to_string())?
            .flatten();
        let mut ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        ids.find(is_the_pod).ok_or_else(|| "none".to_owned())
    };
    Ok(cluster
        .wait_until(&format!("a process with {variable}"), look)
        .await?)
}

/// A field of `/proc/PID/stat`, by its number in proc(5).
fn stat(id: u32, field: usize) -> Option<u64> {
    let line = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    line.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(field - 3)?
        .parse()
        .ok()
}
