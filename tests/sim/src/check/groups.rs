//! The promises at each call that changes a group, and at each thing that a group does.

use super::{Knowledge, Promise, cover::Machine};
use crate::{cluster::Workload, seconds, world::World};
use bailiff_core::{
    cluster::Pod,
    ids::CellId,
    limits::{DEADLINE_MARGIN, READ_LAG, STEP_TIMEOUT},
    store::{Key, OPEN, Write},
};
use bailiff_model::{Cloud, DesiredCause, Event, Happening, LaunchCause, TerminationCause};

impl World {
    fn checked<T>(&mut self, group: &str, known: &Knowledge, call: impl FnOnce(&mut Cloud) -> T) -> T {
        // A deleted group refuses by itself, and one that lost its tag a moment ago is refused by IAM.
        let was_ours = self.views.at(group, self.now - STEP_TIMEOUT - READ_LAG).is_some_and(|it| it.cluster.is_some());
        if self.cloud.group(group).is_some() && !self.is_ours(group) && !was_ours {
            self.violate(Promise::OursOnly, format!("changed {group}, which is not tagged for this cluster"));
        }
        if !known.stored_work {
            self.violate(Promise::NeverForgotten, format!("changed {group} with nothing stored first"));
        }
        self.checker.sizes.calling = true;
        let result = self.change_cloud(call);
        self.checker.sizes.calling = false;
        result
    }

    pub(crate) fn checked_launch<T>(
        &mut self,
        group: &str,
        known: &Knowledge,
        call: impl FnOnce(&mut Cloud) -> T,
    ) -> T {
        self.check_launch_allowed();
        self.checked(group, known, call)
    }

    fn check_launch_allowed(&mut self) {
        if self.pause_in_force().is_some_and(|pause| pause.all) {
            self.violate(Promise::Brakes, "launched during pause --all".into());
        }
    }

    pub(crate) fn checked_resize<T>(
        &mut self,
        group: &str,
        desired: i32,
        known: &Knowledge,
        call: impl FnOnce(&mut Cloud) -> T,
    ) -> T {
        let (live, read) = known.sizes.get(group).copied().unwrap_or((i32::MAX, self.desired(group)));
        if desired < live {
            self.violate(Promise::NamedVictim, format!("set {group} to {desired}, below any live capacity just read"));
        }
        if desired != live {
            self.check_launch_allowed();
        }
        if read != self.desired(group) {
            self.note_overwrite(group, self.desired(group) - read);
        }
        self.checked(group, known, call)
    }

    pub(crate) fn checked_termination<T>(
        &mut self,
        id: &str,
        known: &Knowledge,
        call: impl FnOnce(&mut Cloud) -> T,
    ) -> T {
        let Some(instance) = self.cloud.instance(id) else { return self.change_cloud(call) };
        let group = instance.group.clone();
        self.check_drained(id);
        if !self.is_forced(id) {
            self.check_no_juror(id);
            self.check_voluntary(id, self.node_of(id).as_ref(), known);
            self.check_last_step(id);
        }
        self.checked(&group, known, call)
    }

    /// No pod is left to move, unless the instance is dead or at its deadline.
    pub(super) fn check_drained(&mut self, id: &str) {
        let Some(instance) = self.cloud.instance(id).filter(|instance| !instance.is_off()) else { return };
        let now = self.now + self.faults.clock_skew;
        if instance.warning.is_some_and(|warning| now >= warning.deadline - DEADLINE_MARGIN) {
            return;
        }
        // Only the ledger knows of a member that no listing shows, and an override sets the ledger aside.
        let counts = |pod: &Pod| self.cluster.is_listed(pod) || (self.is_on_record(pod) && !self.is_overridden(id));
        // No drain can get rid of a pod whose successors come straight back.
        let movable = |pod: &Pod| pod.must_move() && !self.cluster.pods[&pod.id.uid].defied_cordon;
        let running =
            |pod: &&Pod| movable(pod) && pod.deleted_by.is_none_or(|at| at > now - seconds(60)) && counts(pod);
        let node = self.node_of(id);
        // Whoever uncordons a node in its last moments, or one that is warned, lets pods in behind the drain.
        let opened = node.as_ref().and_then(|node| self.checker.uncordoned_by_others.get(node));
        let excused = opened.is_some_and(|at| self.is_forced(id) || *at > self.now - STEP_TIMEOUT);
        let late = |pod: &&Pod| excused && pod.started_at.as_ref() >= opened;
        let left = node.iter().flat_map(|node| self.cluster.pods_on(node)).filter(running).find(|it| !late(it));
        if let Some(pod) = left {
            self.violate(Promise::NamedVictim, format!("terminated {id} before its deadline, under pod {}", pod.id));
        }
    }

    pub(crate) fn check_happening(&mut self, Happening { group, event, .. }: &Happening) {
        match event {
            Event::Launched { instance, cause } => self.note_launch(instance, cause),
            Event::InService { instance } => self.machine(instance).in_service = true,
            Event::Warned { instance, .. } | Event::Recommended { instance } => self.note_cause(instance),
            Event::HookStarted { instance, .. } => self.note_hook(instance),
            Event::Off { instance, .. } => {
                self.check_drained_in_time(instance);
                if self.cloud.instance(instance).is_some_and(|it| it.is_live()) {
                    self.note_cause(instance);
                }
            }
            Event::DesiredChanged { from, to, cause } => {
                if let DesiredCause::Terminate { instance } = cause
                    && self.checker.sizes.calling
                    && self.machine(instance).cause_at.is_some()
                {
                    self.checker.sizes.remove_lost(group, (from - to).cast_signed());
                    if self.is_rebalanced_unseen(group, instance) {
                        self.checker.sizes.allow_victim(group, (from - to).cast_signed());
                    }
                }
                self.note_resize(group, to.cast_signed() - from.cast_signed());
            }
            Event::Terminating { instance, cause } => self.note_termination(group, instance, *cause),
            Event::Running { .. } | Event::LeftGroup { .. } | Event::HookEnded { .. } | Event::LaunchFailed { .. } => {}
        }
    }

    /// Capacity Rebalancing has launched the instance's successor so lately that no read need show it.
    fn is_rebalanced_unseen(&self, group: &str, id: &str) -> bool {
        let is_new = |it: &Machine| it.group == group && it.for_balance && it.launched_at + READ_LAG > self.now;
        self.cloud.group(group).is_some_and(|it| it.spec.capacity_rebalance)
            && self.cloud.instance(id).is_some_and(|it| it.recommended_at.is_some() && it.warning.is_none())
            && self.checker.machines.values().any(is_new)
    }

    fn note_termination(&mut self, group: &str, id: &str, cause: TerminationCause) {
        let units = self.machine(id).units;
        match cause {
            TerminationCause::Requested { decrement: true } | TerminationCause::GroupDeleted => {}
            TerminationCause::ScaleIn => {
                self.check_victim(group, id, units);
                if !self.cloud.switches_of(group).launch_raises_desired {
                    self.checker.sizes.allow_hidden_excess(group, units);
                }
                // It may have been a replacement.
                self.note_cause(id);
            }
            TerminationCause::HealthCheck if !self.has_exact_units(group) => {
                self.checker.sizes.allow_hidden_excess(group, units);
            }
            _ => self.note_cause(id),
        }
    }

    fn note_launch(&mut self, id: &str, cause: &LaunchCause) {
        let (seeded, for_balance) = (
            *cause == LaunchCause::Seeded,
            matches!(cause, LaunchCause::ZoneRebalance | LaunchCause::CapacityRebalance),
        );
        let Some(launched) = self.cloud.instance(id) else { return };
        let (group, units) = (launched.group.clone(), launched.units().cast_signed());
        let cores = self.cluster.cores_of(&launched.instance_type);
        let of_the_group = || self.checker.machines.values().filter(|other| other.group == group);
        // Where we never saw what was lost, the fallback is the measure.
        let unseen = self.checker.sizes.was_raised_by_others(&group)
            || of_the_group().any(|other| other.cause_at.is_some() && other.heard_at.is_none());
        let is_measure = |it: &Machine| if it.group == group { it.cause_at.is_some() } else { unseen && !it.seeded };
        let smaller = self.checker.machines.values().any(|other| is_measure(other) && other.cores > cores);
        // A volume's zone is known before a launch, unless its pod may yet move to the fallback that the launch is to
        // replace. What a rule about zones allows can change after it.
        let on_fallback = |it: &Machine| !it.seeded && it.group != group && self.checker.sizes.is_fallback(&it.group);
        let unforeseen = *cause == LaunchCause::Fill || for_balance || self.checker.machines.values().any(on_fallback);
        let may_need_another_zone = |it: &Workload| {
            let mut zones = it.volume.iter().flat_map(|volume| volume.affinity.iter().flatten());
            (unforeseen && zones.any(|it| !it.values.contains(&launched.zone)))
                || [it.apart_by, it.spread_by].contains(&Some(crate::cluster::ZONE_LABEL))
        };
        // A record goes by the pods that it found, even once they have been deleted.
        let misplaced = self.cluster.workloads.values().chain(&self.checker.deployed).any(may_need_another_zone);
        let top_up = units - 1 + if smaller { units } else { 0 };
        let machine = Machine {
            group: group.clone(),
            units,
            cores,
            seeded,
            for_balance,
            launched_at: self.now,
            ..Machine::default()
        };
        self.checker.machines.insert(id.into(), machine);
        if !seeded {
            self.checker.sizes.allow_top_up(&group, top_up);
            self.checker.sizes.allow_second_try(&group, if misplaced { units } else { 0 });
        }
    }

    /// Goes by the write's key alone.
    pub(crate) fn check_write(&mut self, write: &Write, known: &mut Knowledge) {
        let key = write.key();
        if let Some(id) = Some(CellId::new(&key.sk)).filter(|id| key.pk == Key::CELLS && id.scope().is_some()) {
            self.check_advertised_write(&id, matches!(write, Write::Delete(..)));
        }
        let Write::Put(item, _) = write else { return };
        self.checker.has_copied_the_mode |= *key == Key::config();
        if key.pk == OPEN {
            known.stored_work = true;
            known.notice_of.iter().for_each(|(id, is_warning)| self.note_heard(id, *is_warning));
            if item.expires_at.is_some() {
                self.violate(Promise::NeverForgotten, format!("the open work {} is stored to expire", key.sk));
            }
        }
    }
}
