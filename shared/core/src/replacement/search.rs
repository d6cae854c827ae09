//! Where to find capacity next. A round falls down the pool tier by tier, and each tier zone by zone. Once a lower tier
//! carries the load, each round probes those above it, the best first. Between rounds there is a growing pause.

use super::{
    facts::{Facts, GroupEvents},
    member::{Member, Role},
    record::{Attempt, Failure, Record},
    returns, slots,
};
use crate::{
    capacity::{
        book::Book,
        memory::GroupEvent,
        pool::{self, HOME, Tier},
    },
    drain::cursor::Pin,
    fleet::Group,
    gate::Urgency,
    ids::Zone,
    reason::Reason,
    request::NoticeKind,
};
use jiff::{SignedDuration, Timestamp};

/// Rounds in which the zone of the pods' volumes is sought, once capacity has come elsewhere.
const ROUNDS_FOR_A_ZONE: u32 = 4;

/// After a probe has missed that zone. Each such probe launches instances only to remove them.
const PAUSE_AFTER_A_MISS: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Want {
    pub tier: Tier,
    /// A lower tier carries the load, and this launch would prove that a better one is back.
    pub probe: bool,
}

impl Want {
    pub fn urgency(self, record: &Record) -> Urgency {
        if self.probe { Urgency::Voluntary } else { record.urgency() }
    }
}

/// The tier that should yield an instance now, if any.
pub fn wanted(record: &Record, facts: &Facts) -> Option<Want> {
    // Whether the fallback was removed on purpose has to be known before anything replaces it.
    let fallback = record.fallback.as_ref().and_then(|fallback| record.tier_of(&fallback.group));
    wanted_at(record, facts.now).filter(|_| !fallback.is_some_and(|tier| facts.doubts(record, tier)))
}

/// The same, going by the record alone.
pub fn wanted_at(record: &Record, now: Timestamp) -> Option<Want> {
    let search = &record.search;
    if record.cancelled_at.is_some() || record.removes_first() || search.retry_at.is_some_and(|at| now < at) {
        return None;
    }
    let Some(carrier) = record.carrier() else {
        let tier = record.moves_to.as_ref().map(|_| HOME + 1);
        let tier = tier.or_else(|| record.tiers().find(|tier| !search.failed.contains_key(tier)));
        return Some(Want { tier: tier.unwrap_or(record.tiers().end), probe: false });
    };
    let due = record.standing_fallback().is_some_and(|it| now >= it.hold_until) && record.leaving().next().is_none();
    due.then_some(Want { tier: search.probing.min(carrier.checked_sub(1)?), probe: true })
}

/// With nothing known about the volumes, the last tier in any zone is better than none.
fn zones<'a>(record: &'a Record, facts: &'a Facts, tier: Tier) -> impl Iterator<Item = &'a Zone> {
    let pinned = record.pin == Pin::Zonal || (record.pin == Pin::Unknown && !facts.is_last(tier));
    let first = record.zone.as_ref();
    facts.group(tier).into_iter().flat_map(move |group| {
        let others = group.zones.iter().filter(|zone| first.is_none_or(|first| !pinned && *zone != first));
        let mut others: Vec<_> = others.collect();
        others.sort_by_cached_key(|zone| group.size_of(zone));
        first.filter(|zone| group.zones.contains(zone)).into_iter().chain(others)
    })
}

/// The zones left to try, in order. A probe exists to test a shortage, and the last tier is tried whatever is remembered.
pub fn next_zones(record: &Record, facts: &Facts, want: Want) -> Vec<Zone> {
    let tried = record.search.attempt.as_ref().map_or(&[][..], |attempt| &attempt.tried);
    let memory = facts.memory(want.tier).filter(|_| !want.probe && !facts.is_last(want.tier));
    let short = |zone| memory.is_some_and(|memory| memory.is_short(zone, &facts.settings, facts.now));
    zones(record, facts, want.tier).filter(|zone| !tried.contains(zone) && !short(zone)).cloned().collect()
}

/// Whether the launch goes to the group's emptiest zone. A warned instance leaves too soon for its own zone to count as fuller.
pub fn keeps_balance(record: &Record, facts: &Facts, want: Want) -> bool {
    let lasting = want.tier != HOME || want.urgency(record) == Urgency::Voluntary;
    lasting && record.pin == Pin::Free && facts.group(want.tier).is_some_and(|group| group.rebalances_zones)
}

/// Whether no zone has been asked yet in this attempt.
pub fn is_fresh(record: &Record) -> bool {
    record.search.attempt.as_ref().is_none_or(|attempt| attempt.tried.is_empty())
}

/// From when to ask the home group's activities for a scale-in, which is done once in each round after the first.
pub fn unscaled_until(record: &Record, want: Want) -> Option<Timestamp> {
    let due = (want.probe || record.search.rounds > 0) && is_fresh(record) && record.home.net() < 0;
    // A size that was set before we lowered the group still counts the instance that we took off.
    due.then(|| record.search.unscaled_until.unwrap_or(record.opened_at).max(record.home.changed_at))
}

/// A size that someone has lowered stays lowered. What the record has found by now is all that it gets.
pub fn yield_to_scale_in(record: &mut Record) {
    record.home.need = record.kept_units(HOME);
    (record.search.scaled_in, record.search.attempt) = (true, None);
}

/// Opens the book of the next tier down, which is among the `candidates`.
pub fn open_next_tier(record: &mut Record, facts: &Facts, candidates: &[Group]) -> Result<(), Reason> {
    let (Some(home), Some(last)) = (facts.group(HOME), facts.group(record.lower.len())) else {
        return Err(Reason::GroupLost { group: record.group_name(record.lower.len()) });
    };
    let group = match &record.moves_to {
        Some(to) => candidates.iter().find(|it| it.name == *to).ok_or(Reason::GroupLost { group: to.clone() })?,
        None => pool::fallback_group(last, candidates)?,
    };
    if record.tier_of(&group.name).is_some() {
        return Err(Reason::FallbackCircle { group: last.name.clone(), to: group.name.clone() });
    }
    // Units mean the same in both groups only if both have weights of one kind.
    let alike = home.is_weighted() && group.is_weighted() && home.unit == group.unit;
    let need = if alike { record.home.inherited().max(1) } else { 1 };
    record.lower.push(Book::new(group.name.clone(), 0, need, facts.now));
    Ok(())
}

/// Ends the pause after a failure, so that the next look begins a whole round.
pub fn retry_now(record: &mut Record) {
    record.search.retry_at = record.search.retry_at.map(|_| record.opened_at);
}

fn misplaced(record: &Record, tier: Tier) -> usize {
    record.on(tier).filter(|member| member.role == Role::Misplaced && member.is_live()).count()
}

/// A group launches in its emptiest zone. One that has missed ours as often as it has zones is not about to pick it.
fn has_missed_the_zone(record: &Record, facts: &Facts, tier: Tier) -> bool {
    facts.group(tier).is_some_and(|group| misplaced(record, tier) >= group.zones.len().max(1))
}

/// AZRebalance swaps whatever we launch into a fuller zone for an instance elsewhere, without end.
pub fn is_swapped(record: &Record) -> bool {
    record.search.losses >= ROUNDS_FOR_A_ZONE
}

/// Makes do with the instances that have come elsewhere.
fn unpin(record: &mut Record) {
    record.pin = Pin::Free;
    record.members.iter_mut().filter(|it| it.role == Role::Misplaced).for_each(|it| it.role = Role::Keep);
}

/// An upgrade has proved nothing if its node ends up in another group. Only one at its MaxSize has no other way.
pub fn waits_for_home(record: &Record, facts: &Facts) -> bool {
    let is_upgraded = |it: &Member| it.tier == HOME && it.goes_for(NoticeKind::Outdated);
    let own = record.home.net().max(0);
    record.leaving().any(is_upgraded)
        && facts.group(HOME).is_some_and(|it| it.desired - own + record.home.need <= it.max)
}

/// Ends the attempt in one tier, and with the last of them the round.
pub fn fail(record: &mut Record, facts: &Facts, tier: Tier, failure: Failure, events: &mut GroupEvents) {
    let (why, carrier) = (Box::new(failure.reason().clone()), record.carrier());
    let mut retry_at = facts.now + facts.settings.retry_pause(record.search.rounds + 1);
    record.search.attempt = None;
    record.search.failed.insert(tier, failure);
    let ends_round = match carrier {
        Some(carrier) if tier < carrier => {
            if tier == HOME {
                returns::drop_top_up(record);
            }
            events.push((tier, GroupEvent::ProbeFailed { retry_at }));
            if has_missed_the_zone(record, facts, tier) {
                retry_at = retry_at.max(facts.now + PAUSE_AFTER_A_MISS);
            }
            // The fallback's pods may fit all the same, which the check of its return will show.
            let makes_do = misplaced(record, tier) > 0;
            if makes_do {
                unpin(record);
            }
            record.search.probing = tier + 1;
            makes_do || tier + 1 == carrier
        }
        Some(_) => false,
        None => facts.is_last(tier) || record.moves_to.is_some() || (tier == HOME && waits_for_home(record, facts)),
    };
    if !ends_round {
        return;
    }
    record.search.rounds += 1;
    record.search.retry_at = Some(retry_at);
    let hopeless = |tier| record.search.rounds >= ROUNDS_FOR_A_ZONE || has_missed_the_zone(record, facts, tier);
    let stranded = carrier.is_none() && record.tiers().any(|tier| misplaced(record, tier) > 0 && hopeless(tier));
    if let Some(zone) = record.zone.clone().filter(|_| stranded) {
        record.caveat = Some(Reason::Stranded { zone, why });
        unpin(record);
    }
}

/// A member that we kept is gone, doomed or useless.
pub fn lose(record: &mut Record, facts: &Facts, tier: Tier, why: Reason, events: &mut GroupEvents) {
    record.search.losses += 1;
    // It may have been the only capacity, so no pause from before holds up the next launch.
    if tier != HOME && record.carrier().is_none() {
        record.search.retry_at = None;
        record.search.failed.retain(|failed, _| *failed < tier);
    }
    if !facts.is_last(tier) {
        fail(record, facts, tier, Failure::Other(why), events);
    }
}

/// A probe that EC2 has taken back counts as a flap.
pub fn hold_longer(record: &mut Record, facts: &Facts, lost: Tier, events: &mut GroupEvents) {
    let was_probe = record.fallback_member().is_some_and(|member| lost < member.tier);
    if let Some(fallback) = record.fallback.as_mut().filter(|_| was_probe) {
        fallback.hold_until = returns::hold_after(facts, GroupEvent::ProbeLost, events);
    }
}

/// Starts, ends and moves on attempts, until one stands that can still succeed.
pub fn review(record: &mut Record, facts: &Facts, events: &mut GroupEvents) {
    if record.pending.is_some() {
        return;
    }
    if is_swapped(record) && record.carrier().is_none() && record.tiers().any(|tier| misplaced(record, tier) > 0) {
        unpin(record);
    }
    if record.search.retry_at.take_if(|at| facts.now >= *at).is_some() {
        let carrier = record.carrier().unwrap_or(HOME);
        record.search.failed.retain(|tier, _| *tier < carrier);
        record.search.probing = HOME;
    }
    loop {
        let Some(want) = wanted(record, facts) else {
            record.search.attempt = None;
            return;
        };
        if facts.gate.may_launch(want.urgency(record)).is_err() {
            // By the end of a pause, a shortage from before it says nothing.
            if !want.probe && record.open_units(want.tier) <= 0 {
                record.search.failed.retain(|_, failure| matches!(failure, Failure::Other(_)));
            }
            record.search.attempt = None;
            return;
        }
        if record.search.attempt.as_ref().is_none_or(|attempt| attempt.tier != want.tier) {
            let attempt = Attempt { tier: want.tier, since: facts.now, tried: Vec::new(), last_error: None };
            record.search.attempt = Some(attempt);
        }
        if is_probe_passed_over(record, facts, want) {
            record.search.probing = want.tier + 1;
        } else if let Some(failure) = obstacle(record, facts, want, events) {
            fail(record, facts, want.tier, failure, events);
        } else {
            return;
        }
    }
}

/// A tier that is another record's to probe, or whose open slot stays empty, keeps no lower one from being tried.
fn is_probe_passed_over(record: &Record, facts: &Facts, want: Want) -> bool {
    let waits = if slots::expected(record, facts, want.tier) {
        record.book(want.tier).is_some_and(|book| facts.now >= book.changed_at + facts.settings.launch_timeout)
    } else {
        is_fresh(record) && facts.memory(want.tier).is_some_and(|it| it.probe_wait(&record.id, facts.now).is_some())
    };
    want.probe && waits && record.carrier().is_some_and(|carrier| want.tier + 1 < carrier)
}

/// Why the attempt can't succeed, if it can't.
fn obstacle(record: &Record, facts: &Facts, want: Want, events: &mut GroupEvents) -> Option<Failure> {
    let name = record.book(want.tier)?.group.clone();
    let Some(group) = facts.group(want.tier) else { return Some(Failure::Other(Reason::GroupLost { group: name })) };
    if group.launch_suspended {
        return Some(Failure::Other(Reason::Suspended { group: name, process: "Launch".into() }));
    }
    if slots::expected(record, facts, want.tier) {
        // An open slot is a probe, which the group retries for as long as it takes. And Capacity Rebalancing launches
        // only into a safer pool: until the warning, the lost instance is as good as any.
        let patient = want.probe || (record.open_units(want.tier) <= 0 && record.urgency() == Urgency::Voluntary);
        return if patient { None } else { unfilled(record, facts, want, events).map(Failure::Shortage) };
    }
    // Time lost to throttling before the group was even asked doesn't count against it.
    let failed = (record.search.attempt.as_ref()?.last_error.clone())
        .map(|detail| Failure::Shortage(Reason::LaunchFailed { group: name.clone(), detail }));
    if failed.is_some() && is_overdue(record, facts, want) {
        return failed;
    }
    if let Some(why) = barrier(record, facts, want, group) {
        return Some(Failure::Other(why));
    }
    if !next_zones(record, facts, want).is_empty() {
        return None;
    }
    failed.or(Some(match record.zone.clone().filter(|_| zones(record, facts, want.tier).next().is_none()) {
        Some(zone) => Failure::Other(Reason::WrongZone { group: name, zone }),
        None => Failure::Shortage(Reason::KnownShortage { group: name }),
    }))
}

fn timeout(record: &Record, facts: &Facts, want: Want) -> SignedDuration {
    match want.urgency(record) {
        Urgency::Forced => facts.settings.launch_timeout_under_deadline,
        Urgency::Voluntary => facts.settings.launch_timeout,
    }
}

fn is_overdue(record: &Record, facts: &Facts, want: Want) -> bool {
    record.search.attempt.as_ref().is_some_and(|attempt| facts.now >= attempt.since + timeout(record, facts, want))
}

/// Why the group is not going to fill the record's open slot in time, if it isn't.
fn unfilled(record: &Record, facts: &Facts, want: Want, events: &mut GroupEvents) -> Option<Reason> {
    let (attempt, snapshot) = (record.search.attempt.as_ref()?, facts.snapshot(want.tier)?);
    let (group, overdue) = (snapshot.group.name.clone(), is_overdue(record, facts, want));
    if let Some(failure) = snapshot.last_failure.as_ref().filter(|failure| failure.at >= attempt.since) {
        // A group tries one zone at a time.
        let lately = failure.zones.iter().filter(|(_, at)| **at + facts.settings.shortage_memory >= attempt.since);
        let failed: Vec<Zone> = lately.map(|(zone, _)| zone.clone()).collect();
        if overdue || zones(record, facts, want.tier).all(|zone| failed.contains(zone)) {
            events.extend((!facts.is_last(want.tier)).then_some((want.tier, GroupEvent::NoCapacity(failed))));
            return Some(Reason::LaunchFailed { group, detail: failure.message.clone() });
        }
    }
    overdue.then(|| match attempt.last_error.clone() {
        Some(detail) => Reason::LaunchFailed { group, detail },
        None => Reason::LaunchTimeout { group, seconds: timeout(record, facts, want).as_secs() },
    })
}

/// What forbids a launch in the group, whatever capacity it has.
fn barrier(record: &Record, facts: &Facts, want: Want, group: &Group) -> Option<Reason> {
    let name = group.name.clone();
    // At first a lower tier gets the pods a node sooner than a second try at the zone would.
    let falls =
        !want.probe && record.search.rounds == 0 && group.fallback.is_some() && misplaced(record, want.tier) > 0;
    if let Some(zone) = record.zone.clone().filter(|_| falls || has_missed_the_zone(record, facts, want.tier)) {
        Some(Reason::OtherZone { group: name, zone })
    } else if let Some(breaker) = facts.memory(want.tier)?.breaker(&name, facts.now) {
        Some(breaker)
    } else if want.probe && group.shortfall() < 0 && !group.is_weighted() {
        // It may be in the middle of a scale-in, which only its activities will show.
        Some(Reason::OverDesired { group: name })
    } else {
        (group.desired + record.lacks(want.tier) > group.max)
            .then_some(Reason::AtMaxSize { group: name, max: group.max })
    }
}

/// A launch waits until the last one in its tier, which never joined, has been removed, unless a launch hook or its protection forbids that.
pub fn is_behind_a_failure(record: &Record, facts: &Facts, tier: Tier) -> bool {
    let is_protected = |member: &Member| facts.group(tier).is_some_and(|group| member.is_protected_in(group));
    let held = |member| (facts.is_launching(member) && facts.is_absent(member)) || is_protected(member);
    record.leaving().any(|it| it.tier == tier && it.role == Role::Failed && !it.has_joined() && !held(it))
}
