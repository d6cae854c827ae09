//! When a member may be drained and removed, and whether desired capacity goes down with it.

use super::{
    action::{Action, Plan},
    facts::Facts,
    member::{Member, Presence, Role},
    outcome::Outcome,
    record::Record,
    search,
};
use crate::{
    capacity::pool::HOME,
    cluster::{Node, Pod},
    drain::{
        order,
        state::{DrainState, Snag},
    },
    fleet::Group,
    gate::Urgency,
    reason::Reason,
};
use jiff::{SignedDuration, Timestamp};

/// How long AWS gets to take out an instance that is its to take, before we remove it by id.
const LEFT_TO_AWS: SignedDuration = SignedDuration::from_mins(10);

/// Whether the member is a fallback, whose removal is a return to a better tier.
pub fn is_return(member: &Member) -> bool {
    member.tier != HOME && member.role == Role::Keep
}

/// Without a decrement the group launches a successor. That is right only where we have no other.
pub fn decrements(record: &Record, group: &Group, member: &Member) -> bool {
    let raised = record.book(member.tier).is_some_and(|book| book.net() > 0);
    // One that only overlaps its successor has no unit of its own to take to the fallback.
    let overlaps = record.has_enough(HOME) && record.open_units(HOME) < 0;
    let moved = member.tier == HOME && record.kept_below(HOME).next().is_some() && !overlaps;
    let paid_for = record.open_units(member.tier) >= 0 || group.capacity_rebalance || group.is_weighted();
    // AWS may have launched for it too, on a notice that we never acted on. That instance is then our surplus.
    let was_recommended = member.notice.as_ref().is_some_and(|notice| notice.after_recommendation);
    let launches = group.shortfall() < 0 || (was_recommended && !member.is_at_risk());
    let doubled = group.capacity_rebalance && launches && member.role == Role::Doomed;
    (raised || moved) && paid_for && !doubled && group.desired - member.weight >= group.min
}

/// Whether a healthy member is due to go, but its group would only launch another.
pub fn is_held_by_min(record: &Record, facts: &Facts, member: &Member) -> bool {
    let due = member.role == Role::Surplus || (is_return(member) && is_covered(record, member, |it| facts.node(it)));
    due && member.is_live() && facts.group(member.tier).is_some_and(|group| !decrements(record, group, member))
}

/// Whether the member's pods have a node to go to, or it carries no load that we answer for.
pub fn is_covered<'a>(record: &Record, member: &Member, node_of: impl Fn(&Member) -> Option<&'a Node>) -> bool {
    let never_served = member.role == Role::Failed && !member.has_joined();
    // After a scale-in there is nothing to wait for, and the fit check alone decides.
    let unwanted = record.home.need == 0 && (member.role == Role::Surplus || is_return(member));
    let mut tiers = if is_return(member) { HOME..member.tier } else { record.tiers() };
    never_served || unwanted || member.goes_first() || tiers.any(|tier| record.covers(tier, &node_of))
}

/// What forbids voluntary work on the member now, going by the record, the groups and the Nodes.
pub fn objection(record: &Record, facts: &Facts, member: &Member) -> Option<Reason> {
    if let Err(reason) = facts.gate.may_remove(Urgency::Voluntary) {
        return Some(reason);
    }
    let Some(group) = facts.group(member.tier).filter(|_| record.cancelled_at.is_none()) else {
        return Some(Reason::NothingLeft);
    };
    if !is_covered(record, member, |it| facts.node(it)) {
        return Some(Reason::Uncovered { node: member.label() });
    }
    if group.terminate_suspended {
        return Some(Reason::Suspended { group: group.name.clone(), process: "Terminate".into() });
    }
    if member.is_protected_in(group) {
        return Some(Reason::ScaleInProtected { instance: member.instance.clone() });
    }
    is_held_by_min(record, facts, member).then(|| Reason::AtMinSize { group: group.name.clone(), min: group.min })
}

/// Stops voluntary drains whose conditions no longer hold.
pub fn stop_unsafe_drains(record: &mut Record, facts: &Facts) {
    for at in 0..record.members.len() {
        let member = &record.members[at];
        let being_removed = record.being_removed() == Some(&member.instance);
        if !member.is_draining_voluntarily() || being_removed {
            continue;
        }
        let gone = (!member.is_live()).then(|| Reason::Gone { instance: member.instance.clone() });
        if let Some(why) = gone.or_else(|| objection(record, facts, member)) {
            record.members[at].drain.state = DrainState::Deferred { until: facts.now, why };
        }
    }
}

/// What comes next for a member that has to go.
pub fn plan(record: &Record, facts: &Facts, member: &Member) -> Plan {
    let Some(group) = facts.group(member.tier) else { return Plan::wait(Outcome::Blocked, Reason::NothingLeft) };
    let left_to_aws = |since: Timestamp| {
        let reason = Reason::LeftToAws { instance: member.instance.clone(), group: group.name.clone() };
        (facts.now < since + LEFT_TO_AWS).then(|| Plan::wait(Outcome::AwaitingDrain, reason))
    };
    let rebalanced = facts.rebalances(member.tier) && member.is_at_risk();
    let draining = || {
        let reason = member.drain.blocker(member.label()).unwrap_or_else(|| Reason::Draining { node: member.label() });
        Plan::wait(Outcome::AwaitingDrain, reason)
    };
    match (member.presence, member.cutoff()) {
        (Presence::Out, _) => draining(),
        (Presence::Off { since }, _) => left_to_aws(since).unwrap_or_else(|| remove(facts, group, member)),
        (_, Some(cutoff)) => {
            // With nothing launched yet, removing it now would leave the choice of zone and market to the group.
            let unanswered = !decrements(record, group, member)
                && record.kept_below(member.tier).next().is_none()
                && search::wanted(record, facts).is_some_and(|want| record.open_units(want.tier) <= 0);
            if facts.now < cutoff && (!member.drain.is_done() || unanswered) {
                draining().no_later_than(cutoff)
            } else {
                left_to_aws(cutoff).filter(|_| rebalanced).unwrap_or_else(|| remove(facts, group, member))
            }
        }
        (_, None) if rebalanced && member.drain.is_done() => left_to_aws(facts.now).unwrap_or_else(draining),
        (_, None) => voluntary(record, facts, group, member),
    }
}

fn voluntary(record: &Record, facts: &Facts, group: &Group, member: &Member) -> Plan {
    if let Some(reason) = objection(record, facts, member) {
        return Plan::wait(Outcome::Blocked, reason);
    }
    let (node, instance) = (member.label(), member.instance.clone());
    // One that is still starting may take on pods at any moment, so it is drained once it has a Node.
    if !member.has_joined() && member.role != Role::Failed {
        return Plan::wait(Outcome::Joining, Reason::Joining { instance });
    }
    match &member.drain.state {
        DrainState::AwaitingTenants { until } if facts.now < *until => {
            Plan::wait(Outcome::Blocked, Reason::Shredding { node }).until(*until)
        }
        DrainState::Deferred { until, why } | DrainState::Detaching { until, why, .. } if facts.now < *until => {
            let reason = Reason::DrainPutOff { node, retry_at: *until, why: Box::new(why.clone()) };
            Plan::wait(Outcome::Blocked, reason).until(*until)
        }
        DrainState::Deregistering { until } if facts.now < *until => {
            Plan::wait(Outcome::AwaitingDrain, Reason::Deregistering { node, until: *until }).until(*until)
        }
        DrainState::Evicting { progress, .. } => {
            Plan::act(Action::Drain(instance), progress.clone().unwrap_or(Reason::Draining { node }))
        }
        DrainState::Done { .. } => remove(facts, group, member),
        _ => Plan::act(Action::Prepare(instance), Reason::ReadyToDrain { node }),
    }
}

fn remove(facts: &Facts, group: &Group, member: &Member) -> Plan {
    let instance = member.instance.clone();
    let blocked = |reason| Plan::wait(Outcome::Blocked, reason);
    if let Err(reason) = facts.gate.may_remove(member.urgency()) {
        return blocked(reason);
    }
    if group.terminate_suspended {
        return blocked(Reason::Suspended { group: group.name.clone(), process: "Terminate".into() });
    }
    if facts.is_launching(member) {
        return blocked(Reason::StillLaunching { instance, group: group.name.clone() });
    }
    if let Some(Snag::Refused { until, why }) = &member.drain.snag
        && facts.now < *until
    {
        return blocked(why.clone()).until(*until);
    }
    let reason = Reason::Removing { instance: instance.clone(), group: group.name.clone() };
    Plan::act(if is_return(member) { Action::ScaleDown(instance) } else { Action::Remove(instance) }, reason)
}

/// Someone may have uncordoned the node since its drain ended.
pub fn is_still_empty(member: &Member, node: &Node, mut pods: Vec<Pod>, now: Timestamp) -> bool {
    member.drain.returners.take_out(&mut pods);
    node.unschedulable && order::is_empty(&pods, now)
}

/// Whether Capacity Rebalancing may be launching for the member, on a notice that we haven't heard. After a decrement the
/// group would then hold one too many, and pick a victim. `None` where only EC2's list of interruptions can tell.
pub fn may_be_rebalancing(group: &Group, member: &Member) -> Option<bool> {
    if !group.capacity_rebalance || !member.is_live() || member.is_at_risk() {
        return Some(false);
    }
    // No call shows a recommendation, but the overlap that follows one does show, and soon ends.
    (member.urgency() == Urgency::Voluntary && group.shortfall() < 0 && !group.is_weighted()).then_some(true)
}
