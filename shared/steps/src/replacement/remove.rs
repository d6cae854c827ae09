//! RemoveInstance and ScaleDownOnDemand: the only place where an instance is terminated.

use super::{
    resize,
    turn::{Sizes, Turn},
    work::{Acted, Work},
};
use crate::{gates::recycling, lookup::cluster_unknown, ports::PortResult};
use bailiff_core::{
    cluster::Node,
    drain::balancers::Balancing,
    fleet::Group,
    gate::Urgency,
    ids::InstanceId,
    marks,
    reason::Reason,
    replacement::{
        action::Action,
        facts::NodeLookup,
        member::Member,
        members, plan,
        record::{Call, Loss},
        removal,
    },
};
use std::slice;

pub async fn remove(work: &mut Work<'_>, instance: &InstanceId) -> PortResult<Acted> {
    let Some(member) = work.record.member(instance).cloned() else { return Ok(Acted::Done) };
    let Some(turn) = Turn::ask(work, member.tier).await? else { return Ok(Acted::Queued(member.tier)) };
    let voluntary = member.is_live() && member.urgency() == Urgency::Voluntary;
    let node = work.facts.node(&member).map(|node| &node.name);
    let cleared =
        if voluntary { Some(recycling::clear(work.ports, work.control.cells(), instance, node).await) } else { None };
    work.facts.described = work.ports.fleet.instances(slice::from_ref(instance)).await?;
    let Some(snapshot) = turn.read_for_removal(work, member.urgency()).await? else { return Ok(Acted::Done) };

    // The plan came from an older read. It has to hold for this one too.
    members::presence(&mut work.record, &work.facts, &mut work.events);
    let action = plan::next(&work.record, &work.facts).action;
    if !matches!(action, Some(Action::Remove(id) | Action::ScaleDown(id)) if id == *instance) {
        return work.save().await.map(|()| Acted::Done);
    }
    let objection = match &cleared {
        Some(Ok(_)) => not_empty(work, &member).await,
        Some(Err(why)) => Some(why.clone()),
        None => None,
    };
    if let Some(why) = objection {
        if let Some(member) = work.record.member_mut(instance) {
            member.drain.put_off(why, &work.facts.settings, work.facts.now);
        }
        return work.save().await.map(|()| Acted::Done);
    }
    let permit = match work.facts.gate.permit(member.urgency(), instance.clone()) {
        Ok(permit) => permit,
        Err(reason) => return Ok(Acted::Held(reason)),
    };

    // An instance that AZRebalance has just launched is one too many, so a decrement for it would cost another.
    let is_arrival = work.record.loss == Loss::Arrival && work.record.id == instance.into();
    let decrement = removal::decrements(&work.record, &snapshot.group, &member)
        && !(is_arrival && !voluntary && resize::is_swapping_zones(work, member.tier).await?);
    if decrement && may_be_rebalancing(work, &snapshot.group, &member).await? {
        return Ok(Acted::Waits(Reason::LeftToAws { instance: instance.clone(), group: snapshot.group.name }));
    }
    // It may pick this very instance, whose decrement would then cost a second one.
    if decrement && voluntary && resize::is_swapping_zones(work, member.tier).await? {
        return Ok(Acted::Held(Reason::Rebalancing { group: snapshot.group.name }));
    }
    let before = turn.vouched(&snapshot);
    let after = before.map(|desired| if decrement { desired - member.weight } else { desired });
    work.guard = cleared.and_then(Result::ok);
    let sent = turn.begin(work, Call::Terminate { instance: instance.clone(), decrement }).await?;
    let answer = work.ports.fleet.terminate(&permit, decrement).await;
    turn.finish(work, &sent, answer, Sizes { before, after }).await
}

async fn may_be_rebalancing(work: &Work<'_>, group: &Group, member: &Member) -> PortResult<bool> {
    match removal::may_be_rebalancing(group, member) {
        Some(known) => Ok(known),
        None => Ok(work.ports.fleet.interruptions(&[]).await?.iter().any(|marked| marked.instance == member.instance)),
    }
}

async fn not_empty(work: &Work<'_>, member: &Member) -> Option<Reason> {
    let node = match work.facts.nodes.get(&member.instance) {
        Some(NodeLookup::Absent) => return None,
        Some(NodeLookup::Node(node)) => node,
        Some(NodeLookup::Unknown(reason)) => return Some(reason.clone()),
        None => return Some(cluster_unknown("the Node was not read")),
    };
    match work
        .ports
        .pods
        .on_node(&node.name)
        .await
        .map(|pods| removal::is_still_empty(member, node, pods, work.facts.now))
    {
        Ok(true) => still_a_target(work, node).await.unwrap_or_else(|error| Some(cluster_unknown(error))),
        Ok(false) => Some(Reason::Refilled { node: member.label() }),
        Err(error) => Some(cluster_unknown(error)),
    }
}

/// A drain doesn't wait for load balancers while the node is down, and it may have come up since.
async fn still_a_target(work: &Work<'_>, node: &Node) -> PortResult<Option<Reason>> {
    if node.ready_since <= marks::excluded_at(node) {
        return Ok(None);
    }
    let balancing = Balancing::of(&work.ports.workloads.services().await?, &[], &work.facts.settings);
    let until = balancing.ends_at(node).unwrap_or(work.facts.now + balancing.delay);
    Ok((work.facts.now < until).then(|| Reason::Deregistering { node: node.name.to_string(), until }))
}
