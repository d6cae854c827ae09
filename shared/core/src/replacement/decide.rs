//! Brings a record up to date with the facts. Every capacity step begins with this.

use super::{
    duties,
    facts::{Facts, GroupEvents, GroupFacts},
    marking::{self, Patch},
    member::Role,
    members,
    record::{Failure, Loss, Record, Search},
    roles, search, slots,
};
use crate::{
    capacity::{
        ledger::Gap,
        memory::GroupEvent,
        pool::{HOME, Tier},
    },
    fleet::Group,
    ids::RecordId,
    reason::Reason,
};

/// What is to be done once the record is stored.
#[derive(Default)]
pub struct Effects {
    /// For the other records of each group.
    pub events: GroupEvents,
    pub patches: Vec<Patch>,
}

pub fn decide(record: &mut Record, facts: &Facts) -> Effects {
    let mut events = GroupEvents::new();
    // Not in the look that released them: the commit between tells their claims that they were not lost.
    roles::forget(record, facts.now, |member| member.role == Role::Released);
    for (member, fill) in slots::arrivals(record, facts).collect::<Vec<_>>() {
        events.push((member.tier, GroupEvent::Launched(member.zone.clone())));
        slots::adopt(record, member, &fill, facts.now);
    }
    members::presence(record, facts, &mut events);
    members::health(record, facts, &mut events);
    for (tier, GroupFacts { ledger, .. }) in facts.tiers.iter().enumerate() {
        if let Some(gap) = record.book(tier).and_then(|book| slots::cancelled(record, book, ledger)) {
            cancel(record, facts, tier, gap, &mut events);
        }
    }
    review_need(record, facts);
    roles::settle(record, facts);
    duties::review(record, facts);
    search::review(record, facts, &mut events);
    let patches = marking::patches(record, facts);
    roles::forget_departed(record, facts.now);
    Effects { events, patches }
}

fn review_need(record: &mut Record, facts: &Facts) {
    let has_tenants = record.leaving().any(|it| it.is_parked() && !it.goes_first());
    if has_tenants && record.home.need == 0 {
        // It was to go with no successor, as after a scale-in, and has been handed to us because its pods need one.
        record.home.need = record.home.inherited().max(1);
        record.search = Search { unscaled_until: Some(facts.now), ..Search::default() };
    } else if !has_tenants && record.loss == Loss::Arrival && record.search.top_ups == 0 && has_left(record) {
        // An arrival whose capacity was another's needs a successor only for as long as it has pods to move.
        record.home.need = record.home.need.min(record.home.inherited());
    }
}

fn has_left(record: &Record) -> bool {
    !record.members.iter().any(|it| it.is_live() && RecordId::from(&it.instance) == record.id)
}

/// Takes slots that the ledger has found cancelled off the record.
fn cancel(record: &mut Record, facts: &Facts, tier: Tier, gap: Gap, events: &mut GroupEvents) {
    let units = gap.units.min(record.open_units(tier));
    let is_fallbacks = record.fallback.as_ref().is_some_and(|it| record.tier_of(&it.group) == Some(tier));
    let fallback_removed = is_fallbacks && record.on(tier).all(|member| !member.is_live());
    // The lost instance's capacity was filled or taken off before any read could show it open, or was another's all along.
    let unconfirmed = !gap.were_open && (record.is_untouched(tier) || record.loss == Loss::Arrival);
    // A heavy instance has filled it. So it is too in a group at its MaxSize, which nobody can have lowered.
    let is_filled =
        |it: &Group| it.desired >= it.max || facts.tiers[HOME].ledger.overfilled_at > Some(record.home.changed_at);
    let is_full = record.home.net() <= 0 && facts.group(HOME).is_some_and(|it| it.is_weighted() && is_filled(it));
    let never_there = tier == HOME && (unconfirmed || is_full) && units <= record.home.inherited();
    let is_needless = record.loss != Loss::Arrival || has_left(record);
    let Some(book) = record.book_mut(tier).filter(|_| units > 0) else { return };
    book.resized(0, facts.now);
    if never_there {
        book.inherit(-units);
        book.need = (book.need - if is_needless { units } else { 0 }).max(0);
        return;
    }
    book.write_off(units);
    let reason = Reason::SlotCancelled { group: book.group.clone() };
    if fallback_removed && record.carrier().is_none() && record.leaving().next().is_none() {
        record.home.need = record.kept_units(HOME);
        record.caveat = Some(Reason::FallbackRemoved);
    } else if search::wanted(record, facts).is_some_and(|want| want.tier == tier) {
        search::fail(record, facts, tier, Failure::Other(reason), events);
    }
}
