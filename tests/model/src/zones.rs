//! AZRebalance: a group whose zones differ by two launches in the emptiest, then terminates in the fullest.

use crate::{Cloud, Instance, InstanceType, LaunchCause, Lifecycle, TerminationCause};

impl Cloud {
    /// The units by which a rebalancing takes the group over its desired capacity.
    pub fn zone_overlap(&self, name: &str) -> u32 {
        self.newcomer(name).map_or(0, Instance::units)
    }

    fn newcomer(&self, name: &str) -> Option<&Instance> {
        self.instance(self.groups[name].rebalancing.as_ref()?).filter(|it| it.is_live())
    }

    pub(crate) fn rebalance_zones(&mut self, name: &str) {
        match self.newcomer(name).map(|it| (it.lifecycle, it.units())) {
            Some((Some(Lifecycle::InService), units)) => self.finish_rebalancing(name, units),
            Some(_) => {}
            None => self.begin_rebalancing(name),
        }
    }

    fn begin_rebalancing(&mut self, name: &str) {
        let spec = &self.groups[name].spec;
        let active = !["AZRebalance", "Launch", "Terminate"].iter().any(|process| spec.is_suspended(process));
        let at_rest = self.live_capacity(name) == spec.desired && self.kept_capacity(name) == spec.desired;
        let sizes: Vec<_> = spec.zones.iter().map(|zone| (self.zone_size(name, zone), zone.clone())).collect();
        // A zone whose instances all outweigh the newcomer has none to give up for it.
        let lightest = spec.instance_types.iter().map(InstanceType::units).min().unwrap_or(1);
        let can_give =
            |zone: &str| self.members(name).any(|it| it.is_live() && it.zone == zone && it.units() <= lightest);
        let fullest = sizes.iter().filter(|(_, zone)| can_give(zone)).map(|(size, _)| *size).max().unwrap_or(0);
        let emptiest = sizes.into_iter().min().filter(|(size, _)| active && at_rest && size + 1 < fullest);
        let (now, patience) = (self.now, self.timings.zone_rebalance);
        let group = self.group_mut(name);
        group.rebalancing = None;
        let Some((_, zone)) = emptiest else {
            group.unbalanced_since = None;
            return;
        };
        let due = *group.unbalanced_since.get_or_insert(now) + patience;
        if now < due {
            return group.review_by(due);
        }
        group.unbalanced_since = Some(now);
        group.review_by(now + patience);
        self.group_mut(name).rebalancing = self.launch_in(name, 1, zone, &LaunchCause::ZoneRebalance);
    }

    fn finish_rebalancing(&mut self, name: &str, units: u32) {
        self.group_mut(name).rebalancing = None;
        let spec = &self.groups[name].spec;
        let unwanted = self.kept_capacity(name).saturating_sub(spec.desired).min(units);
        if !spec.is_suspended("Terminate")
            && let Some((id, _)) = self.choose_victim(name, unwanted)
        {
            let why = "an instance was taken out of service to aid in balancing the group's zones.";
            self.begin_termination(&id, TerminationCause::ZoneRebalance, why);
        }
    }
}
