//! The builder in which an author declares all that a binary runs and ships.

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::Value;

use super::Process;
use crate::api::{Error, Install, Object, Result, ServedNamespaces, encode};
use crate::controller::{Controller, Daemon, Task};
use crate::webhook::HookSet;

/// An operator: its controllers, and everything else that its binary runs or ships.
///
/// [`Operator::main`] gives the binary four commands: `run`; `manifests`, which prints the
/// definitions, RBAC and Deployment that follow from what was declared; `diff`, which shows what a
/// pass would change; and `uninstall`.
#[must_use = "an operator runs only once `.main()` is called on it"]
pub struct Operator {
    pub(super) install: Install,
    /// The main process comes first.
    pub(super) processes: Vec<Process>,
    pub(super) shipped: Vec<Result<Value, Error>>,
    pub(super) hooks: HookSet,
    pub(super) has_priority_class: bool,
    pub(super) has_deletion_policy: bool,
    pub(super) has_network_policies: bool,
    pub(super) has_service_monitor: bool,
    pub(super) finalizers_to_remove: Vec<String>,
    pub(super) uninstall_steps: Vec<UninstallStep>,
}

type UninstallStep = Box<dyn Fn(kube::Client) -> BoxFuture<'static, Result> + Send + Sync>;

impl Operator {
    /// An operator called `name`, which should be the name of its binary.
    ///
    /// The ServiceAccount, field manager, event reporter and user agent are named after it. The
    /// name is stored on every child, so it must not change between releases.
    pub fn new(name: &str, version: &str) -> Self {
        let install = Install {
            name: name.to_owned(),
            version: version.to_owned(),
            namespace: "seaworthy-system".to_owned(),
            served: ServedNamespaces::All,
            image: format!("{name}:{}", version.replace('+', "_")),
            priority_class: None,
            account: name.to_owned(),
            secure_metrics: false,
            olm: false,
        };
        Self {
            install,
            processes: vec![Process::new("").deployed()],
            shipped: Vec::new(),
            hooks: HookSet::default(),
            has_priority_class: false,
            has_deletion_policy: false,
            has_network_policies: true,
            has_service_monitor: false,
            finalizers_to_remove: Vec::new(),
            uninstall_steps: Vec::new(),
        }
    }

    /// Adds a controller to the main process.
    pub fn controller(self, controller: Controller) -> Self {
        self.with_main(|main| main.controller(controller))
    }

    /// Adds a task to the main process.
    pub fn task(self, task: Task) -> Self {
        self.with_main(|main| main.task(task))
    }

    /// Adds a daemon to the main process.
    pub fn daemon(self, daemon: Daemon) -> Self {
        self.with_main(|main| main.daemon(daemon))
    }

    /// Changes the pod of the main process, for instance to place it or to add a flag.
    pub fn pod(self, change: impl Fn(&mut PodSpec) + Send + 'static) -> Self {
        self.with_main(|main| main.pod(change))
    }

    /// Adds a further process, which `run NAME` starts.
    pub fn process(mut self, process: Process) -> Self {
        self.processes.push(process);
        self
    }

    /// Adds an object to `manifests`, such as an aggregated role or the definition of a kind with
    /// no controller.
    pub fn ships(mut self, object: &impl Object) -> Self {
        self.shipped.push(encode(object));
        self
    }

    /// Sets the namespace to install in, where the command line names none. The default is
    /// `seaworthy-system`.
    pub fn namespace(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.install.namespace);
        self
    }

    /// Ships a PriorityClass of the operator's name, at 1,000,000,000, for the pods of all its
    /// processes.
    ///
    /// That is the highest value outside the system's classes, so no workload preempts them. It
    /// suits an operator that other pods depend on. Whoever installs it can name another class, or
    /// none.
    pub fn with_priority_class(mut self) -> Self {
        self.has_priority_class = true;
        self.install.priority_class = Some(self.install.name.clone());
        self
    }

    /// Ships a ValidatingAdmissionPolicy that keeps `kubectl delete -f` of the manifests from
    /// deleting the namespace, the definitions, and what the pods that the operator has started
    /// need. `uninstall` removes it.
    pub fn with_deletion_policy(mut self) -> Self {
        self.has_deletion_policy = true;
        self
    }

    /// Has `uninstall` take the [finalizer](Controller::finalizer) `name` off the resources, so
    /// that they can be deleted without the operator.
    ///
    /// Use it where `uninstall` leaves nothing to clean up, as with a finalizer that only
    /// unregisters a webhook.
    pub fn uninstall_removes_finalizer(mut self, name: &str) -> Self {
        self.finalizers_to_remove.push(name.to_owned());
        self
    }

    /// Has `uninstall` call `step` once the operator has stopped, with the rights of whoever typed
    /// the command.
    ///
    /// Use it to undo what the operator has done to objects that are not its own. If it fails, so
    /// does the command, and the next run calls it again.
    pub fn on_uninstall<F>(
        mut self,
        step: impl Fn(kube::Client) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result> + Send + 'static,
    {
        self.uninstall_steps
            .push(Box::new(move |client| step(client).boxed()));
        self
    }

    /// The ServiceAccounts of some of the processes.
    pub(super) fn accounts(&self, is_wanted: impl Fn(&Process) -> bool) -> Vec<String> {
        let wanted = self.processes.iter().filter(|process| is_wanted(process));
        wanted
            .map(|process| process.full_name(&self.install))
            .collect()
    }

    fn with_main(mut self, change: impl FnOnce(Process) -> Process) -> Self {
        let main = change(self.processes.remove(0));
        self.processes.insert(0, main);
        self
    }
}
