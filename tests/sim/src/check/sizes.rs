//! Once and conserved: each group's size, against what it would be had Bailiff only replaced what was lost.
//!
//! Auto Scaling has no conditional write, and doesn't say whose capacity a change is about. So where a change by
//! someone else could pass for ours, it may stand or be undone. It widens the range by its own size, and by no more.

use super::Promise;
use crate::{DIVERSE, ON_DEMAND, SPOT, rare, world::World};
use bailiff_model::{GroupSpec, Instance, Purchase};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Sizes {
    pub groups: BTreeMap<String, Size>,
    /// A call of ours is taking effect.
    pub(super) calling: bool,
}

#[derive(Default)]
pub struct Size {
    pub start: i32,
    /// The range in which desired capacity has to come to rest.
    least: i32,
    most: i32,
    is_fallback: bool,
    /// What its heaviest instance type weighs.
    weight: i32,
    /// The sum of our changes.
    pub(crate) ours: i32,
    /// What we may have added at any one time: the units lost that we haven't taken off again, and top-ups.
    owed: i32,
    /// The units that a fallback may have been launched for.
    losses: i32,
    /// The units that others have taken off, less the victims that the group has chosen for that.
    scaled_in: i32,
    lowered_by_others: bool,
    raised_by_others: bool,
    /// We have tried to set its desired capacity, which a change by others to the same figure can't be told from.
    pub(crate) set_by_us: bool,
    min_at_start: u32,
    /// The units that came in another zone than pods may need.
    misplaced: i32,
}

impl Sizes {
    pub(crate) fn open(&mut self, spec: &GroupSpec) {
        let (start, is_fallback) = (
            spec.desired.cast_signed(),
            spec.name == DIVERSE || spec.purchase == Purchase::OnDemand && spec.name != SPOT,
        );
        let weight = spec.instance_types.iter().map(|it| it.units().cast_signed()).max().unwrap_or(1);
        let size =
            Size { start, least: start, most: start, is_fallback, weight, min_at_start: spec.min, ..Size::default() };
        self.groups.insert(spec.name.clone(), size);
    }

    /// Whether it may have grown, or is about to be raised again, or someone has raised its MinSize.
    pub(crate) fn may_be_crowded(&self, spec: &GroupSpec) -> bool {
        self.groups
            .get(&spec.name)
            .is_some_and(|it| it.most > it.start || it.lowered_by_others || spec.min > it.min_at_start)
    }

    pub(super) fn is_fallback(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|it| it.is_fallback)
    }

    pub(super) fn was_raised_by_others(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|it| it.raised_by_others)
    }

    pub(crate) fn were_lowered_by_others(&self) -> bool {
        self.groups.values().any(|it| it.lowered_by_others)
    }

    pub(crate) fn of(&mut self, group: &str) -> &mut Size {
        self.groups.entry(group.into()).or_default()
    }

    fn side(&mut self, is_fallback: bool) -> impl Iterator<Item = &mut Size> {
        self.groups.values_mut().filter(move |it| it.is_fallback == is_fallback)
    }

    /// The group may get one successor for an instance, and if it is a spot group, each tier below it one too.
    pub(super) fn lose(&mut self, group: &str, units: i32) {
        let size = self.of(group);
        (size.owed, size.losses) = (size.owed + units, size.losses + units);
        if !size.is_fallback {
            self.side(true).for_each(|it| it.owed += units);
        } else if group == DIVERSE {
            self.of(ON_DEMAND).owed += units;
        }
    }

    pub(super) fn remove_lost(&mut self, group: &str, units: i32) {
        self.of(group).owed -= units;
    }

    pub(super) fn allow_victim(&mut self, group: &str, units: i32) {
        self.of(group).scaled_in += units;
    }

    /// What came is not what was lost: heavier, so that it takes more units, or of too little use, so that it takes another.
    pub(super) fn allow_top_up(&mut self, group: &str, units: i32) {
        let size = self.of(group);
        (size.most, size.owed) = (size.most + units, size.owed + units);
    }

    /// An upgrade moves these units to another group for good.
    pub(super) fn allow_move(&mut self, from: &str, to: &str, units: i32) {
        self.of(from).least -= units;
        self.allow_top_up(to, units);
    }

    /// It came in another zone than pods may need, so another may be launched. One of them has to go again.
    pub(super) fn allow_second_try(&mut self, group: &str, units: i32) {
        let size = self.of(group);
        (size.owed, size.misplaced) = (size.owed + units, size.misplaced + units);
    }

    /// Where a launch shows only as an excess over desired capacity, an instance that dies meanwhile hides it.
    pub(super) fn allow_hidden_excess(&mut self, group: &str, units: i32) {
        self.of(group).least -= units;
    }
}

impl World {
    /// Whether we change it only by calls that move desired capacity by just the instance that they name.
    pub(super) fn is_relative(&self, group: &str) -> bool {
        self.has_exact_units(group)
            && self.checker.sizes.groups.get(group).is_none_or(|it| !it.set_by_us)
            && self
                .views
                .at(group, self.now)
                .is_some_and(|it| it.takes_launch_instances && !it.capacity_rebalance && it.node_group.is_none())
    }

    /// Whether one instance is one unit, and a launch raises desired capacity.
    pub(super) fn has_exact_units(&self, group: &str) -> bool {
        let weighted = |it: &bailiff_model::Group| it.spec.instance_types.iter().any(|kind| kind.weight.is_some());
        self.cloud.group(group).is_some_and(|it| !it.deleting && !weighted(it))
            && self.cloud.switches_of(group).launch_raises_desired
    }

    pub(super) fn note_resize(&mut self, group: &str, by: i32) {
        let relative = self.is_relative(group);
        let sizes = &mut self.checker.sizes;
        if sizes.calling {
            sizes.of(group).ours += by;
            return if by > 0 {
                self.check_growth(group)
            };
        }
        let at_work = sizes.groups.values().any(|it| it.losses > 0 || it.ours != 0);
        let size = sizes.of(group);
        let stands = !at_work || (by > 0 && relative);
        size.least += if stands { by } else { by.min(0) };
        size.most += if stands { by } else { by.max(0) };
        // We may ask again for what was cancelled, or cover on-demand for what a spot group can't launch.
        size.owed += by.abs();
        size.losses += by.max(0);
        size.scaled_in -= by.min(0);
        size.lowered_by_others |= by < 0;
        size.raised_by_others |= by > 0;
        match (size.is_fallback, by < 0) {
            // It may have been a fallback, whose spot then isn't launched.
            (true, true) if at_work => sizes.side(false).for_each(|it| it.least += by * it.weight),
            (false, false) => sizes.side(true).for_each(|it| it.owed += by),
            (true, false) if group == DIVERSE => sizes.of(ON_DEMAND).owed += by,
            _ => {}
        }
    }

    /// Our SetDesiredCapacity has overwritten a change that it hadn't read. That is the other's change undone, not ours.
    pub(super) fn note_overwrite(&mut self, group: &str, unread: i32) {
        self.checker.sizes.of(group).ours += unread;
        self.count(rare::OVERWRITE);
    }

    pub(super) fn check_victim(&mut self, group: &str, instance: &str, units: i32) {
        // A swap whose termination was suspended is finished later as a scale-in.
        let swapped = self.checker.machines.values().any(|it| it.group == group && it.for_balance);
        let exact = self.has_exact_units(group) && !(swapped && self.checker.suspended.contains(group));
        let has_cause = |it: &&Instance| self.checker.machines.get(&it.id).is_some_and(|it| it.cause_at.is_some());
        // Each of these may have a raise of ours standing against it.
        let going = self.cloud.members(group).filter(has_cause).map(|it| it.units().cast_signed()).sum::<i32>();
        let size = self.checker.sizes.of(group);
        size.scaled_in -= units;
        if size.scaled_in < 0 && exact {
            self.violate(
                Promise::NamedVictim,
                format!("{group} chose {instance} as a victim, for no change by others"),
            );
        } else if size.lowered_by_others && !size.is_fallback {
            // They asked for a size, not for a difference: what we had yet to bring back stays away.
            size.least -= (going - size.ours).max(0);
        }
    }

    /// A MinSize that someone has raised keeps what we had added.
    pub(crate) fn note_limits(&mut self) {
        for group in self.cloud.groups() {
            if let Some(size) = self.checker.sizes.groups.get_mut(&group.spec.name) {
                let kept = (group.spec.min.cast_signed() - size.most).max(0);
                (size.most, size.owed) = (size.most + kept, size.owed + kept);
            }
        }
    }

    /// `bailiff cancel` leaves one node's replacement as far as it has got, with any that it was replacing in turn.
    pub fn note_cancellation(&mut self) {
        for (group, size) in &mut self.checker.sizes.groups {
            let is_going =
                |id: &String| self.checker.machines.get(id).is_some_and(|it| !it.seeded && it.cause_at.is_some());
            let going = self.cloud.members(group).filter(|it| it.is_live() && is_going(&it.id)).count() as i32;
            size.most += size.ours.max(size.weight * (1 + going) + size.misplaced);
            size.least -= (-size.ours).max(if size.is_fallback { 0 } else { size.weight });
            // What it leaves unfilled is a shortfall, which may be covered anew.
            size.owed += size.weight * 2;
        }
    }

    fn check_growth(&mut self, group: &str) {
        // A raise of the middle tier that has outlived its spot group is a shortfall like any other.
        let is_orphan = self.checker.sizes.groups.iter().any(|(name, it)| !it.is_fallback && !self.is_ours(name));
        let left = self.checker.sizes.groups.get(DIVERSE).filter(|_| is_orphan && group == ON_DEMAND);
        let left = left.map_or(0, |it| it.ours.max(0));
        let Size { ours, owed, .. } = *self.checker.sizes.of(group);
        let owed = owed + left;
        if ours > owed {
            self.violate(Promise::Once, format!("we have grown {group} by {ours}, where its losses allow {owed}"));
        }
    }

    pub(super) fn drift(&self) -> Vec<String> {
        let groups = &self.checker.sizes.groups;
        // With no spot group to return to, its fallbacks stay, with any that was replacing one.
        let orphans: i32 =
            groups.iter().filter(|(name, it)| !it.is_fallback && !self.is_ours(name)).map(|(_, it)| it.losses).sum();
        let drifted = groups.iter().filter(|(name, _)| self.is_ours(name)).filter_map(|(name, size)| {
            let (now, least, most) = (
                self.desired(name),
                size.least,
                size.most + if size.is_fallback && orphans > 0 { orphans + size.misplaced + size.losses } else { 0 },
            );
            let due = if least == most { least.to_string() } else { format!("{least} to {most}") };
            (!(least..=most).contains(&now)).then(|| format!("{name} came to rest at {now}, not at {due}"))
        });
        drifted.collect()
    }
}
