//! Tells owners why their pods get no node, with few and short events.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use seaworthy::Cluster;
use seaworthy_planner::model::Pod;
use seaworthy_planner::{Refusal, Unplaced};

use crate::views::subject;

/// A refusal is told only once it has lasted this long: objects that are applied together arrive one by one.
const LASTING: Duration = Duration::from_secs(2);
/// It is told again before its event expires.
const REPEAT: Duration = Duration::from_secs(1800);
/// Pods without an owner each need an event of their own, so only this many of a group get one.
const PER_GROUP: usize = 5;
const IN_ALL: usize = 200;

/// By the UID of the subject and the kind of the nearest miss: when it is next due.
#[derive(Default)]
pub(super) struct Notices(HashMap<(String, &'static str), Instant>);

impl Notices {
    /// Returns the time until the next is due.
    pub(super) fn tell(
        &mut self,
        unplaced: &[Unplaced],
        cluster: &Cluster,
        now: Instant,
    ) -> Option<Duration> {
        let mut known = std::mem::take(&mut self.0);
        for group in unplaced {
            let mut bare = 0;
            for pod in &group.pods {
                bare += usize::from(pod.owner.is_none());
                let uid = pod.owner.as_ref().map_or(&pod.uid, |owner| &owner.uid);
                let key = (uid.clone(), group.refusals[0].reason.code());
                if self.0.len() == IN_ALL
                    || (pod.owner.is_none() && bare > PER_GROUP)
                    || self.0.contains_key(&key)
                {
                    continue;
                }
                let mut due = known.remove(&key).unwrap_or(now + LASTING);
                if due <= now {
                    cluster.warn_about(subject(pod), "FailedScheduling", note(pod, &group.refusals));
                    due = now + REPEAT;
                }
                self.0.insert(key, due);
            }
        }
        self.0.values().map(|due| *due - now).min()
    }
}

/// The nearest miss, a count of the other objections by kind, and where to get the rest.
fn note(pod: &Pod, refusals: &[Refusal]) -> String {
    let mut counts = Vec::<(&str, usize)>::new();
    for code in refusals.iter().skip(1).map(|refusal| refusal.reason.code()) {
        match counts.iter_mut().find(|(known, _)| *known == code) {
            Some((_, count)) => *count += 1,
            None => counts.push((code, 1)),
        }
    }
    let counts: Vec<_> = counts.iter().map(|(code, count)| format!("{count} {code}")).collect();
    let others =
        if counts.is_empty() { String::new() } else { format!(" Other pools: {}.", counts.join(", ")) };
    format!("{}.{others} For all of it: seaworthy-provisioner explain {}", refusals[0], pod.key())
}
