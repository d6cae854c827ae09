//! The changes that set desired capacity.

use super::{
    turn::{Sizes, Turn},
    work::{Acted, Work},
};
use crate::{ports::PortResult, table};
use bailiff_core::{
    capacity::{memory::GroupEvent, pool::Tier},
    fleet::Snapshot,
    limits::LONGEST_OVERLAP,
    reason::Reason,
    replacement::{
        calls::{self, Resize},
        member::Member,
        record::{Call, Pending, Record},
    },
};

/// Raises desired capacity to what is live plus `slots`, and plus what other records have queued for.
/// With `queues`, a record that can't have its turn joins that queue.
pub async fn raise(work: &mut Work<'_>, tier: Tier, slots: i32, queues: bool) -> PortResult<Acted> {
    let (ports, now) = (work.ports, work.ports.clock.now());
    let Some(turn) = Turn::ask(work, tier).await? else { return wait(work, tier, slots, queues).await };
    let is_queued = work.record.pending.is_some();
    if is_queued && calls::share(&work.record, &turn.group, &work.facts.gate, now).is_none() {
        return turn.leave_queue(work).await.map(|()| Acted::Done);
    }
    if !work.facts.sizing(tier).is_some_and(|sizing| sizing.may_set_desired()) {
        return wait(work, tier, slots, queues).await;
    }
    let Some(snapshot) = turn.reread(work).await?.filter(|snapshot| turn.vouched(snapshot).is_some()) else {
        return wait(work, tier, slots, queues).await;
    };
    let open = if slots > 0 { table::open_records(ports.store).await? } else { Vec::new() };
    let share = |peer: &Record| calls::share(peer, &turn.group, &work.control.gate(&peer.home.group), now);
    let queued = open.iter().filter(|peer| peer.id != work.record.id).filter_map(share).collect();
    // In a weighted group an excess passes for rounding, and a raise that covered AZRebalance's would stay for good.
    let is_swapping = slots > 0 && snapshot.group.is_weighted() && is_swapping_zones(work, tier).await?;
    match if is_swapping { Resize::Wait } else { calls::raise(&snapshot.group, slots, queued) } {
        Resize::Set { from, to, peers } => {
            let sent = turn.begin(work, Call::SetDesired { from, to, slots, peers }).await?;
            let answer = ports.fleet.set_desired(&turn.group, to).await.map(|()| true);
            return turn.finish(work, &sent, answer, Sizes { before: Some(from), after: Some(to) }).await;
        }
        Resize::Needless => work.record.members.iter_mut().filter(|it| it.tier == tier).for_each(Member::mark_paid),
        Resize::Wait => {
            let reason = Reason::OverDesired { group: turn.group.clone() };
            if let Some(attempt) = &mut work.record.search.attempt {
                attempt.last_error = Some(reason.to_string());
            }
            return turn.leave_queue(work).await.map(|()| Acted::Held(reason));
        }
        Resize::OverMax => {
            let why = Reason::AtMaxSize { group: turn.group, max: snapshot.group.max };
            calls::over_max(&mut work.record, &work.facts, tier, why, &mut work.events);
        }
    }
    work.save().await.map(|()| Acted::Done)
}

async fn wait(work: &mut Work<'_>, tier: Tier, units: i32, queues: bool) -> PortResult<Acted> {
    if queues && work.record.pending.is_none() {
        let now = work.ports.clock.now();
        work.record.pending = Some(Pending { tier, call: Call::Raise { units }, first_sent_at: now, sent_at: now });
        work.save().await?;
    }
    Ok(Acted::Queued(tier))
}

/// An instance of ours is live beyond desired capacity, so the group would soon pick one to terminate.
pub async fn match_desired(work: &mut Work<'_>, tier: Tier) -> PortResult<Acted> {
    // That excess ends by itself, and a raise for it would stay for good.
    if is_swapping_zones(work, tier).await? {
        return Ok(Acted::Held(Reason::Rebalancing { group: work.record.group_name(tier) }));
    }
    if work.facts.sizing(tier).is_some_and(|sizing| !sizing.is_always_leased() && !sizing.has_found_out()) {
        // It is how the call behaves, so the pool's other groups needn't find out the hard way.
        work.events.extend(work.record.tiers().map(|tier| (tier, GroupEvent::MustRaise)));
        work.learn().await;
    }
    raise(work, tier, 0, false).await
}

/// Whether the group is over its desired capacity because AZRebalance has launched an instance, and will end another.
pub async fn is_swapping_zones(work: &Work<'_>, tier: Tier) -> PortResult<bool> {
    let over = |it: &&Snapshot| it.group.rebalances_zones && it.group.shortfall() < 0;
    let Some(Snapshot { group, read_at, .. }) = work.facts.snapshot(tier).filter(over) else { return Ok(false) };
    let swap = work.ports.fleet.zone_rebalance(&group.name, work.facts.now - LONGEST_OVERLAP).await?;
    Ok(swap.is_some_and(|swap| swap.shows_at(*read_at)))
}
