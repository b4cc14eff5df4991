//! Plays one trace against one provisioner, on a new cluster.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
    fs,
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use seaworthy_testkit::{
    Cluster,
    k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::Pod},
    kube::{
        self, Api, ResourceExt,
        api::{DynamicObject, Patch, PatchParams},
        runtime::{WatchStreamExt, watcher},
    },
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    SPEED,
    bill::{Bill, Catalog},
    pods::Pods,
    subject::{self, Subject},
    targets,
    trace::{Change, Trace},
    workloads::{self, NAMESPACE, WORKS_FOR},
};
use crate::bench::{
    programs::Programs,
    results::{self, CPU, PEAK, Results},
    start_cluster,
};

/// From the first pods until the trace starts. The counting begins at its midnight.
const WARM_UP: Duration = Duration::from_secs(300);
const NOTICE_PERIOD: Duration = Duration::from_secs(120);
/// How often a line is added to the timeline.
const TIMELINE_STEP: Duration = Duration::from_secs(60);

struct Player<'a> {
    cluster: &'a Cluster,
    instances: Api<DynamicObject>,
    /// The instances that run, by name.
    launched: HashMap<String, DynamicObject>,
    pods: Pods,
    bill: Bill,
    /// The Jobs' pods that have started to work, by UID.
    working: HashSet<String>,
    /// The part of a notice that earlier rounds have left over.
    notices_due: f64,
    /// The requests that are under way or due later.
    requests: FuturesUnordered<LocalBoxFuture<'a, Result<()>>>,
}

pub(super) async fn run(
    trace: &Trace,
    subject: Subject,
    programs: &Programs,
    catalog: &Catalog,
    results: &mut Results,
) -> Result<()> {
    let cluster = start_cluster(1).await?;
    let process = subject.install(&cluster, programs, catalog).await?;
    let pool = subject::pool(trace.profile);
    cluster.apply(&pool).await?;
    cluster.wait_ready(&pool).await?;
    let mut objects = workloads::daemon_sets();
    for database in &trace.databases {
        objects.extend(database.objects());
    }
    for (service, replicas) in &trace.services {
        objects.extend(service.objects(*replicas));
    }
    for object in &objects {
        cluster.apply_object(object).await?;
    }

    let mut player = Player {
        cluster: &cluster,
        instances: cluster
            .dynamic("seaworthy.dev/v1", "SimulatedInstance", None)
            .await?,
        launched: HashMap::new(),
        pods: Pods::default(),
        bill: Bill::default(),
        working: HashSet::new(),
        notices_due: 0.5,
        requests: FuturesUnordered::new(),
    };
    let timeline = player.play(trace, catalog).await?;

    let work = trace.profile.name();
    targets::record(work, subject, &player.bill, &player.pods.totals, results);
    results.sample(work, CPU, subject.name(), process.cpu()?);
    results.sample(work, PEAK, subject.name(), process.peak_memory()?);
    let stem = format!("replay-{work}-{}", subject.name()).to_lowercase();
    for (extension, text) in [("csv", timeline), ("log", process.log(&cluster).await?)] {
        let file = results::folder()?.join(&stem).with_extension(extension);
        fs::write(&file, text).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

impl Player<'_> {
    /// Returns the day's timeline, as CSV.
    async fn play(&mut self, trace: &Trace, catalog: &Catalog) -> Result<String> {
        let pods = watcher(self.cluster.api::<Pod>(NAMESPACE), Default::default());
        let mut pods = pin!(pods.default_backoff());
        let instances = watcher(self.instances.clone(), Default::default());
        let mut instances = pin!(instances.default_backoff());
        let start = Instant::now() + WARM_UP / SPEED;
        let mut changes = trace.changes.iter().peekable();
        let mut timeline = "minute,usd_per_hour,nodes,ready,pending,evictions\n".to_owned();
        let mut next_line = trace.midnight;
        let mut counted_until = start + trace.midnight / SPEED;
        while next_line <= trace.midnight + trace.length {
            let next_change = changes.peek().map_or(Duration::MAX, |(time, _)| *time);
            let next = start + next_line.min(next_change) / SPEED;
            let event = tokio::select! {
                // A watch that fails resumes where it was.
                Some(event) = pods.next() => event.map_or(Event::None, |event| Event::Pod(Box::new(event))),
                Some(event) = instances.next() => event.map_or(Event::None, |event| Event::Instance(Box::new(event))),
                Some(outcome) = self.requests.next() => outcome.map(|()| Event::None)?,
                () = sleep_until(next) => Event::Time,
            };
            let now = Instant::now().max(counted_until);
            self.pods.advance((now - counted_until) * SPEED);
            self.bill.advance((now - counted_until) * SPEED);
            counted_until = now;
            match event {
                Event::Pod(event) => self.on_pod(*event),
                Event::Instance(event) => self.on_instance(*event, catalog)?,
                Event::Time if next_line <= next_change => {
                    if next_line == trace.midnight {
                        self.begin_day()?;
                    }
                    let minute = (next_line - trace.midnight).as_secs() / 60;
                    writeln!(timeline, "{minute},{}", self.line())?;
                    next_line += TIMELINE_STEP;
                }
                Event::Time => {
                    if let Some((_, change)) = changes.next() {
                        self.make(change);
                    }
                }
                Event::None => {}
            }
        }
        Ok(timeline)
    }

    fn begin_day(&mut self) -> Result<()> {
        if self.pods.ready() == 0 {
            bail!("no pod is ready at midnight");
        }
        self.pods.totals = Default::default();
        self.bill.launches = 0;
        Ok(())
    }

    fn line(&self) -> String {
        format!(
            "{:.3},{},{},{},{}",
            self.bill.usd_per_hour(),
            self.bill.running.len(),
            self.pods.ready(),
            self.pods.pending(),
            self.pods.totals.evictions
        )
    }

    fn on_pod(&mut self, event: watcher::Event<Pod>) {
        match event {
            watcher::Event::Apply(pod) | watcher::Event::InitApply(pod) => {
                self.pods.observe(&pod);
                self.complete_when_done(&pod);
            }
            watcher::Event::Delete(pod) => self.pods.forget(&pod),
            watcher::Event::Init | watcher::Event::InitDone => {}
        }
    }

    fn on_instance(
        &mut self,
        event: watcher::Event<DynamicObject>,
        catalog: &Catalog,
    ) -> Result<()> {
        match event {
            watcher::Event::Apply(instance) | watcher::Event::InitApply(instance) => {
                self.bill.observe(&instance, catalog)?;
                self.launched.insert(instance.name_any(), instance);
            }
            watcher::Event::Delete(instance) => {
                self.bill.running.remove(&instance.name_any());
                self.launched.remove(&instance.name_any());
            }
            watcher::Event::Init | watcher::Event::InitDone => {}
        }
        Ok(())
    }

    fn complete_when_done(&mut self, pod: &Pod) {
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        let milliseconds = pod.annotations().get(WORKS_FOR);
        if let Some(Ok(milliseconds)) = milliseconds.map(|text| text.parse())
            && phase == Some("Running")
            && self.working.insert(pod.uid().unwrap_or_default())
        {
            let pods = self.cluster.api::<Pod>(NAMESPACE);
            let name = pod.name_any();
            let patch = json!({"metadata": {"annotations": {"seaworthy.dev/fault": "complete"}}});
            let complete = async move {
                sleep(Duration::from_millis(milliseconds)).await;
                let patch = Patch::Merge(patch);
                send(async || pods.patch(&name, &PatchParams::default(), &patch).await).await
            };
            self.requests.push(complete.boxed_local());
        }
    }

    fn make(&mut self, change: &Change) {
        match change {
            Change::Scale { service, replicas } => {
                self.patch_service(service, json!({"replicas": replicas}));
            }
            Change::RollOut { service } => {
                let metadata = json!({"labels": {"version": "2"}});
                self.patch_service(service, json!({"template": {"metadata": metadata}}));
            }
            Change::Run(job) => {
                let jobs = self.cluster.api::<Job>(NAMESPACE);
                let name = job.name.clone();
                let patch = Patch::Apply(job.object());
                let create = async move {
                    let params = PatchParams::apply("replay");
                    send(async || jobs.patch(&name, &params, &patch).await).await
                };
                self.requests.push(create.boxed_local());
            }
            Change::Notices { share, seed } => self.give_notices(*share, *seed),
        }
    }

    fn patch_service(&mut self, name: &str, spec: Value) {
        let deployments = self.cluster.api::<Deployment>(NAMESPACE);
        let name = name.to_owned();
        let patch = Patch::Merge(json!({"spec": spec}));
        let request = async move {
            let params = PatchParams::default();
            send(async || deployments.patch(&name, &params, &patch).await).await
        };
        self.requests.push(request.boxed_local());
    }

    /// Each instance is as likely to be chosen, whatever its size.
    fn give_notices(&mut self, share: f64, seed: u64) {
        let mut spot = Vec::from_iter(self.launched.values());
        spot.retain(|instance| {
            instance.data["spec"]["labels"]["karpenter.sh/capacity-type"] == "spot"
        });
        spot.sort_by_key(|instance| instance.creation_timestamp());
        self.notices_due += share * spot.len() as f64;
        Rng::with_seed(seed).shuffle(&mut spot);
        spot.truncate(self.notices_due as usize);
        self.notices_due -= spot.len() as f64;
        for instance in spot {
            let node = instance.data["spec"]["nodeName"].as_str();
            self.pods.interrupted.extend(node.map(str::to_owned));
            let instances = self.instances.clone();
            let name = instance.name_any();
            let take_back = async move {
                let notice = Patch::Merge(json!({"spec": {"notice": "SpotInterruption"}}));
                let params = PatchParams::default();
                send(async || instances.patch(&name, &params, &notice).await).await?;
                sleep(NOTICE_PERIOD / SPEED).await;
                send(async || instances.delete(&name, &Default::default()).await).await
            };
            self.requests.push(take_back.boxed_local());
        }
    }
}

enum Event {
    Pod(Box<watcher::Event<Pod>>),
    Instance(Box<watcher::Event<DynamicObject>>),
    Time,
    None,
}

/// Makes a request about an object that may be gone. The API server closes idle connections, so one
/// that fails on its way is made once more.
async fn send<T>(request: impl AsyncFn() -> kube::Result<T>) -> Result<()> {
    let mut outcome = request().await;
    if matches!(outcome, Err(kube::Error::Service(_))) {
        outcome = request().await;
    }
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}
