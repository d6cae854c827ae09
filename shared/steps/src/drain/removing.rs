//! Sends a slice's evictions through the gate.

use super::slice::{Slice, can_wait};
use crate::gates::{
    eviction::{self, How},
    recycling,
};
use bailiff_core::{
    cells::{judge::Objection, membership::Leaver},
    cluster::{Eviction, Pod, PodRef},
    drain::{
        cursor::DrainCursor,
        order::{self, Removal},
        progress::Progress,
        state::Insistence,
        surge::Surged,
    },
    gate::Urgency,
    reason::Reason,
};
use futures::{StreamExt, stream};
use jiff::SignedDuration;

/// Requests in flight at first. In a storm, more from every node at once would only be throttled or time out.
pub const GENTLE: usize = 4;
const GENTLE_FOR: SignedDuration = SignedDuration::from_secs(6);

/// After that, and once time is up. A full node of 110 pods takes four rounds, which fit a step even if all time out.
const CONCURRENCY: usize = 32;

/// Why a pod was not removed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Refusal {
    /// First, so that a refusal that may last is the one that is told.
    passes_by_itself: bool,
    detail: String,
    by_budget: bool,
}

impl Refusal {
    fn lasting(detail: impl ToString) -> Self {
        Self { passes_by_itself: false, detail: detail.to_string(), by_budget: false }
    }
}

pub struct Removed<'a> {
    pub evicted: Vec<&'a Pod>,
    /// What holds the others.
    pub refused: Option<Progress>,
}

impl Slice<'_> {
    /// Makes the removals, and those that cut short the grace of a dead node's pods.
    pub(super) async fn remove_due<'p>(
        &self,
        pods: &'p [Pod],
        mut removals: Vec<Removal>,
        cursor: &mut DrainCursor,
    ) -> Removed<'p> {
        let (now, urgency) =
            (self.ports.clock.now(), if cursor.cutoff.is_some() { Urgency::Forced } else { Urgency::Voluntary });
        removals.retain(|it| it.or_delete.is_some() || !cursor.returners.pods.contains(&it.pod.uid));
        cursor.unreachable_since = self.node.unreachable.then(|| cursor.unreachable_since.unwrap_or(now));
        removals.extend(order::abandoned(pods, cursor.unreachable_since, now));
        if can_wait(cursor)
            && let Err(reason) = recycling::may_drain(self.ports, self.rules, &cursor.instance).await
        {
            removals.retain(|removal| removal.or_delete.is_some());
            if removals.is_empty() {
                return Removed { evicted: Vec::new(), refused: Some(Progress::Blocked(reason)) };
            }
        }
        let (refused, mut evicted) = (self.remove_all(pods, &removals, urgency, cursor).await, Vec::new());
        for pod in pods.iter().filter(|pod| pod.deleted_by.is_none() && removals.iter().any(|it| it.pod == pod.id)) {
            match refused.iter().find(|(_, id)| **id == pod.id) {
                Some((refusal, _)) if !refusal.by_budget => {}
                Some(_) => {
                    cursor.evictions.note(pod, false);
                    cursor.course.refused.insert(pod.id.uid.clone());
                }
                None => {
                    cursor.evictions.note(pod, true);
                    evicted.push(pod);
                }
            }
        }
        let refused = refused.first().map(|(refusal, pod)| {
            let (node, pod, detail) = (self.node.name.to_string(), pod.to_string(), refusal.detail.clone());
            let reason = Reason::EvictionRefused { node, count: refused.len(), pod, detail };
            if refusal.passes_by_itself { Progress::InTurn(reason) } else { Progress::Blocked(reason) }
        });
        Removed { evicted, refused }
    }

    /// Returns the refusals, with the one to tell first.
    async fn remove_all<'r>(
        &self,
        pods: &[Pod],
        removals: &'r [Removal],
        urgency: Urgency,
        cursor: &DrainCursor,
    ) -> Vec<(Refusal, &'r PodRef)> {
        let remove = |it: &'r Removal| async move {
            let pod = pods.iter().find(|pod| pod.id == it.pod)?;
            Some((self.remove(pod, it, urgency, cursor).await.err()?, &it.pod))
        };
        let (clock, mut rest) = (self.ports.clock, removals.iter());
        let until = Some(clock.now() + GENTLE_FOR).filter(|_| removals.iter().all(|it| it.or_delete.is_none()));
        let early = std::iter::from_fn(|| until.filter(|until| clock.now() < *until).and_then(|_| rest.next()));
        let mut answers: Vec<_> = stream::iter(early).map(remove).buffer_unordered(GENTLE).collect().await;
        answers.extend(stream::iter(rest).map(remove).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await);
        let mut refused: Vec<_> = answers.into_iter().flatten().collect();
        refused.sort();
        refused
    }

    async fn remove(
        &self,
        pod: &Pod,
        removal: &Removal,
        urgency: Urgency,
        cursor: &DrainCursor,
    ) -> Result<(), Refusal> {
        // One that is terminating has had its cells' leave, or is down without.
        let has_a_say = can_wait(cursor) && pod.deleted_by.is_none();
        let (leaver, asks_cells) = (Leaver::of(pod), has_a_say && removal.or_delete.is_none());
        if has_a_say && !asks_cells && (self.rules.agents_in_use || !leaver.cells.is_empty()) {
            // The hook's time is up. If this fails, the next observation sees the member down.
            let _ = eviction::freeze(self.ports, self.rules, &cursor.instance).await;
        }
        let remove = async |deletes, grace_seconds| {
            let how = How { urgency, asks_cells, deletes, grace_seconds };
            let answer = if urgency == Urgency::Voluntary && must_be_as_listed(pod) {
                eviction::remove_if_unchanged(self.ports, self.gate, self.rules, &leaver, how, &pod.resource_version)
                    .await
            } else {
                eviction::remove(self.ports, self.gate, self.rules, &leaver, how).await
            };
            let by_cells = |why: Objection| Refusal { passes_by_itself: why.passes, ..Refusal::lasting(&why) };
            answer.map_err(by_cells)?.map_err(Refusal::lasting)
        };
        let refusal = match remove(false, removal.grace_seconds).await {
            Ok(Eviction::Started | Eviction::Gone) => return Ok(()),
            Ok(Eviction::Refused(detail)) => Refusal { by_budget: true, ..Refusal::lasting(detail) },
            Err(refusal) => refusal,
        };
        let insists = self.insistence == Insistence::OverBudgets && refusal.by_budget;
        remove(true, if insists { removal.grace_seconds } else { Some(removal.or_delete.ok_or(refusal)?) }).await?;
        self.ports.reporter.metric("PodsDeletedAtDeadline", 1.0);
        Ok(())
    }
}

/// An undo of its surge would have its ReplicaSet delete the successor. And one that goes because it doesn't serve may
/// have begun to, as the only one of its workload.
fn must_be_as_listed(pod: &Pod) -> bool {
    Surged::of(pod).is_some() || (!pod.is_serving() && pod.deleted_by.is_none())
}
