//! Decides the next step of an ordered restart. It does no I/O.

use std::cmp::Reverse;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::RestartOrder;
use crate::api::marks::FIRST_RESTART;

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Done,
    /// For something that ends by itself.
    Wait(String),
    /// Until somebody adds a node or changes the spec.
    Blocked(String),
    ReplaceUnavailable(Vec<Member>),
    Restart(Member),
}

/// A StatefulSet and its pods.
pub(super) struct Rollout {
    /// `None` until its controller has seen its latest spec.
    revision: Option<String>,
    replicas: u32,
    /// Whether a pod is made only once those before it are available.
    is_ordered: bool,
    /// The UID of the first available pod that was restarted for `revision`.
    first_restarted: Option<String>,
    members: Vec<Member>,
    /// The pods that a scale-down is removing.
    surplus: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) uid: String,
    ordinal: i32,
    is_updated: bool,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Available,
    /// For less than `minReadySeconds`.
    Ready,
    NotReady,
    Unschedulable,
    Terminating,
}

impl Rollout {
    pub(super) fn read(set: &StatefulSet, pods: &[Pod], now: Timestamp) -> Self {
        let spec = set.spec.clone().unwrap_or_default();
        let status = set.status.clone().unwrap_or_default();
        let is_observed = status.observed_generation == set.metadata.generation;
        let revision = status.update_revision.filter(|_| is_observed);
        let first = spec
            .ordinals
            .and_then(|ordinals| ordinals.start)
            .unwrap_or(0);
        let replicas = spec.replicas.unwrap_or(1);
        let min_ready = SignedDuration::from_secs(spec.min_ready_seconds.unwrap_or(0).into());

        let prefix = format!("{}-", set.name_any());
        let member = |pod: &Pod| {
            let name = pod.name_any();
            let ordinal = name.strip_prefix(&prefix)?.parse().ok()?;
            // A StatefulSet that has been replaced is yet to adopt its pods.
            let mut owners = pod.owner_references().iter();
            let controller = owners.find(|owner| owner.controller == Some(true));
            let is_own =
                controller.is_none_or(|owner| Some(&owner.uid) == set.metadata.uid.as_ref());
            is_own.then(|| Member {
                name,
                uid: pod.uid().unwrap_or_default(),
                ordinal,
                is_updated: pod.labels().get("controller-revision-hash") == revision.as_ref(),
                state: State::of(pod, min_ready, now),
            })
        };
        let is_wanted =
            |member: &Member| (first..first.saturating_add(replicas)).contains(&member.ordinal);
        let (members, surplus) = pods.iter().filter_map(member).partition(is_wanted);
        let record = set.annotations().get(FIRST_RESTART);
        let first_restarted = record
            .and_then(|record| record.split_once('/'))
            .filter(|(of, _)| Some(*of) == revision.as_deref())
            .map(|(_, uid)| uid.to_owned());
        Self {
            revision,
            replicas: replicas.unsigned_abs(),
            is_ordered: spec.pod_management_policy.as_deref() != Some("Parallel"),
            first_restarted,
            members,
            surplus,
        }
    }

    /// What to store before `member` goes, if it is the first.
    pub(super) fn first_restart_record(&self, member: &Member) -> Option<String> {
        let revision = self.revision.as_ref()?;
        let is_first = self.first_restarted.is_none();
        is_first.then(|| format!("{revision}/{}", member.uid))
    }

    pub(super) fn next_step(&self, order: &RestartOrder) -> Step {
        if self.revision.is_none() {
            return Step::Wait("its controller is yet to see its new spec".into());
        }
        let outdated = self.members.iter().filter(|member| !member.is_updated);
        let turn = |member: &&Member| {
            let named = order.last.iter().position(|name| *name == member.name);
            (named, Reverse(member.ordinal))
        };
        let Some(next) = outdated.clone().min_by_key(turn) else {
            return Step::Done;
        };
        // All at once, since members may need each other to turn ready.
        let unavailable: Vec<Member> = outdated
            .filter(|member| matches!(member.state, State::NotReady | State::Unschedulable))
            .cloned()
            .collect();
        if !unavailable.is_empty() {
            return Step::ReplaceUnavailable(unavailable);
        }
        self.obstacle(next, order)
            .unwrap_or_else(|| Step::Restart(next.clone()))
    }

    /// Why the available pod `next` may not go now.
    fn obstacle(&self, next: &Member, order: &RestartOrder) -> Option<Step> {
        let in_state = |state: State| {
            self.members
                .iter()
                .filter(move |member| member.state == state)
        };
        let is_settled =
            |member: &Member| matches!(member.state, State::Available | State::Unschedulable);
        if let Some(member) = self.members.iter().find(|member| !is_settled(member)) {
            let name = &member.name;
            return Some(Step::Wait(format!(
                "the next pod waits until {name} is available"
            )));
        }
        // Under OrderedReady, a scale-down may never begin while a pod has no node.
        let is_going = |member: &&Member| !self.is_ordered || member.state == State::Terminating;
        if let Some(Member { name, .. }) = self.surplus.iter().find(is_going) {
            return Some(Step::Wait(format!(
                "the next pod waits until {name} has gone"
            )));
        }
        match in_state(State::Unschedulable).min_by_key(|member| member.ordinal) {
            Some(member) if self.is_ordered && member.ordinal < next.ordinal => {
                return Some(Step::Blocked(format!(
                    "pod {} would not be made again while {} has no node, since podManagementPolicy is OrderedReady",
                    next.name, member.name
                )));
            }
            Some(member) if self.has_lost_first_pod() => {
                return Some(Step::Blocked(format!(
                    "no pod of the new template has found a node, such as {}",
                    member.name
                )));
            }
            // Those after it are not made.
            Some(_) if self.is_ordered => {}
            _ if self.members.len() < self.replicas as usize => {
                return Some(Step::Wait("the next pod waits until all pods exist".into()));
            }
            _ => {}
        }
        let available = in_state(State::Available).count();
        let floor = order.policy.floor_of(self.replicas) as usize;
        (available <= floor && !order.allows_downtime).then(|| {
            Step::Blocked(format!(
                "pod {} cannot restart, since {available} of {} pods are available and {floor} must be",
                next.name, self.replicas
            ))
        })
    }

    /// Whether an available pod has gone for the new template, and none has come of it.
    fn has_lost_first_pod(&self) -> bool {
        let members = || self.members.iter();
        let has_gone = |uid: &String| members().all(|member| member.uid != *uid);
        self.first_restarted.as_ref().is_some_and(has_gone)
            && !members().any(|member| member.is_updated && member.state == State::Available)
    }
}

impl State {
    fn of(pod: &Pod, min_ready: SignedDuration, now: Timestamp) -> Self {
        let condition = |type_: &str| {
            let conditions = pod.status.as_ref()?.conditions.as_ref()?;
            conditions.iter().find(|condition| condition.type_ == type_)
        };
        if pod.metadata.deletion_timestamp.is_some() {
            return Self::Terminating;
        }
        if let Some(ready) = condition("Ready").filter(|ready| ready.status == "True") {
            let since = ready.last_transition_time.as_ref();
            let is_recent = since.is_some_and(|since| now.duration_since(since.0) < min_ready);
            return if is_recent && !min_ready.is_zero() {
                Self::Ready
            } else {
                Self::Available
            };
        }
        let scheduled = condition("PodScheduled");
        if scheduled.is_some_and(|scheduled| scheduled.reason.as_deref() == Some("Unschedulable")) {
            Self::Unschedulable
        } else {
            Self::NotReady
        }
    }
}

#[cfg(test)]
mod tests {
    use seaworthy_readiness::Policy;

    use super::*;

    /// A letter for each pod: available, ready, not ready, unschedulable or terminating, in capitals
    /// if it is updated. `-` is a pod that does not exist.
    fn rollout(pods: &str) -> Rollout {
        let member = |(ordinal, letter): (i32, char)| {
            let state = match letter.to_ascii_lowercase() {
                'a' => State::Available,
                'r' => State::Ready,
                'n' => State::NotReady,
                'u' => State::Unschedulable,
                't' => State::Terminating,
                _ => return None,
            };
            Some(Member {
                name: format!("db-{ordinal}"),
                uid: format!("uid-{ordinal}"),
                ordinal,
                is_updated: letter.is_uppercase(),
                state,
            })
        };
        Rollout {
            revision: Some("new".into()),
            replicas: pods.len() as u32,
            is_ordered: false,
            first_restarted: None,
            members: (0..).zip(pods.chars()).filter_map(member).collect(),
            surplus: Vec::new(),
        }
    }

    fn step(rollout: &Rollout, order: &RestartOrder) -> String {
        match rollout.next_step(order) {
            Step::Done => "done".into(),
            Step::Wait(_) => "wait".into(),
            Step::Blocked(_) => "blocked".into(),
            Step::Restart(member) => member.name,
            Step::ReplaceUnavailable(members) => format!("replace {}", members.len()),
        }
    }

    #[test]
    fn the_unavailable_go_first_and_then_one_at_a_time_above_the_floor() {
        let order = RestartOrder::keeping(Policy::majority()).ending_with(["db-2"]);
        for (pods, expected) in [
            ("aaa", "db-1"),
            ("aAa", "db-0"),
            ("AAa", "db-2"),
            ("AAN", "done"),
            ("nau", "replace 2"),
            ("ata", "wait"),
            ("a-a", "wait"),
            ("aNa", "wait"),
            ("aRa", "wait"),
            ("raa", "wait"),
            ("aUa", "blocked"),
            ("aaaaU", "db-3"),
            ("a", "blocked"),
        ] {
            assert_eq!(step(&rollout(pods), &order), expected, "{pods}");
        }
        let order = order.allowing_downtime();
        for (pods, expected) in [("a", "db-0"), ("aUa", "db-0"), ("aNa", "wait")] {
            assert_eq!(step(&rollout(pods), &order), expected, "{pods}");
        }
    }

    #[test]
    fn a_template_that_fits_no_node_costs_one_pod() {
        let order = RestartOrder::keeping(Policy::at_least(1));
        for (pods, first, expected) in [
            ("aaaU", "gone", "blocked"),
            ("aaAU", "gone", "db-1"),
            // The operator crashed between the record and the deletion.
            ("aaaU", "uid-2", "db-2"),
        ] {
            let mut rollout = rollout(pods);
            rollout.first_restarted = Some(first.into());
            assert_eq!(step(&rollout, &order), expected, "{pods}");
        }
    }

    #[test]
    fn no_pod_goes_that_its_controller_would_not_make_again() {
        let order = RestartOrder::keeping(Policy::at_least(1));
        for (pods, expected) in [("aUaa", "blocked"), ("aaU-", "db-1"), ("aa--", "wait")] {
            let mut rollout = rollout(pods);
            rollout.is_ordered = true;
            assert_eq!(step(&rollout, &order), expected, "{pods}");
        }
    }
}
