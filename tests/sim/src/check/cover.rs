//! Replace first: a node goes by our choice only for a cause, and only while another can take its place.

use super::{Knowledge, Promise};
use crate::{minutes, seconds, world::World};
use bailiff_core::{
    ids::{GroupName, NodeName},
    limits::READ_LAG,
};
use jiff::{SignedDuration, Timestamp};

/// Two drains whose calls are this close together are under way at once.
pub(super) const AT_ONCE: SignedDuration = seconds(10);

#[derive(Default)]
pub struct Machine {
    pub group: String,
    pub units: i32,
    pub cores: i64,
    pub seeded: bool,
    pub launched_at: Timestamp,
    /// Its group launched it to take the place of another, for AZRebalance or Capacity Rebalancing.
    pub for_balance: bool,
    pub in_service: bool,
    pub joined: bool,
    /// When it first got a notice, died, stopped being Ready, or was parked or isolated.
    pub cause_at: Option<Timestamp>,
    /// When a function that was invoked with a notice of it first stored something.
    pub heard_at: Option<Timestamp>,
    pub warning_heard_at: Option<Timestamp>,
    /// The deadline that a terminate hook of ours gives it.
    pub hook_cutoff: Option<Timestamp>,
    /// Our last voluntary cordon or eviction there.
    pub drained_at: Option<Timestamp>,
}

impl super::Checker {
    pub(crate) fn is_new_and_sound(&self, id: &str) -> bool {
        self.machines.get(id).is_some_and(|it| !it.seeded && it.cause_at.is_none())
    }
}

impl World {
    pub(super) fn machine(&mut self, id: &str) -> &mut Machine {
        self.checker.machines.entry(id.into()).or_default()
    }

    /// Something has happened to the instance for which it may be replaced.
    pub fn note_cause(&mut self, id: &str) {
        let now = self.now;
        let machine = self.machine(id);
        if machine.cause_at.is_none() {
            machine.cause_at = Some(now);
            let (group, units) = (machine.group.clone(), machine.units);
            if self.is_ours(&group) {
                self.checker.sizes.lose(&group, units);
            }
        }
    }

    pub(super) fn note_heard(&mut self, id: &str, is_warning: bool) {
        let (now, machine) = (self.now, self.machine(id));
        machine.heard_at.get_or_insert(now);
        machine.warning_heard_at = machine.warning_heard_at.or(is_warning.then_some(now));
    }

    pub(crate) fn note_join(&mut self, id: &str, name: &NodeName) {
        let machine = self.machine(id);
        machine.joined = true;
        if !machine.seeded {
            self.tell(|| format!("{name} is Ready."));
            self.watch_join(id);
        }
    }

    /// Whether the instance could take pods at some time since then, and we had no word of its own end.
    fn could_take_over(&self, id: &str, machine: &Machine, since: Timestamp) -> bool {
        let serves = self.cluster.kubelet_of(id).is_some_and(|it| it.node.is_serving());
        // A recommendation that nothing follows is given up in the end, and a cancellation forgets any notice.
        let patience =
            self.checker.config.spot_for(&GroupName::new(&machine.group)).recommendation_timeout - minutes(5);
        let doomed = machine.heard_at.is_some_and(|at| at < since && self.now < at + patience);
        machine.in_service && !doomed && (serves || self.cluster.served_until.get(id).is_some_and(|at| *at > since))
    }

    /// Whether each node that is going by our choice has another, launched for it, that can take its pods.
    pub(super) fn is_covered(&self, id: &str, known: &Knowledge) -> bool {
        let (machines, looked) = (&self.checker.machines, self.now - known.life() - AT_ONCE);
        let Some(own) = machines.get(id) else { return false };
        let is_going = |(other, it): &(&String, &Machine)| {
            let drained = it.drained_at.is_some_and(|at| at > self.now - AT_ONCE) && it.seeded && own.seeded;
            *other == id || drained
        };
        let going: Vec<_> = machines.iter().filter(is_going).collect();
        // Capacity Rebalancing launches on notices that we never hear of, and one replacement may stand for the next.
        let dated = |(_, it): &(&String, &Machine)| {
            let rebalances = self.cloud.group(&it.group).is_some_and(|group| group.spec.capacity_rebalance);
            it.cause_at.filter(|_| it.seeded && !rebalances).map(|at| at - READ_LAG)
        };
        let asked_at = going.iter().map(dated).min().flatten();
        // Two slots that are open together may swap their instances, for the sake of their zones.
        let is_swapped = |it: &Machine| {
            let waits = |(peer, its): (&String, &Machine)| {
                its.cause_at.is_some_and(|at| at < it.launched_at)
                    && self.cluster.kubelet_of(peer).is_some_and(|it| it.node.is_serving())
            };
            machines.iter().any(waits)
                && machines.values().any(|later| later.group == it.group && Some(later.launched_at) >= asked_at)
        };
        let covers = machines.iter().filter(|(other, it)| {
            // A node whose own notice has passed makes its replacement a surplus.
            let is_new = if it.seeded {
                !own.seeded && it.cause_at.is_some()
            } else {
                it.for_balance || Some(it.launched_at) >= asked_at || is_swapped(it)
            };
            *other != id && is_new && self.could_take_over(other, it, looked)
        });
        covers.count() >= going.len()
    }

    pub(super) fn check_replaced(&mut self, id: &str, known: &Knowledge) {
        let (now, machine) = (self.now, self.machine(id));
        let (seeded, has_cause, group) = (machine.seeded, machine.cause_at.is_some(), machine.group.clone());
        // A group that swaps instances by itself leaves no telling which is the one too many.
        let swaps = self.checker.machines.values().any(|it| it.group == group && it.for_balance);
        if seeded && !has_cause && !(swaps && self.checker.sizes.groups[&group].ours > 0) {
            return self.violate(Promise::ReplaceFirst, format!("drained {id}, to which nothing had happened"));
        }
        let retired = self.node_of(id).is_some_and(|node| self.is_retired_and_empty(&node));
        // After a scale-in, what we had added goes with no successor, once its pods fit.
        let unwanted = !seeded && self.checker.sizes.were_lowered_by_others();
        // A new node that isn't Ready serves nobody.
        let has_failed = !seeded
            && self.cluster.kubelet_of(id).is_none_or(|it| {
                it.node.ready_since.is_none_or(|at| Some(at) != it.node.created_at && at > now - known.life())
            });
        // What we launched for an instance that was itself the one too many is one too many.
        let (machines, launched_at) = (&self.checker.machines, self.checker.machines[id].launched_at);
        let was_extra =
            |it: &Machine| it.group == group && it.for_balance && it.cause_at.is_some_and(|at| at < launched_at);
        let is_extra = !seeded && machines.values().any(was_extra) && self.checker.sizes.groups[&group].ours > 0;
        if is_extra || has_failed || retired || unwanted || self.is_written_off(id) {
            return;
        }
        if !self.is_covered(id, known) {
            self.violate(
                Promise::ReplaceFirst,
                format!("drained {id} with no Ready, open and sound node in its place"),
            );
        }
        self.machine(id).drained_at = Some(now);
    }
}
