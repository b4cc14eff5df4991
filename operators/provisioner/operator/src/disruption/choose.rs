//! Finds the next move: for expired nodes, then empty ones, drifted ones, and those that cost too much.

use std::collections::{BTreeMap, HashSet};

use seaworthy::kube::Resource;
use seaworthy::kube::api::Patch;
use seaworthy::prelude::*;
use seaworthy_planner::model::{Node, NodeState};
use seaworthy_planner::{NewNode, Price, Snapshot, consolidate, vacate};

use super::Pass;
use super::activity::fingerprint;
use super::obstacle::Obstacle;
use super::ratchet::Situation;
use super::review::{Member, PACE, Selection};
use crate::Cloud;
use crate::api::{NodeClaim, Reason, later};
use crate::purchase::Purpose;

/// The most drifted nodes that one pass tries to find places for.
const MOST_TRIES: usize = 50;

impl<'a, C: Cloud> Pass<'a, C> {
    /// Returns whether it did.
    pub(super) async fn start_a_move(&mut self) -> Result<bool> {
        let snapshot = self.scene.snapshot(self.nodes);
        Ok(self.replace_expired(&snapshot).await?
            || self.shrink(Reason::Empty, &snapshot).await?
            || self.replace_drifted(&snapshot).await?
            || self.shrink(Reason::Underutilized, &snapshot).await?)
    }

    async fn replace_expired(&mut self, snapshot: &Snapshot<'a>) -> Result<bool> {
        let review = self.review;
        let staying =
            review.members().iter().filter(|it| it.node.state != NodeState::Leaving && it.is_initialized());
        let mut ends: Vec<_> = staying.filter_map(|it| Some((it.claim?.expires_at()?, it))).collect();
        ends.sort_by_key(|(end, _)| *end);
        let mut spent = HashSet::new();
        for (end, member) in ends {
            if !self.is_past(end) {
                break;
            }
            if !spent.contains(&member.pool.name) && review.spare(&member.pool.name, Reason::Expired) > 0 {
                // It goes even if its pods have nowhere to go.
                let new_nodes = vacate(snapshot, &[member.node]).map(|it| it.new_nodes).unwrap_or_default();
                return self.begin(Reason::Expired, &[member.node], &new_nodes, "it has expired").await;
            }
            spent.insert(&member.pool.name);
            self.is_past(later(self.scene.now, PACE / 10));
        }
        Ok(false)
    }

    async fn replace_drifted(&mut self, snapshot: &Snapshot<'a>) -> Result<bool> {
        let Selection { mut candidates, blocked, .. } = self.select(Reason::Drifted);
        candidates.sort_by(|a, b| a.disruption.total_cmp(&b.disruption));
        let lasting = |it: &Obstacle| matches!(it.code(), "DoNotDisrupt" | "BarePod" | "PodDisruptionBudget");
        let blocked = blocked.into_iter().filter(|(_, obstacle)| lasting(obstacle));
        let mut obstacles: Vec<_> = blocked.map(|(node, it)| (node, it.code(), it.to_string())).collect();
        for candidate in candidates.iter().take(MOST_TRIES) {
            let Some(member) = self.member(candidate.node) else { continue };
            let places = match member.source.spec.replicas {
                Some(_) if self.may_surge(member) => Ok(Vec::new()),
                Some(_) => Err(("NodeLimit", "its pool's limit leaves no room for a replacement".to_owned())),
                None => vacate(snapshot, &[member.node])
                    .map(|it| it.new_nodes)
                    .map_err(|it| (it.code(), it.to_string())),
            };
            match places {
                Ok(new_nodes) => {
                    return self.begin(Reason::Drifted, &[member.node], &new_nodes, "it has drifted").await;
                }
                Err((code, why)) => obstacles.push((member.node, code, why)),
            }
        }
        let told = std::mem::take(&mut self.memory.told);
        for (node, code, why) in obstacles {
            if let Some(claim) =
                self.member(node).and_then(|it| it.claim).filter(|_| told.get(&node.name) != Some(&code))
            {
                self.cluster.warn_about(
                    claim.object_ref(&()),
                    "DisruptionBlocked",
                    format!("It has drifted, but {why}"),
                );
            }
            self.memory.told.insert(node.name.clone(), code);
        }
        Ok(false)
    }

    async fn shrink(&mut self, reason: Reason, snapshot: &Snapshot<'a>) -> Result<bool> {
        let Selection { candidates, mut allowed, .. } = self.select(reason);
        if candidates.is_empty() {
            return Ok(false);
        }
        let standings = if reason == Reason::Empty { BTreeMap::new() } else { self.standings() };
        for (pool, (situation, price)) in &standings {
            if self.is_consolidating(pool)
                || self.memory.ratchet.locked(situation, *price).is_some_and(|it| !self.is_past(it))
            {
                allowed.remove(*pool);
            }
        }
        let result = consolidate(snapshot, &candidates, &allowed);
        let Some(best) = result.best else { return Ok(false) };
        let (why, now) = (format!("that saves {} USD an hour", result.saving), self.scene.now);
        let pools: HashSet<_> =
            best.nodes.iter().filter_map(|node| self.member(node)).map(|it| &*it.pool.name).collect();
        let purchases = self.till;
        let acted = self.begin(reason, &best.nodes, &best.new_nodes, &why).await?;
        if self.till != purchases || best.new_nodes.is_empty() {
            for (_, (situation, price)) in standings.into_iter().filter(|(pool, _)| pools.contains(pool)) {
                self.memory.ratchet.note(situation, price, now);
            }
        }
        Ok(acted)
    }

    /// Marks `nodes` and launches `new_nodes`. It does neither if a purchase has outdated the scene.
    async fn begin(
        &mut self,
        reason: Reason,
        nodes: &[&Node],
        new_nodes: &[NewNode<'_>],
        why: &str,
    ) -> Result<bool> {
        let (provisioner, cluster, id) = (self.provisioner, self.cluster, self.scene.now);
        let mut till = provisioner.till.lock().await;
        if *till != self.till && !new_nodes.is_empty() {
            return Ok(true);
        }
        let types: Vec<_> = new_nodes.iter().map(|node| node.instance_type.name.as_str()).collect();
        let note = match (nodes.len(), types.join(", ")) {
            (1, types) if types.is_empty() => format!("Its node is to go: {why}"),
            (1, types) => format!("Its node is to give way to {types}: {why}"),
            (count, types) if types.is_empty() => format!("Its node is one of {count} that are to go: {why}"),
            (count, types) => format!("Its node is one of {count} that are to give way to {types}: {why}"),
        };
        for claim in nodes.iter().filter_map(|node| self.member(node)?.claim) {
            cluster.patch::<NodeClaim>(&claim.name_any(), Patch::Merge(claim.joining(reason, id))).await?;
            cluster.inform_about(claim.object_ref(&()), "DisruptionLaunching", &note);
        }
        let (nodes, new) = (nodes.len(), new_nodes.len());
        seaworthy::tracing::info!(%reason, %id, nodes, new, why, "began a move");
        provisioner.purchase(&mut till, new_nodes, Purpose::Move(reason, id), self.scene, cluster).await?;
        self.till = *till;
        Ok(true)
    }

    /// The selection, with an alarm for each obstacle that ends by itself.
    fn select(&mut self, reason: Reason) -> Selection<'a> {
        let selection = self.review.select(reason);
        if let Some(next) = selection.blocked.iter().filter_map(|(_, obstacle)| obstacle.until()).min() {
            self.is_past(next);
        }
        selection
    }

    fn member(&self, node: &Node) -> Option<&'a Member<'a>> {
        self.review.members().iter().find(|member| std::ptr::eq(member.node, node))
    }

    /// Whether a static pool may have one node more than it has.
    fn may_surge(&self, member: &Member) -> bool {
        let nodes = self.review.members().iter().filter(|it| it.pool.name == member.pool.name).count();
        member.pool.limits.get("nodes").is_none_or(|limit| (nodes as i64) < limit)
    }

    /// Whether the pool's last move has yet to show what it came to.
    fn is_consolidating(&mut self, pool: &str) -> bool {
        let claims = self.scene.claims.iter().filter(|it| it.pool() == Some(pool));
        let moving = claims.filter(|claim| claim.reason() == Some(Reason::Underutilized));
        let ends: Vec<_> = moving.map(|claim| claim.deleted_at().map(|at| later(at, PACE))).collect();
        ends.into_iter().any(|end| end.is_none_or(|end| !self.is_past(end)))
    }

    /// By pool: what it runs, and what its nodes cost.
    fn standings(&self) -> BTreeMap<&'a str, (Situation, Price)> {
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        self.review
            .members()
            .iter()
            .for_each(|member| pools.entry(&*member.pool.name).or_default().push(member));
        let standing = |(pool, members): (&'a str, Vec<&Member>)| {
            let pods = members.iter().flat_map(|member| &member.pods).filter(|pod| pod.is_movable());
            let owners = fingerprint(pods.map(|pod| pod.owner.as_ref().map(|owner| &owner.uid)));
            let staying = members.iter().filter(|member| member.node.state != NodeState::Leaving);
            (pool, ((pool.to_owned(), owners), staying.filter_map(|member| member.price()).sum()))
        };
        pools.into_iter().map(standing).collect()
    }
}
