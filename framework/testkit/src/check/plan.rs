//! What the trials so far have shown, and so what each step of a sequence has to end in.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{
    input::{
        edit::{Edit, at},
        sequence::{Action, Sequence, Step},
        values::MADE_UP,
    },
    judge::{generated::Generated, status},
    snapshot::{Snapshot, Stored},
};

#[derive(Default)]
pub(super) struct Knowledge {
    pub(super) generated: Generated,
    /// By spec. The API server refuses those that have none.
    references: HashMap<String, Option<Arc<Reference>>>,
    /// The changes that were refused, by edit and earlier value.
    refused: HashSet<(String, String)>,
    /// The changes that were carried out, by the spec before and after.
    accepted: HashSet<(String, String)>,
}

/// The state of a resource that was created with a spec, and left alone.
#[derive(Clone, Debug)]
pub(super) struct Reference {
    pub(super) spec: Value,
    pub(super) snapshot: Snapshot,
    /// How long nothing had changed when it was taken.
    pub(super) held: Duration,
    /// Whether another of its spec has shown what is generated.
    pub(super) is_repeated: bool,
    /// The longest that the operator paused before it went on.
    pub(super) longest_pause: Duration,
    /// The operator's writes that the API server kept refusing.
    pub(super) refused_writes: Vec<String>,
}

/// A sequence without the changes that are known to be refused or to change nothing.
pub(super) struct Plan {
    pub(super) sequence: Sequence,
    /// One for each step.
    pub(super) goals: Vec<Goal>,
}

pub(super) struct Goal {
    pub(super) reference: Arc<Reference>,
    /// The step's spec does not work. A change to it is undone.
    pub(super) is_bad: bool,
    /// Whether the operator may decline the step's change.
    pub(super) may_refuse: bool,
}

/// The edits of the sample that give a spec whose reference has not been taken.
pub(super) struct Missing(pub(super) Vec<Edit>);

impl Knowledge {
    pub(super) fn reference(&self, spec: &Value) -> Option<Arc<Reference>> {
        self.references.get(&spec.to_string())?.clone()
    }

    pub(super) fn set_reference(&mut self, spec: &Value, reference: Option<Reference>) {
        self.references
            .insert(spec.to_string(), reference.map(Arc::new));
    }

    pub(super) fn refuse(&mut self, edit: &Edit, spec: &Value) {
        self.refused.insert(change(edit, spec));
    }

    /// Notes that each change of a plan was carried out.
    pub(super) fn accept(&mut self, plan: &Plan) {
        let specs: Vec<_> = plan
            .goals
            .iter()
            .map(|goal| goal.reference.spec.to_string())
            .collect();
        self.accepted
            .extend(specs.iter().cloned().zip(specs.iter().skip(1).cloned()));
    }

    pub(super) fn plan(&self, sample: &Value, sequence: &Sequence) -> Result<Plan, Missing> {
        let of_sample = self.reference(sample).ok_or(Missing(Vec::new()))?;
        let is_bad_start = |reference: &Reference| reference.is_bad(&of_sample, &of_sample, false);
        let mut edits = sequence.start.clone();
        let mut current = match self.look_up(sample, &edits)? {
            Some(reference) if sequence.is_left_alone() || !is_bad_start(&reference) => reference,
            _ => {
                edits.clear();
                of_sample.clone()
            }
        };
        let mut plan = Plan {
            sequence: Sequence {
                start: edits.clone(),
                steps: Vec::new(),
                ..*sequence
            },
            goals: Vec::new(),
        };
        for Step {
            action,
            disturbance,
        } in &sequence.steps
        {
            let mut action = action.clone();
            let mut goal = Goal {
                reference: current.clone(),
                is_bad: sequence.is_left_alone() && is_bad_start(&current),
                may_refuse: true,
            };
            if let Action::Change(edit) | Action::LoseNode(Some(edit)) = action.clone() {
                let next_edits = [&edits[..], std::slice::from_ref(&edit)].concat();
                let is_new = edit.applied_to(&current.spec) != current.spec
                    && !self.refused.contains(&change(&edit, &current.spec));
                let next = if is_new {
                    self.look_up(sample, &next_edits)?
                } else {
                    None
                };
                let is_made_up = edit.value.to_string().contains(MADE_UP);
                match next {
                    Some(next) if !next.is_bad(&of_sample, &current, is_made_up) => {
                        let specs = (current.spec.to_string(), next.spec.to_string());
                        goal.may_refuse = disturbance.is_none() || !self.accepted.contains(&specs);
                        goal.reference = next.clone();
                        current = next;
                        edits = next_edits;
                    }
                    _ if matches!(action, Action::LoseNode(_)) => action = Action::LoseNode(None),
                    Some(_) => goal.is_bad = true,
                    None => continue,
                }
            }
            plan.sequence.steps.push(Step {
                action,
                disturbance: *disturbance,
            });
            plan.goals.push(goal);
        }
        Ok(plan)
    }

    fn look_up(&self, sample: &Value, edits: &[Edit]) -> Result<Option<Arc<Reference>>, Missing> {
        let known = self.references.get(&edited(sample, edits).to_string());
        known.cloned().ok_or_else(|| Missing(edits.into()))
    }
}

impl Reference {
    /// Whether the spec does not work even for a new resource. One that had worked may then keep
    /// any of its children.
    fn is_bad(&self, sample: &Self, previous: &Self, is_made_up: bool) -> bool {
        let kinds = |reference: &Self| -> BTreeSet<_> {
            reference
                .snapshot
                .children()
                .map(|child| child.resource.clone())
                .collect()
        };
        let has_problem = |reference: &Self| {
            let snapshot = &reference.snapshot;
            let is_scaled_to_zero = snapshot
                .children()
                .any(|child| child.spec()["replicas"] == 0)
                && snapshot.replicas().next().is_none();
            [
                !reference.refused_writes.is_empty(),
                status::is_behind(snapshot),
                status::is_ready(snapshot) == Some(false) && !is_scaled_to_zero,
                !snapshot.replicas().all(Stored::is_ready),
            ]
        };
        let mut problems = has_problem(self).into_iter().zip(has_problem(sample));
        let has_given_up = kinds(self).is_empty() || is_made_up;
        let is_ready = status::is_ready(&self.snapshot) == Some(true);
        let is_partial = !kinds(self).is_superset(&kinds(previous));
        problems.any(|(own, usual)| own && !usual)
            || (is_partial && has_given_up && (!is_ready || is_made_up))
    }
}

pub(super) fn edited(sample: &Value, edits: &[Edit]) -> Value {
    edits
        .iter()
        .fold(sample.clone(), |spec, edit| edit.applied_to(&spec))
}

fn change(edit: &Edit, spec: &Value) -> (String, String) {
    (edit.to_string(), at(spec, &edit.path).to_string())
}
