//! What a test says of the cluster before the pass.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::kinds::Kinds;
use super::objects::Objects;
use super::recorder::Facts;
use super::run::{self, Phase};
use super::{Named, Pods, Recorded, mistake};
use crate::api::{Error, Kind, Object, ObjectKey, encode, encode_object};
use crate::manager::Operator;

/// The cluster as one pass finds it. What is not given does not exist.
///
/// A key is a name, or `(namespace, name)`. A Job of [`run_once`](crate::Context::run_once) goes by
/// the name that you gave it, or else by its owner's.
#[must_use = "nothing runs until `reconcile` or `cleanup` is called"]
pub struct Given {
    pub(super) operator: Operator,
    pub(super) kinds: Kinds,
    /// As an earlier pass has left them.
    pub(super) earlier: Objects,
    pub(super) objects: Vec<Value>,
    pub(super) children: Vec<(Kind, Value)>,
    pub(super) facts: Facts,
    /// The first thing that could not be given.
    failure: Option<Error>,
}

impl Given {
    /// An empty cluster in which `operator` is installed. Let `main` and the tests build it with one function.
    pub fn new(operator: Operator) -> Self {
        Self {
            kinds: Kinds::of(&operator),
            operator,
            earlier: Objects::default(),
            objects: Vec::new(),
            children: Vec::new(),
            facts: Facts::default(),
            failure: None,
        }
    }

    /// This object exists, in `default` unless it names a namespace.
    ///
    /// It takes the place of an earlier one of its name, as an edit would: the UID stays, and so do
    /// the annotations, the finalizers and the status, unless it has its own.
    pub fn object<K: Object>(mut self, object: &K) -> Self {
        self.kinds.install(Kind::of::<K>());
        let json = self.note(encode_object(object));
        self.objects.extend(json);
        self
    }

    /// As [`Given::object`], for each object in YAML or JSON, such as the output of `kubectl get -o yaml`.
    pub fn yaml(mut self, text: &str) -> Self {
        let unreadable = |error| Error::run("read the given objects", &error);
        let read = seaworthy_manifest::read_str("yaml", text).and_then(|objects| {
            let trees = objects.iter().map(seaworthy_manifest::Object::tree);
            trees.collect::<Result<Vec<_>, _>>()
        });
        let read = read.map_err(unreadable).and_then(|objects| {
            if objects.is_empty() {
                return Err(mistake("the text given to `yaml` has no object"));
            }
            Ok(objects)
        });
        let objects = self.note(read);
        self.objects.extend(objects.into_iter().flatten());
        self
    }

    /// An earlier pass over the resource has applied this child. It gets the defaults and the marks of
    /// [`Context::apply`](crate::Context::apply).
    pub fn child<K: Object>(mut self, child: &K) -> Self {
        self.kinds.install(Kind::of::<K>());
        if let Some(json) = self.note(encode_object(child)) {
            self.children.push((Kind::of::<K>(), json));
        }
        self
    }

    /// All that `earlier` was given and has written exists, as it left it. Whatever else is given comes on top.
    pub fn after(mut self, earlier: &Recorded) -> Self {
        self.earlier = earlier.objects.clone();
        self
    }

    /// This Deployment, StatefulSet, DaemonSet, ReplicaSet or Job has these pods, whether it is given or
    /// the pass creates or changes it. Its controller has seen its latest spec.
    ///
    /// Without this a workload has only the status and the pods that were given as objects.
    pub fn pods<K: Object>(mut self, workload: impl Into<ObjectKey>, pods: Pods) -> Self {
        let workload = named::<K>(workload);
        self.note(pods.check(&workload.kind));
        self.facts.pods.push((workload, pods));
        self
    }

    /// This object has this status, whether it is given or the pass creates or changes it. Use it for
    /// a child that is another operator's resource.
    pub fn status<K: Object>(mut self, key: impl Into<ObjectKey>, status: &impl Serialize) -> Self {
        if let Some(status) = self.note(encode(status)) {
            self.facts.statuses.push((named::<K>(key), status));
        }
        self
    }

    /// The cluster serves this kind, for [`Context::apply_dynamic`](crate::Context::apply_dynamic) and
    /// [`Scope::if_installed`](crate::Scope::if_installed). It also serves each kind of which an object or the
    /// definition is given.
    ///
    /// Give the definition of a custom kind that is cluster-scoped, or whose plural is irregular.
    pub fn installed(mut self, api_version: &str, kind: &str) -> Self {
        self.facts
            .installed
            .push((api_version.to_owned(), kind.to_owned()));
        self
    }

    /// The API server refuses a change of this field of `K`, such as `spec.selector`. Without this it takes
    /// any, so [`replacing`](crate::Apply::replacing) has nothing to do.
    pub fn immutable<K: Object>(mut self, field: &str) -> Self {
        self.facts
            .immutable
            .push((Kind::of::<K>(), field.to_owned()));
        self
    }

    /// Runs one pass over this resource, by the operator's first controller that manages it.
    ///
    /// It blocks, and has a runtime of its own. A pass that waits or fails is recorded like any other.
    /// The `Err` is for a test that lacks something.
    pub fn reconcile<K: Object>(self, resource: impl Into<ObjectKey>) -> Result<Recorded, Error> {
        self.run(named::<K>(resource), Phase::Reconcile)
    }

    /// As [`Given::reconcile`], for a resource that has the controller's finalizer and has just been deleted.
    pub fn cleanup<K: Object>(self, resource: impl Into<ObjectKey>) -> Result<Recorded, Error> {
        self.run(named::<K>(resource), Phase::Cleanup)
    }

    fn run(mut self, resource: Named, phase: Phase) -> Result<Recorded, Error> {
        match self.failure.take() {
            Some(failure) => Err(failure),
            None => run::on_own_thread(self, &resource, phase),
        }
    }

    fn note<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result
            .map_err(|error| self.failure.get_or_insert(error))
            .ok()
    }
}

impl fmt::Debug for Given {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Given")
            .field("objects", &self.objects)
            .finish_non_exhaustive()
    }
}

pub(super) fn named<K: Object>(key: impl Into<ObjectKey>) -> Named {
    Named {
        kind: Kind::of::<K>(),
        key: key.into(),
    }
}
