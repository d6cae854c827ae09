//! A record's side of the ledger: what it tells it, and what it takes from it.

use super::{
    facts::{Facts, GroupFacts},
    member::{Member, Presence, Role},
    record::{Call, Loss, Record},
};
use crate::{
    capacity::{
        book::Book,
        ledger::{Arrival, Fill, Gap, Ledger, SlotState},
        pool::{HOME, Tier},
        reconcile::Holder,
    },
    fleet::{Group, Snapshot},
    ids::InstanceId,
    limits::WRITE_SHOWS,
};
use jiff::Timestamp;

/// The record's part in the group, going by a read that may be newer than its owner's last look.
pub fn holder(record: &Record, snapshot: &Snapshot) -> Option<Holder> {
    let group = &snapshot.group;
    let tier = record.tier_of(&group.name).filter(|_| record.cancelled_at.is_none())?;
    let book = record.book(tier)?;
    let fills = |member: &&Member| {
        // Until its termination is booked, nobody knows whether that has left a slot.
        let is_in_doubt = record.being_removed() == Some(&member.instance);
        member.role != Role::Released && (is_in_doubt || is_counted(member, snapshot))
    };
    let weight = |of: fn(&Member) -> bool| -> i32 {
        record.on(tier).filter(fills).filter(|it| of(it)).map(|it| it.weight).sum()
    };
    let requested = record.pending.as_ref().filter(|pending| pending.tier == tier).map(|pending| match &pending.call {
        Call::Launch { units, .. } | Call::Raise { units } | Call::SetDesired { slots: units, .. } => *units,
        Call::Terminate { instance, .. } => record.member(instance).map_or(0, |member| member.weight),
    });
    let unlisted = record.on(tier).filter(fills).filter(|it| group.listed(&it.instance).is_none()).map(|it| it.weight);
    let requested = unlisted.chain(requested).reduce(|sum, units| sum + units);
    let succeeds = if tier == HOME && record.loss == Loss::Arrival { book.inherited() } else { 0 };
    let (open, has_enough) = (book.owned() - weight(|_| true), weight(|it| it.role == Role::Keep) >= book.need);
    Some(Holder {
        id: record.id.clone(),
        opened_at: record.opened_at,
        changed_at: book.changed_at,
        members: record.on(tier).filter(|it| it.role != Role::Released).map(|it| it.instance.clone()).collect(),
        zone: record.needed_zone().cloned(),
        open,
        borrowed: open.min(book.net()).max(0),
        requested,
        unpaid: weight(Member::is_unpaid),
        awaited: if awaits_rebalancing(record, snapshot, tier) { record.lacks(tier) } else { 0 },
        succeeds,
        yields: succeeds == 0 && (has_enough || (group.capacity_rebalance && open > 0 && record.is_untouched(tier))),
        has_lent: book.net() < 0,
    })
}

/// Whether its group counts the member. A read from just after its claim may not list it yet.
fn is_counted(member: &Member, Snapshot { group, read_at, .. }: &Snapshot) -> bool {
    let listed = group.listed(&member.instance);
    member.presence != Presence::Out
        && listed.map_or(*read_at < member.claimed_at + WRITE_SHOWS, |listed| listed.lifecycle.is_live())
}

/// Whether Capacity Rebalancing owes us a replacement for a doomed member.
fn awaits_rebalancing(record: &Record, snapshot: &Snapshot, tier: Tier) -> bool {
    let doomed = record.on(tier).any(|it| it.is_at_risk() && is_counted(it, snapshot));
    snapshot.group.capacity_rebalance && doomed && !record.has_enough(tier) && record.open_units(tier) >= 0
}

/// Whether the group is going to launch something for this record with no call of ours.
pub fn expected(record: &Record, facts: &Facts, tier: Tier) -> bool {
    record.open_units(tier) > 0 || facts.snapshot(tier).is_some_and(|it| awaits_rebalancing(record, it, tier))
}

/// Whether the record has any use for the group's ledger. Before a launch and while it rests, that is to keep
/// other people's instances from passing for its own later.
pub fn needs_ledger(record: &Record, snapshot: &Snapshot) -> bool {
    let is_involved = holder(record, snapshot).is_some_and(|it| it.open != 0 || it.awaited > 0 || it.succeeds > 0);
    is_involved || record.fallback.is_some() || record.carrier().is_none() || is_at_min(record, &snapshot.group)
}

fn is_at_min(record: &Record, group: &Group) -> bool {
    record.members.iter().any(|it| group.listed(&it.instance).is_some() && group.desired - it.weight < group.min)
}

/// Whether the record has a use for reconciling the ledger with this read.
pub fn is_due(record: &Record, snapshot: &Snapshot, ledger: &Ledger) -> bool {
    let Some(holder) = holder(record, snapshot) else { return false };
    let (group, wants) = (&snapshot.group, holder.open > 0 || holder.awaited > 0);
    if ledger.read_at < snapshot.read_at {
        wants || ledger.is_unsettled(group) || is_at_min(record, group)
    } else {
        wants && ledger.read_at == snapshot.read_at && ledger.state_of(&record.id).is_none()
    }
}

/// Whether the ledger holds something that the record has yet to take up.
pub fn has_news(record: &Record, book: &Book, ledger: &Ledger) -> bool {
    cancelled(record, book, ledger).is_some() || ledger.fills(&record.id).any(|(id, ..)| record.member(id).is_none())
}

/// The units that the ledger has found cancelled, if it judged the book as it is now.
pub fn cancelled(record: &Record, book: &Book, ledger: &Ledger) -> Option<Gap> {
    let Some(SlotState::Cancelled(gap)) = ledger.state_of(&record.id) else { return None };
    (gap.book == book.changed_at).then_some(gap)
}

/// The member that an arrival becomes.
pub fn member_for(id: &InstanceId, arrival: &Arrival, fill: &Fill, tier: Tier, now: Timestamp) -> Member {
    Member {
        spot: arrival.spot,
        node_names: arrival.node_names.clone(),
        presence: if fill.excess > 0 { Presence::Unpaid } else { Presence::Live },
        ..Member::new(id.clone(), tier, fill.zone.clone(), fill.weight, now)
    }
}

/// Takes an arrival that the ledger has assigned to the record. The claim in the same commit settles any race for it.
pub fn adopt(record: &mut Record, member: Member, fill: &Fill, now: Timestamp) {
    let stays = member.tier == HOME && !record.has_enough(HOME);
    if let Some(book) = record.book_mut(member.tier) {
        book.inherit(fill.of_others - fill.of_peers);
        // If it is lost in turn, what it has filled for others has to be found again too.
        book.need += if stays { fill.of_others - fill.of_peers } else { 0 };
        if fill.excess + fill.of_peers > 0 {
            book.resized(fill.excess + fill.of_peers, now);
        }
    }
    record.members.push(member);
}

/// The arrivals that the record is about to take.
pub fn arrivals<'a>(record: &'a Record, facts: &'a Facts) -> impl Iterator<Item = (Member, Fill)> {
    let tiers = facts.tiers.iter().enumerate().filter(|_| record.cancelled_at.is_none());
    tiers.flat_map(move |(tier, GroupFacts { ledger, claimed, .. })| {
        let free = ledger.fills(&record.id).filter(|(id, ..)| record.member(id).is_none() && !claimed.contains(id));
        free.map(move |(id, arrival, fill)| (member_for(id, arrival, fill, tier, facts.now), fill.clone()))
    })
}
