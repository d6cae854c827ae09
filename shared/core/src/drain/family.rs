//! The other pods of a pod's owner, and whether they keep its workload serving.

use super::surge::{Controllers, Surged, TEMPLATE_HASH};
use crate::{
    cluster::{Node, Pod, PodFilter},
    ids::NodeName,
    limits::{CLOCK_SKEW, STEP_TIMEOUT},
    marks,
    workload::Owner,
};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Labels that all of an owner's pods share, the narrowest first. They only keep a listing short.
const SHARED_LABELS: [&str; 6] = [
    TEMPLATE_HASH,
    "rollouts-pod-template-hash",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/name",
    "app",
    "k8s-app",
];

/// The pods of one controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Family {
    pub namespace: String,
    pub owner: Owner,
    pub label: Option<(String, String)>,
}

impl Family {
    pub fn of(pod: &Pod) -> Option<Self> {
        let (owner, label) = match Surged::of(pod) {
            Some(it) => (it.replica_set, Some((TEMPLATE_HASH.into(), it.hash))),
            None => (
                pod.owner.clone().filter(|owner| owner.is_controller)?,
                SHARED_LABELS.into_iter().find_map(|key| Some((key.into(), pod.labels.get(key)?.clone()))),
            ),
        };
        Some(Self { namespace: pod.id.namespace.clone(), owner, label })
    }

    pub fn filter(&self) -> PodFilter {
        let (namespace, selector) = (Some(self.namespace.clone()), self.label.iter().cloned().collect());
        PodFilter { namespace, selector, ..PodFilter::default() }
    }

    pub fn has(&self, pod: &Pod) -> bool {
        !pod.finished && pod.owner.as_ref().is_some_and(|owner| owner.uid == self.owner.uid)
    }
}

/// How long a node's pods can be counted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Stays,
    /// A voluntary drain of ours is at work there, which keeps the same promises.
    Draining,
    Doomed,
}

impl Standing {
    pub fn of(node: Option<&Node>) -> Self {
        match node.filter(|node| node.ready_since.is_some()) {
            Some(node) if marks::is_forced(node) || marks::is_drained_by_others(&node.taints) => Self::Doomed,
            Some(node) if node.annotations.contains_key(marks::DRAINING) => Self::Draining,
            Some(_) => Self::Stays,
            None => Self::Doomed,
        }
    }
}

/// What one slice has read about the families of a node's pods.
#[derive(Default)]
pub struct Relatives {
    pub pods: BTreeMap<Family, Vec<Pod>>,
    /// A node that wasn't read counts for nothing.
    pub nodes: BTreeMap<NodeName, Standing>,
    pub controllers: BTreeMap<Family, Controllers>,
    /// The families that have a volume which only one node can use.
    pub exclusive: BTreeSet<Family>,
    /// Those of one pod whose owner asks for more.
    pub short: BTreeSet<Family>,
    /// How long the slice's own node had been cordoned when it began to read.
    pub cordoned_for: SignedDuration,
}

impl Relatives {
    pub fn of(&self, family: &Family) -> &[Pod] {
        self.pods.get(family).map_or(&[], Vec::as_slice)
    }

    pub fn standing(&self, pod: &Pod) -> Option<Standing> {
        self.nodes.get(pod.node.as_ref()?).copied()
    }

    pub fn lasts(&self, pod: &Pod) -> bool {
        pod.is_serving() && self.standing(pod) == Some(Standing::Stays)
    }

    /// The next node to read, until one of these pods is known to last. The newest are the likeliest to.
    pub fn unread(&self, pods: &[Pod]) -> Option<NodeName> {
        let serving = || pods.iter().filter(|pod| pod.is_serving());
        let newest = serving().filter(|pod| self.standing(pod).is_none()).max_by_key(|pod| pod.created_at)?;
        serving().all(|pod| !self.lasts(pod)).then(|| newest.node.clone())?
    }

    /// Whether another pod serves, and will until this one's successor does. Of two that are both being drained the one with
    /// the greater UID stays, so that two drains never count on each other's. That holds only once the other drain must
    /// have seen this pod's node cordoned: a step that read it earlier takes it for one that stays.
    pub fn covers(&self, family: &Family, pod: &Pod) -> bool {
        let is_seen = |other: &Pod| other.node == pod.node || self.cordoned_for > STEP_TIMEOUT + CLOCK_SKEW;
        let goes_later = |other: &Pod| {
            is_seen(other) && self.standing(other) == Some(Standing::Draining) && other.id.uid > pod.id.uid
        };
        self.of(family).iter().any(|other| self.lasts(other) || (other.is_serving() && goes_later(other)))
    }
}
