//! What a deadline allows, and what it demands. Each pod has its own: its node's, less its grace.

use super::{Knowledge, Promise};
use crate::{DRAIN, seconds, world::World};
use bailiff_core::{
    cluster::Pod,
    config::Mode,
    ids::{GroupName, PodUid},
    limits::DEADLINE_MARGIN,
};
use bailiff_model::{Ec2State, StateReason};
use jiff::{SignedDuration, Timestamp};

/// The gap between two slices of a drain, the rounding of events' times to seconds, and skew.
const SLACK: SignedDuration = seconds(7);

impl World {
    /// When the pods of the instance have to be gone, if anything but us says so.
    fn cutoff_of(&self, id: &str) -> Option<Timestamp> {
        let instance = self.cloud.instance(id)?;
        let dying = !matches!(instance.state, Ec2State::Pending | Ec2State::Running);
        let warned = instance.warning.map(|it| it.deadline - DEADLINE_MARGIN);
        [dying.then_some(self.now), warned, self.checker.machines.get(id)?.hook_cutoff].into_iter().flatten().min()
    }

    /// The part of its grace that a pod keeps under a deadline.
    fn reserve_of(&self, pod: &Pod, id: &str) -> SignedDuration {
        let group = GroupName::new(&self.checker.machines[id].group);
        seconds(pod.grace_seconds).min(self.checker.config.spot_for(&group).max_pod_grace)
    }

    pub(super) fn check_timing(&mut self, pod: &Pod, id: &str, deletes: bool, grace: Option<i64>, known: &Knowledge) {
        let left = self.cutoff_of(id).map(|cutoff| cutoff.duration_since(self.now));
        let reserve = self.reserve_of(pod, id);
        match left {
            // A warning that nobody has heard of changes nothing about an upgrade's deadline.
            _ if self.is_insisted_on(id) && self.checker.machines[id].warning_heard_at.is_none() => {}
            None if deletes => self.violate(Promise::BudgetsHold, format!("deleted {} with no deadline", pod.id)),
            Some(left) if deletes && left > reserve + SLACK => {
                self.violate(
                    Promise::BudgetsHold,
                    format!("deleted {} {:#} before it had to go", pod.id, left - reserve),
                );
            }
            _ if deletes => self.count("deletion at a deadline"),
            _ => {}
        }
        // No kubelet counts the grace of a dead node's pods.
        let alive =
            self.cluster.kubelet_of(id).is_some_and(|it| it.ready_until.is_none_or(|at| at > self.now - known.life()));
        let due = left.map_or(seconds(pod.grace_seconds), |left| reserve.min(left - SLACK));
        if let Some(grace) =
            grace.filter(|grace| *grace < 1 || (seconds(*grace) < due && alive && pod.deleted_by.is_none()))
        {
            self.violate(Promise::BudgetsHold, format!("removed {} with {grace} s of grace", pod.id));
        }
    }

    /// A budget has refused an eviction.
    pub(crate) fn note_refusal(&mut self, uid: &PodUid, known: &mut Knowledge) {
        let pod = &self.cluster.pods[uid].pod;
        let Some(id) = pod.node.as_ref().map(|node| &self.cluster.nodes[node].instance) else { return };
        let warning = self.cloud.instance(id).and_then(|it| it.warning);
        // Until the warning has been heard of, a voluntary drain or a pass may be at work there.
        let heard = self.checker.machines[id].warning_heard_at.is_some_and(|at| at < known.began_at);
        // While the table fails, a hook's drain runs beside the warning's, and can't know of that.
        let is_second = self.checker.machines[id].hook_cutoff.is_some()
            && self.checker.last_fault > Some(known.began_at - seconds(60));
        let warning = warning.filter(|_| heard && known.function == DRAIN && !is_second);
        // A slow invocation judged the time a while before its call arrived.
        let overdue = warning
            .map(|it| it.deadline - DEADLINE_MARGIN)
            .is_some_and(|cutoff| (cutoff - self.reserve_of(pod, id)..cutoff).contains(&known.began_at));
        known.owes_deletion.extend(overdue.then(|| pod.id.clone()));
    }

    pub(crate) fn check_reply(&mut self, known: &Knowledge) {
        for pod in &known.owes_deletion {
            self.violate(
                Promise::InTime,
                format!("left {pod} to die with its node, when its budget refused and its time was up"),
            );
        }
    }

    /// For an instance that has just gone off. Where nothing failed, its warning was enough.
    pub(super) fn check_drained_in_time(&mut self, id: &str) {
        let Some(instance) = self.cloud.instance(id).filter(|it| it.state_reason == Some(StateReason::SpotReclaim))
        else {
            return;
        };
        let Some(warning) = instance.warning.filter(|it| it.deadline <= self.now) else { return };
        let settings = self.checker.config.spot_for(&GroupName::new(&instance.group));
        let Some(kubelet) = self.cluster.kubelet_of(id) else { return };
        let undisturbed = self.checker.last_fault < Some(warning.at - seconds(120))
            && kubelet.node.created_at < Some(warning.at)
            && !self.checker.uncordoned_by_others.contains_key(&kubelet.node.name);
        let enforced = self.is_ours(&instance.group) && settings.mode == Mode::Enforce;
        let left = |pod: &&Pod| pod.must_move() && pod.deleted_by.is_none() && self.cluster.is_listed(pod);
        let pod = self.cluster.pods_on(&kubelet.node.name).find(left).filter(|_| !settings.cordon_only);
        if undisturbed && enforced && !self.checker.observing && (!kubelet.node.unschedulable || pod.is_some()) {
            let state = pod.map_or("not cordoned".into(), |pod| format!("still running {}", pod.id));
            self.violate(Promise::InTime, format!("EC2 took {id}, which was {state} after two undisturbed minutes"));
        }
    }
}
