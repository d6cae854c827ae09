//! Brings a ledger up to date with one read of its group.
//!
//! It rests on one sum. What the records count as open, less what the group is short of, is the *deficit*: capacity that
//! has either been filled by instances that no record holds yet, or been cancelled.

use super::{
    claim::Claim,
    ledger::{Arrival, Fill, Gap, Ledger, SlotState},
};
use crate::{
    fleet::{Group, Instance, Lifecycle, Listed, Snapshot},
    ids::{InstanceId, RecordId, Zone},
    limits::{CLOCK_SKEW, LONGEST_OVERLAP, READ_LAG},
};
use jiff::Timestamp;
use std::{cmp::Reverse, collections::BTreeMap};

/// One record's part in the group, as the read shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub id: RecordId,
    pub opened_at: Timestamp,
    /// Its book's.
    pub changed_at: Timestamp,
    pub members: Vec<InstanceId>,
    /// The zone that its pods' volumes need.
    pub zone: Option<Zone>,
    /// The units that it owns beyond those that its members fill. Negative while two of them overlap.
    pub open: i32,
    /// How many of those it has raised the group for.
    pub borrowed: i32,
    /// What its call under way may add to those, or a launch that the group doesn't list yet.
    pub requested: Option<i32>,
    /// What its members weigh whose launch may not have raised desired capacity.
    pub unpaid: i32,
    /// The units that Capacity Rebalancing is to launch for it, beyond desired capacity.
    pub awaited: i32,
    /// Its lost instance was an arrival of this weight. What it ends with fills the slot that this one would have.
    pub succeeds: i32,
    pub has_lent: bool,
    /// Others need an arrival more: it has enough already, or its slot may have been filled before it was opened.
    pub yields: bool,
}

/// The holders have to be read after the group, and the claims after them.
pub struct Reading<'a> {
    pub snapshot: &'a Snapshot,
    pub holders: &'a [Holder],
    pub claims: &'a BTreeMap<InstanceId, Claim>,
    /// The instances that the ledger hasn't seen. One that EC2 doesn't know yet is brand new.
    pub described: &'a [Instance],
}

/// Whether any instance could count as an arrival. If not, a reading needs no claims and no descriptions.
pub fn expects_arrivals(group: &Group, holders: &[Holder]) -> bool {
    group.shortfall() < 0 || holders.iter().any(|it| it.open != 0 || it.succeeds > 0 || it.requested.is_some())
}

/// Pure and idempotent. A read older than the ledger changes nothing.
pub fn reconcile(ledger: &Ledger, reading: &Reading<'_>) -> Ledger {
    let Snapshot { read_at, group, .. } = reading.snapshot;
    if *read_at < ledger.read_at {
        return ledger.clone();
    }
    let mut holders = reading.holders.to_vec();
    holders.sort_by_key(|holder| (holder.yields, holder.succeeds == 0, holder.opened_at, holder.id.clone()));
    let lenders = holders.iter().filter(|it| it.has_lent || it.requested.is_some()).take(2);
    let lenders = lenders.map(|it| it.id.clone()).collect();
    let new = Ledger { read_at: *read_at, lenders, overfilled_at: ledger.overfilled_at, ..Ledger::default() };
    let mut pass = Pass { old: ledger, new, group, holders };
    pass.keep_cancellations();
    let mut free = pass.sort_instances(reading);
    pass.assign(&mut free);
    pass.judge_slots(free.iter().map(|listed| listed.weight).sum());
    pass.let_go(free);
    pass.new
}

struct Pass<'a> {
    old: &'a Ledger,
    new: Ledger,
    group: &'a Group,
    /// In the order in which they are served, and as they will be once they have taken up the new ledger.
    holders: Vec<Holder>,
}

impl Holder {
    /// Whether the read includes every change of its own.
    fn is_settled(&self, read_at: Timestamp) -> bool {
        self.requested.is_none() && read_at >= self.changed_at + READ_LAG
    }

    fn wants(&self) -> bool {
        self.open > 0 || self.awaited > 0
    }

    fn take(&mut self, fill: &Fill) {
        self.open -= fill.weight - fill.of_others - fill.excess;
        self.unpaid += fill.excess;
        self.awaited -= fill.weight;
    }
}

impl<'a> Pass<'a> {
    /// The deficit, counting only the slots that the read is sure to include.
    fn least_deficit(&self) -> i32 {
        let sure = |it: &Holder| (if it.is_settled(self.new.read_at) { it.open } else { it.open.min(0) }) - it.unpaid;
        // Weights needn't add up to desired capacity, so there an excess is no sign of an overlap.
        let overshoots = self.group.is_weighted() && !self.group.capacity_rebalance;
        self.holders.iter().map(sure).sum::<i32>() - self.group.shortfall().max(if overshoots { 0 } else { i32::MIN })
    }

    /// The deficit, counting every slot that the read may include.
    fn most_deficit(&self) -> i32 {
        self.holders.iter().map(|it| it.open + it.requested.unwrap_or(0)).sum::<i32>() - self.group.shortfall()
    }

    fn keep_cancellations(&mut self) {
        for holder in &mut self.holders {
            if let Some(state @ SlotState::Cancelled(gap)) = self.old.state_of(&holder.id)
                && gap.book == holder.changed_at
            {
                holder.open -= gap.units;
                self.new.slots.insert(holder.id.clone(), state);
            }
        }
    }

    /// Enters each live instance, and returns the arrivals that are free to fill a slot, newest first.
    fn sort_instances(&mut self, reading: &Reading<'_>) -> Vec<&'a Listed> {
        let held = reading.holders.iter().flat_map(|holder| holder.members.iter().map(move |id| (id, holder)));
        let (held, mut free): (BTreeMap<_, _>, _) = (held.collect(), Vec::new());
        // A successor is older only where Capacity Rebalancing has had to wait to end the instance at risk.
        let waits = self.group.terminate_suspended
            || self.group.live().any(|it| it.protected || it.lifecycle == Lifecycle::Pending);
        let opened_at = self.holders.iter().map(|it| it.opened_at).fold(self.new.read_at, Timestamp::min);
        let earliest =
            if self.group.capacity_rebalance && waits { Timestamp::MIN } else { opened_at - LONGEST_OVERLAP };
        for listed in self.group.live() {
            let (id, seen) = (&listed.id, self.old.arrival(&listed.id));
            let claim = reading.claims.get(id);
            let is_arrival = match (held.get(id), claim) {
                _ if self.old.knows(id) => false,
                // It may yet be let go, and then fill another's slot.
                (Some(holder), _) => holder.succeeds > 0 || holder.open < 0,
                // So may one whose notice came to nothing.
                (None, Some(Claim::Finished { handled, accounted, .. })) => {
                    seen.is_some() && handled.is_none_or(|kind| !kind.is_forced() && !accounted)
                }
                (None, Some(Claim::Held { .. }) | None) => true,
            };
            let mut arrival = seen.cloned().unwrap_or_else(|| first_seen(id, reading));
            if !is_arrival || (seen.is_none() && arrival.launched_at < earliest) {
                self.new.known.insert(id.clone());
                continue;
            }
            let claimant = if let Some(Claim::Held { record }) = claim { Some(record) } else { None };
            let promised = arrival.fills.take().filter(|fill| claim.is_none() || claimant == Some(&fill.holder));
            if !held.contains_key(id) {
                let taker = |fill: &Fill| self.holders.iter().position(|it| it.id == fill.holder && it.wants());
                if let Some((at, fill)) = promised.and_then(|fill| Some((taker(&fill)?, fill))) {
                    self.holders[at].take(&fill);
                    arrival.fills = Some(fill);
                } else if claimant.is_none() {
                    free.push(listed);
                }
            }
            self.new.arrivals.insert(id.clone(), arrival);
        }
        free.sort_by_key(|listed| (Reverse(self.new.arrivals[&listed.id].launched_at), &listed.id));
        free
    }

    /// By zone, then by weight, then to the oldest slot. A slot that needs another zone is served last: its capacity
    /// has gone into that instance all the same, and its holder has to give it back. One that yields waits for
    /// all others, even those whose call has yet to settle.
    fn assign(&mut self, free: &mut Vec<&Listed>) {
        let rank = |holder: &Holder, listed: &Listed| {
            let zone = holder.zone.as_ref().map_or(1, |zone| if *zone == listed.zone { 0 } else { 2 });
            match holder {
                Holder { succeeds: 1.., .. } => 0,
                Holder { yields: true, .. } => 6,
                _ => zone * 2 + u8::from(listed.weight != holder.open),
            }
        };
        let in_doubt = self
            .holders
            .iter()
            .any(|it| !it.yields && (it.requested.is_some() || (it.open > 0 && !it.is_settled(self.new.read_at))));
        // What succeeds a lost arrival is served first, so the others wait to see what its call leaves open.
        if self.holders.iter().any(|it| it.succeeds > 0 && it.requested.is_some() && it.open <= 0) {
            return;
        }
        let (mut unassigned, offered): (i32, _) = (free.iter().map(|listed| listed.weight).sum(), free.clone());
        for round in 0..=6 {
            free.retain(|listed| {
                let (launched_at, deficit) = (self.new.arrivals[&listed.id].launched_at, self.least_deficit());
                let only_borrowed = self.holders.iter().all(|it| it.open <= it.borrowed);
                // One that is older than the slot fills it only if the group can't be short of that slot.
                let suits = |it: &&mut Holder| {
                    let is_new = it.open > 0 && launched_at + CLOCK_SKEW >= it.changed_at;
                    rank(it, listed) <= round && it.wants() && !(it.yields && in_doubt) && (is_new || deficit > 0)
                };
                let Some(holder) = self.holders.iter_mut().find(suits) else { return true };
                // An instance heavier than the slot will take its whole weight off desired capacity when it goes.
                let beyond = if self.group.capacity_rebalance { 0 } else { (listed.weight - holder.open).max(0) };
                let excess = beyond.min(-self.group.shortfall()).max(0);
                let (zone, weight) = (listed.zone.clone(), listed.weight);
                let of_others = beyond - excess;
                // Beyond the deficit, it has filled a raise that no record made.
                let of_peers = if only_borrowed { (deficit - unassigned + of_others).clamp(0, of_others) } else { 0 };
                let fill = Fill { holder: holder.id.clone(), zone, weight, of_others, of_peers, excess };
                unassigned -= weight;
                if of_others > of_peers {
                    self.new.overfilled_at = Some(self.new.read_at);
                }
                holder.take(&fill);
                self.new.arrivals.entry(listed.id.clone()).and_modify(|arrival| arrival.fills = Some(fill));
                false
            });
        }
        self.uncross(&offered);
    }

    /// Where arrivals are alike to their holders, the one that has waited longest gets the one that came first.
    /// Otherwise a later record could drain its node into an earlier one's replacement.
    fn uncross(&mut self, newest_first: &[&Listed]) {
        let mut alike: BTreeMap<i32, (Vec<&InstanceId>, Vec<usize>)> = BTreeMap::new();
        for listed in newest_first.iter().rev() {
            let fill = self.new.arrivals[&listed.id].fills.as_ref().filter(|it| it.of_others == 0 && it.excess == 0);
            let is_plain = |it: &Holder| it.zone.is_none() && !it.yields && it.succeeds == 0;
            if let Some(at) =
                fill.and_then(|fill| self.holders.iter().position(|it| it.id == fill.holder && is_plain(it)))
            {
                let (arrivals, holders) = alike.entry(listed.weight).or_default();
                arrivals.push(&listed.id);
                holders.push(at);
            }
        }
        for (arrivals, mut holders) in alike.into_values() {
            holders.sort_unstable();
            for (id, at) in arrivals.into_iter().zip(holders) {
                let fill = self.new.arrivals.get_mut(id).and_then(|arrival| arrival.fills.as_mut());
                fill.into_iter().for_each(|fill| fill.holder = self.holders[at].id.clone());
            }
        }
    }

    /// What is left of the deficit falls on the slots that no read has confirmed, and then on the newest. It is cancelled
    /// once two reads agree that are too far apart for both to be stale.
    fn judge_slots(&mut self, unassigned: i32) {
        let (read_at, mut unexplained) = (self.new.read_at, self.most_deficit());
        let mut deficit = self.least_deficit() - unassigned;
        let mut on_the_way: i32 = self.holders.iter().map(|holder| holder.succeeds).sum();
        let were_open = |holder: &Holder| match self.old.state_of(&holder.id) {
            Some(SlotState::Open) => true,
            Some(SlotState::Doubted { gap, .. } | SlotState::Cancelled(gap)) => gap.were_open,
            Some(SlotState::Requested) | None => false,
        };
        let mut judged: Vec<_> = self.holders.iter_mut().rev().filter(|it| it.wants()).collect();
        judged.sort_by_key(|holder| (holder.succeeds > 0, were_open(holder)));
        for holder in judged {
            let settled = holder.is_settled(read_at);
            let missing = if settled { deficit.min(holder.open).max(0) } else { 0 };
            let excused = if holder.succeeds == 0 { on_the_way.min(missing) } else { 0 };
            (deficit, unexplained, on_the_way) = (deficit - missing, unexplained - missing, on_the_way - excused);
            if self.new.slots.contains_key(&holder.id) {
                continue;
            }
            let gap = Gap { units: missing - excused, were_open: were_open(holder), book: holder.changed_at };
            let shows = holder.open > 0 && missing == 0 && unexplained <= 0;
            let state = match self.old.state_of(&holder.id) {
                _ if gap.units == 0 && (shows || gap.were_open) => SlotState::Open,
                _ if gap.units == 0 => SlotState::Requested,
                Some(SlotState::Doubted { gap: first, since })
                    if first.book == gap.book && first.units >= gap.units =>
                {
                    if read_at >= since + READ_LAG * 2 {
                        SlotState::Cancelled(gap)
                    } else {
                        SlotState::Doubted { gap, since }
                    }
                }
                _ => SlotState::Doubted { gap, since: read_at },
            };
            if matches!(state, SlotState::Cancelled(_)) {
                holder.open -= gap.units;
            }
            self.new.slots.insert(holder.id.clone(), state);
        }
    }

    /// Keeps the newest arrivals for a call in doubt, or for the instance that they overlap. The rest are someone else's.
    fn let_go(&mut self, free: Vec<&Listed>) {
        let mut needed = self.most_deficit();
        for listed in free {
            if needed <= 0 {
                self.new.arrivals.remove(&listed.id);
                self.new.known.insert(listed.id.clone());
            }
            needed -= listed.weight;
        }
    }
}

fn first_seen(id: &InstanceId, reading: &Reading<'_>) -> Arrival {
    let described = reading.described.iter().find(|instance| instance.id == *id);
    Arrival {
        launched_at: described.map_or(reading.snapshot.read_at, |it| it.launched_at),
        spot: described.is_some_and(|it| it.spot),
        node_names: described.filter(|it| it.private_dns.is_some()).map(Instance::node_names).unwrap_or_default(),
        fills: None,
    }
}
