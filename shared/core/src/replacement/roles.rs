//! Which members stay, and which go.

use super::{
    facts::Facts,
    member::{Member, Presence, Role},
    notice::Notice,
    record::Record,
    removal, search,
};
use crate::{
    capacity::{
        book::TopUp,
        pool::{HOME, Tier},
    },
    drain::state::{Drain, Snag},
    limits::READ_LAG,
    reason::Reason,
};
use jiff::Timestamp;

pub fn settle(record: &mut Record, facts: &Facts) {
    // While a call is in doubt, so are the books that these choices rest on.
    if record.pending.is_none() {
        give_up_old_notices(record, facts);
        record.tiers().for_each(|tier| balance(record, facts, tier));
        if !record.members.iter().any(Member::is_unpaid) {
            (0..record.members.len()).for_each(|at| release_if_it_must_stay(record, facts, at));
            finish_a_move(record, facts);
        }
    }
    removal::stop_unsafe_drains(record, facts);
}

/// Drops the members of this kind that nothing more is owed to.
pub fn forget(record: &mut Record, now: Timestamp, is_out: impl Fn(&Member) -> bool) {
    let being_removed = record.being_removed().cloned();
    record.members.retain(|member| {
        let owed = member.is_forced_draining(now) || member.has_duties() || member.is_marked();
        !is_out(member) || owed || being_removed.as_ref() == Some(&member.instance)
    });
}

pub fn forget_departed(record: &mut Record, now: Timestamp) {
    forget(record, now, |member| member.presence == Presence::Out);
}

fn give_up_old_notices(record: &mut Record, facts: &Facts) {
    // Its group counts on its going, and keeping it would leave the unit that we have lent there for good.
    let is_counted_out = |tier| record.open_units(tier) < 0 && record.book(tier).is_some_and(|book| book.net() < 0);
    let counted_out: Vec<_> = record.tiers().filter(|tier| is_counted_out(*tier)).collect();
    let may_stay = |it: &&mut Member| !(it.is_at_risk() && counted_out.contains(&it.tier));
    for member in record.members.iter_mut().filter(|it| it.role == Role::Doomed && it.is_live()).filter(may_stay) {
        let unparked = member.is_parked() && facts.is_unparked(member);
        // One that serves again needs a replacement first, for which there is no room.
        let revived =
            member.goes_first() && !member.is_parked() && facts.node(member).is_some_and(|it| it.ready_since.is_some());
        let expired = |notice: &&mut Notice| {
            unparked || revived || notice.expires_at(&facts.settings).is_some_and(|at| facts.now >= at)
        };
        if let Some(notice) = member.notice.as_mut().filter(expired) {
            notice.given_up = true;
            member.role = Role::Keep;
            member.drain = Drain::default();
        }
    }
}

/// Keeps what the tier needs and no more, preferring members that have joined, then older ones.
fn balance(record: &mut Record, facts: &Facts, tier: Tier) {
    let stands = record.fallback_member().is_some_and(|member| member.tier == tier);
    let unneeded = !stands && (HOME..tier).any(|better| facts.covers(record, better) || record.home.need == 0);
    let outranked = record.carrier().is_some_and(|carrier| carrier < tier);
    let mut lacks = if unneeded { 0 } else { record.book(tier).map_or(0, |book| book.need) };
    // One member is by the volumes. AZRebalance would go on swapping a second for an instance elsewhere.
    let zone = record.needed_zone().filter(|_| !(stands && search::is_swapped(record))).cloned();
    let is_misplaced = |member: &Member| zone.as_ref().is_some_and(|zone| *zone != member.zone);
    let mut candidates: Vec<&mut Member> = (record.members.iter_mut())
        .filter(|it| it.tier == tier && it.is_live())
        .filter(|it| matches!(it.role, Role::Keep | Role::Misplaced) || (it.role == Role::Surplus && !outranked))
        .collect();
    candidates.sort_by_key(|it| (is_misplaced(it), it.role != Role::Keep, !it.has_joined(), it.claimed_at));
    for member in candidates {
        let role = match is_misplaced(member) {
            _ if lacks <= 0 => Role::Surplus,
            true => Role::Misplaced,
            false => Role::Keep,
        };
        if role != member.role {
            (member.role, member.drain) = (role, Drain::default());
        }
        lacks -= if role == Role::Keep { member.weight } else { 0 };
    }
}

/// Once the other group carries the load alone, both keep their new sizes.
fn finish_a_move(record: &mut Record, facts: &Facts) {
    // The old group has made up for the loss by itself, in a zone of no use to the pods. Only a return gets rid of that.
    if record.on(HOME).any(|it| it.is_live() && it.role == Role::Misplaced) {
        record.moves_to = None;
    }
    let is_left =
        record.on(HOME).all(|it| !it.is_live()) && record.open_units(HOME) <= 0 && record.leaving().next().is_none();
    let is_there = record.open_units(HOME + 1) <= 0 && facts.covers(record, HOME + 1);
    let Some(group) = record.moves_to.clone().filter(|_| is_left && is_there) else { return };
    let node = record.kept(HOME + 1).next().map(Member::label);
    record.caveat = node.map(|node| Reason::Moved { node, group });
    record.members.iter_mut().filter(|it| it.is_live()).for_each(Member::release);
    for book in [&mut record.home].into_iter().chain(&mut record.lower) {
        book.keep(TopUp::Moved, book.net());
        book.inherit(-book.inherited());
    }
    record.home.need = 0;
}

/// A healthy member that we can't remove with a decrement stays, and leaves the record.
fn release_if_it_must_stay(record: &mut Record, facts: &Facts, at: usize) {
    let member = &record.members[at];
    let (tier, weight) = (member.tier, member.weight);
    let (Some(book), Some(snapshot)) = (record.book(tier), facts.snapshot(tier)) else { return };
    let not_ours = member.is_live() && member.role == Role::Surplus && book.net() < weight;
    // A peer that has lowered this group will raise it again, and make room.
    let at_min = removal::is_held_by_min(record, facts, member)
        && snapshot.read_at >= book.changed_at + READ_LAG
        && !facts.tiers[tier].ledger.has_lenders_besides(&record.id);
    let second_look = if let Some(Snag::AtMinSize { until }) = member.drain.snag { Some(until) } else { None };
    if not_ours || (at_min && second_look.is_some_and(|at| facts.now >= at)) {
        if removal::is_return(member) {
            record.caveat = Some(Reason::FallbackKept { node: member.label(), group: book.group.clone() });
        }
        record.members[at].release();
        let open = record.open_units(tier);
        let Some(book) = record.book_mut(tier) else { return };
        if not_ours {
            // The slots that it has filled leave with it.
            let added = book.net().max(0);
            book.keep(TopUp::Weight, added);
            book.inherit(-(open - added).min(book.inherited() - book.need).max(0));
        } else if snapshot.group.is_weighted() {
            // It is as likely that instances just don't add up to MinSize.
            book.keep(TopUp::Weight, weight);
        } else {
            book.write_off(weight);
        }
    } else if at_min != second_look.is_some() {
        record.members[at].drain.snag = at_min.then(|| Snag::AtMinSize { until: facts.now + READ_LAG * 3 });
    }
}
