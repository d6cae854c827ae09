//! What the answer to a size change, or the lack of one, means for the books.

use super::{
    facts::{Facts, GroupEvents},
    member::{Health, Member, Presence, Role},
    record::{Call, Failure, Pending, Record, Share},
    search,
};
use crate::{
    activity,
    capacity::{book::TopUp, memory::GroupEvent, pool::Tier},
    drain::state::Snag,
    fleet::{Group, LaunchReply},
    gate::Gate,
    ids::{GroupName, InstanceId},
    limits::{CALL_SETTLED, STEP_TIMEOUT, TOKEN_LIFE},
    reason::Reason,
    request::NoticeKind,
};
use jiff::Timestamp;

impl Pending {
    /// Whether its sender is dead and its effect shows in reads. A launch is asked again instead, for
    /// as long as its token lasts.
    pub fn is_due_for_inquiry(&self, now: Timestamp) -> bool {
        match self.call {
            Call::Launch { .. } => now >= self.first_sent_at + TOKEN_LIFE,
            Call::SetDesired { .. } | Call::Terminate { .. } => now >= self.sent_at + CALL_SETTLED,
            Call::Raise { .. } => false,
        }
    }

    /// Whether a launch may be sent again. After a refusal, only once no other sender can be alive:
    /// refusals aren't stored with the token, so a straggler could still succeed.
    pub fn may_resend(&self, now: Timestamp) -> bool {
        matches!(self.call, Call::Launch { refused, .. } if !refused || self.is_abandoned(now))
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.call, Call::Raise { .. })
    }

    pub fn is_abandoned(&self, now: Timestamp) -> bool {
        now >= self.sent_at + STEP_TIMEOUT
    }

    /// Whether both are the same call, whoever sent it last.
    pub fn is_same(&self, other: &Self) -> bool {
        self.tier == other.tier && self.first_sent_at == other.first_sent_at
    }
}

/// Each is a write to its record while the lease is held.
const MOST_PEERS: usize = 100;

/// The record's queued raise in this group, if it still wants that and may have it.
pub fn share(record: &Record, group: &GroupName, gate: &Gate, now: Timestamp) -> Option<Share> {
    let Some(Pending { tier, call: Call::Raise { units }, first_sent_at, .. }) = record.pending else { return None };
    let want =
        search::wanted_at(record, now).filter(|want| want.tier == tier && record.tier_of(group) == Some(tier))?;
    let due = record.open_units(tier) <= 0 && gate.may_launch(want.urgency(record)).is_ok();
    due.then(|| Share { record: record.id.clone(), asked_at: first_sent_at, units })
}

/// What to do about a group's size, going by a read that the lease vouches for.
pub enum Resize {
    Set {
        from: i32,
        to: i32,
        peers: Vec<Share>,
    },
    /// The group is scaling in.
    Wait,
    /// Desired capacity covers our launches already, or can't be told to.
    Needless,
    /// It can't be raised over our unpaid launches.
    OverMax,
}

/// Raises desired capacity by `slots`, and by as many of the `queued` as MaxSize has room for.
/// It never asks for less than is live, which would let the group pick a victim.
pub fn raise(group: &Group, slots: i32, queued: Vec<Share>) -> Resize {
    let (from, mut to) = (group.desired, group.desired.max(group.live_capacity()) + slots);
    match slots {
        0 if to > from.max(group.max) && !group.is_weighted() => return Resize::OverMax,
        0 if to == from || to > group.max => return Resize::Needless,
        1.. if group.shortfall() < 0 && !group.is_weighted() => return Resize::Wait,
        _ => {}
    }
    let mut peers = Vec::new();
    for share in queued.into_iter().take(MOST_PEERS) {
        if to + share.units <= group.max {
            to += share.units;
            peers.push(share);
        }
    }
    Resize::Set { from, to, peers }
}

/// Our launches were never paid for. They are taken off the books, and removed before the group picks victims of its own.
pub fn over_max(record: &mut Record, facts: &Facts, tier: Tier, why: Reason, events: &mut GroupEvents) {
    let mut units = 0;
    for member in record.members.iter_mut().filter(|member| member.tier == tier && member.is_unpaid()) {
        (member.presence, member.role) = (Presence::Live, Role::Failed);
        units += member.weight;
    }
    if let Some(book) = record.book_mut(tier) {
        book.resized(-units, facts.now);
    }
    search::fail(record, facts, tier, Failure::Other(why), events);
}

/// What became of a call whose sender never booked it, going by a read from after it has settled. `shrank` is whether
/// the group's activities show the decrement of a termination.
pub fn outcome(call: Call, group: &Group, shrank: bool) -> Option<Call> {
    match call {
        Call::Launch { .. } => Some(call),
        Call::Raise { .. } => None,
        // Someone else has set a figure short of ours, so no more than that much of our rise stands.
        Call::SetDesired { from, to, slots, peers } if peers.is_empty() && (from + 1..to).contains(&group.desired) => {
            let to = group.desired;
            (slots > 0).then(|| Call::SetDesired { from, to, slots: slots.min(to - from), peers })
        }
        // If someone else has set another figure, we can't tell. A slot booked in error is found out and
        // written off, while a rise that is never booked would stay for good.
        Call::SetDesired { from, slots, .. } => (slots > 0 && group.desired != from).then_some(call),
        Call::Terminate { instance, .. } if group.listed(&instance).is_some_and(|it| it.lifecycle.is_live()) => None,
        Call::Terminate { instance, decrement } => Some(Call::Terminate { instance, decrement: decrement && shrank }),
    }
}

/// Books the pending call as done. For a launch whose reply is lost for good, that opens a slot: the
/// instance is adopted if it exists, and the slot is written off if it doesn't.
pub fn took_effect(record: &mut Record, weighted: bool, now: Timestamp) {
    let Some(Pending { tier, call, .. }) = record.pending.take() else { return };
    if let Some(attempt) = &mut record.search.attempt
        && matches!(call, Call::Raise { .. } | Call::SetDesired { .. })
    {
        (attempt.since, attempt.last_error) = (now, None);
    }
    let (net, topped_up) = match call {
        Call::Launch { units, .. } | Call::Raise { units } => (units, 0),
        Call::SetDesired { from, to, slots, peers } => {
            record.members.iter_mut().filter(|it| it.tier == tier).for_each(Member::mark_paid);
            let shared: i32 = peers.iter().map(|peer| peer.units).sum();
            (slots, if weighted { to - from - slots - shared } else { 0 })
        }
        Call::Terminate { instance, decrement } => {
            let weight = record.member(&instance).map_or(0, |member| member.weight);
            if let Some(member) = record.member_mut(&instance) {
                // No kubelet has ended its pods.
                let is_down = matches!(member.health, Health::Unready { .. }) && member.node.is_some();
                member.to_fence |= is_down && member.goes_for(NoticeKind::Unhealthy);
                member.cordoned &= !member.to_fence;
            }
            // The termination may have set off a hook that has reached the record first.
            record.members.retain(|member| member.instance != instance || member.has_duties());
            if let Some(member) = record.member_mut(&instance) {
                member.presence = Presence::Out;
            }
            (if decrement { -weight } else { 0 }, 0)
        }
    };
    if let Some(book) = record.book_mut(tier) {
        book.resized(net + topped_up, now);
        book.keep(TopUp::Weight, topped_up);
    }
}

/// Books the reply to the pending launch. `claimed` are its instances that a record holds already:
/// what they weigh is an open slot, which the ledger fills with whatever that record leaves.
pub fn launched(
    record: &mut Record,
    facts: &Facts,
    reply: &LaunchReply,
    claimed: &[InstanceId],
    events: &mut GroupEvents,
) {
    // Such a reply says no more than a lost one, and its token would only replay it.
    if reply.instances.is_empty() && reply.errors.is_empty() {
        if let Some(attempt) = &mut record.search.attempt {
            attempt.since = facts.now;
        }
        return took_effect(record, false, facts.now);
    }
    let Some(Pending { tier, call: Call::Launch { zone, .. }, .. }) = record.pending.take() else { return };
    for instance in &reply.instances {
        let weight = facts.group(tier).map_or(1, |group| group.weight_of(&instance.instance_type));
        if let Some(book) = record.book_mut(tier) {
            book.resized(weight, facts.now);
        }
        if record.member(&instance.id).is_none() && !claimed.contains(&instance.id) {
            record.members.push(Member::new(instance.id.clone(), tier, zone.clone(), weight, facts.now));
        }
        if let Some(member) = record.member_mut(&instance.id).filter(|member| member.is_live()) {
            member.presence = Presence::Unpaid;
        }
    }
    if !reply.instances.is_empty() {
        events.push((tier, GroupEvent::Launched(zone.clone())));
    } else if !facts.is_last(tier) {
        events.push((tier, GroupEvent::NoCapacity(vec![zone.clone()])));
    }
    if let Some((attempt, error)) = record.search.attempt.as_mut().zip(reply.errors.first()) {
        attempt.tried.push(zone);
        attempt.last_error = Some(error.clone());
    }
}

/// The pending call was refused, and no other sender of it is alive.
pub fn refused(record: &mut Record, facts: &Facts, detail: &str, events: &mut GroupEvents) {
    let Some(Pending { tier, call, .. }) = record.pending.take() else { return };
    let Some(group) = record.book(tier).map(|book| book.group.clone()) else { return };
    let failed = Failure::Shortage(Reason::LaunchFailed { group: group.clone(), detail: detail.into() });
    match call {
        Call::Launch { .. } => {
            // The size limit has no error code of its own. Any other refusal is of the call itself.
            if activity::is_about_max_size(detail) {
                search::fail(record, facts, tier, failed, events);
            } else {
                events.push((tier, GroupEvent::MustRaise));
            }
        }
        Call::SetDesired { slots: 0, .. } => record.members.iter_mut().for_each(Member::mark_paid),
        Call::SetDesired { .. } | Call::Raise { .. } => search::fail(record, facts, tier, failed, events),
        Call::Terminate { instance, .. } => {
            if let Some(member) = record.member_mut(&instance) {
                // Most often the group changed since it was read, and the next read puts that right.
                let drain = &mut member.drain;
                let until = facts.now + facts.settings.poll_interval * drain.failures.min(60).cast_signed();
                drain.failures += 1;
                let why = Reason::RemovalRefused { instance, group, detail: detail.into() };
                drain.snag = Some(Snag::Refused { until, why });
            }
        }
    }
}
