//! What goes wrong in a history, and how it stops.

use crate::{
    DIVERSE, ON_DEMAND, OTHER_SPOT, SPOT, ZONES,
    act::{Act, Copies, Target, WARNING},
    faults::{Faults, Service},
    minutes, seconds,
    setting::{OBSTACLES, THEIRS, one_in},
    world::World,
};
use bailiff_core::{limits::CLOCK_SKEW, marks::SCALE_DOWN_DISABLED};
use bailiff_model::{Market, StateReason, Throttle, Transition};
use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::json;
use std::mem::take;

/// How long things go wrong for.
pub const ROUGH: SignedDuration = minutes(30);

const HOT_KEYS: [&str; 6] = ["open", "open", "control", "memory", "group#spot", "claim#spot"];

pub fn faults(world: &mut World, rng: &mut Rng) {
    let mut level = |levels: [f64; 3], circumstance| {
        let level = levels[rng.usize(..3)];
        if world.has(level > 0.0, circumstance) { level } else { 0.0 }
    };
    let faults = Faults {
        per_call: level([0.0, 0.005, 0.03], "faults at any call"),
        per_size_change: level([0.0, 0.2, 0.5], "faults at calls that change a group"),
        overlap: level([0.0, 0.03, 0.2], "retries that overlap their first try"),
        stale_read: level([0.0, 0.2, 0.7], "stale reads"),
        never_joins: level([0.0, 0.0, 0.3], "new nodes that may never join"),
        unreliable_event: level([0.0, 0.2, 0.6], "events of hooks and stops that are lost, late or repeated"),
        clock_skew: (CLOCK_SKEW / 2).mul_f64(level([0.0, 0.05, 1.0], "clock skew")),
        auto_scaling_limit: world.has(one_in(rng, 8), "low rate limit of Auto Scaling").then(|| Throttle::new(3, 1)),
        lambda_concurrency: world.has(one_in(rng, 8), "Lambda concurrency of 2").then_some(2),
        ..Faults::default()
    };
    world.faults = faults;
    if world.has(one_in(rng, 6), "Cluster Autoscaler") {
        world.start_autoscaler();
    }
}

fn copies(rng: &mut Rng) -> Copies {
    match rng.u8(..10) {
        0 => vec![],
        1 => vec![rng.i64(20..200)],
        2 => vec![0, 0, 0],
        3 => vec![0, rng.i64(0..300)],
        _ => vec![rng.i64(0..3)],
    }
}

pub fn script(world: &mut World, rng: &mut Rng, spot_groups: &[&'static str]) {
    let when = |rng: &mut Rng| seconds(rng.i64(0..ROUGH.as_secs()));
    let any_spot = |rng: &mut Rng| spot_groups[rng.usize(..spot_groups.len())];
    if rng.bool() {
        world.script(SignedDuration::ZERO, Act::Capacity(Market::Spot, None, false));
        world.script(when(rng), Act::Capacity(Market::Spot, None, true));
    }
    // Acts come in bursts, so that they land in the middle of each other's work.
    let meddlers = one_in(rng, 3);
    for _ in 0..rng.u8(1..=2) {
        let start = when(rng) / 2;
        world.script(start, notice(Target::AnyOf(any_spot(rng)), rng));
        for _ in 0..rng.u8(0..7) {
            let (spread, spot) = ([5, 150, 150, 900][rng.usize(..4)], any_spot(rng));
            let at = start + seconds(rng.i64(0..spread));
            let (act, undo) = if meddlers && rng.bool() { (meddling(rng, spot), None) } else { mishap(rng, spot) };
            world.script(at, act);
            if let Some(undo) = undo {
                world.script((at + seconds(rng.i64(30..600))).min(ROUGH), undo);
            }
        }
    }
    for _ in 0..if one_in(rng, 32) { rng.u8(1..=3) } else { 0 } {
        world.script(when(rng) * 2 / 3, Act::Drill(Target::AnyOf(any_spot(rng)), rng.bool()));
    }
}

/// In a pool of three, the best tier is short for longer than the next, whose nodes have troubles of their own.
pub fn among_tiers(world: &mut World, rng: &mut Rng) {
    if !world.groups().contains(&DIVERSE) {
        return;
    }
    let when = |rng: &mut Rng| seconds(rng.i64(0..ROUGH.as_secs()));
    world.script(SignedDuration::ZERO, Act::SellOut(SPOT, true));
    if rng.bool() {
        world.script(when(rng), Act::SellOut(SPOT, false));
    }
    for _ in 0..rng.u8(0..4) {
        let act = match rng.u8(..8) {
            0..=3 => notice(Target::NewIn(DIVERSE), rng),
            4 => Act::Kill(Target::NewIn(DIVERSE), StateReason::SpotReclaim),
            5 => Act::CancelSlots(DIVERSE),
            _ => Act::SellOut(DIVERSE, rng.bool()),
        };
        world.script(when(rng), act);
    }
}

fn notice(target: Target, rng: &mut Rng) -> Act {
    if one_in(rng, 3) { Act::Recommend(target, copies(rng)) } else { Act::Warn(target, copies(rng)) }
}

/// An act, and what ends it.
fn mishap(rng: &mut Rng, spot: &'static str) -> (Act, Option<Act>) {
    let group = if rng.bool() { spot } else { ON_DEMAND };
    let span = seconds(rng.i64(10..200));
    let act = match rng.u8(..31) {
        0..=3 => notice(Target::AnyOf(spot), rng),
        4 | 5 => notice(Target::NewIn(spot), rng),
        6 => Act::Warn(Target::Recommended, copies(rng)),
        7 => Act::Kill(Target::AnyOf(spot), StateReason::SpotReclaim),
        8 => Act::Kill(Target::NewIn(group), StateReason::InternalError),
        9 | 10 => Act::AbortAnExecution,
        11 => Act::Outage(Service::Kubernetes, span),
        12 => Act::Outage(Service::DynamoDb, span),
        13 => Act::Outage(Service::AutoScaling, span),
        14 => Act::Unready(Target::NewIn(group), span * 2),
        15 if rng.bool() => Act::Cordon(if rng.bool() { Target::AnyOf(group) } else { Target::NewIn(group) }),
        15 => Act::DisableScaleDown(if rng.bool() { Target::AnyOf(group) } else { Target::Recommended }),
        16 if rng.bool() => notice(Target::AnyOf(THEIRS), rng),
        16 => Act::Deliver(json!({ "detail-type": WARNING, "detail": {} })),
        17 => return (Act::Pause { all: rng.bool() }, Some(Act::Resume)),
        18 => return (Act::Refresh(group, true), Some(Act::Refresh(group, false))),
        19 => {
            let process = if rng.bool() { "Launch" } else { "Terminate" };
            return (Act::Suspend(group, process, true), Some(Act::Suspend(group, process, false)));
        }
        20 | 21 => {
            let targets = (0..rng.u8(1..=3)).map(|_| Target::AnyOf(if one_in(rng, 3) { ON_DEMAND } else { spot }));
            Act::Maintain(targets.collect(), minutes(rng.i64(0..120)))
        }
        22 => Act::SecondDrainer(Target::Recommended),
        23 => Act::HotKey(HOT_KEYS[rng.usize(..HOT_KEYS.len())], span),
        24 => Act::Protect(if rng.bool() { Target::AnyOf(group) } else { Target::Recommended }),
        25 => Act::Uncordon(Target::Drained),
        26 => Act::Outage(if rng.bool() { Service::Ec2 } else { Service::Ssm }, span),
        _ => {
            let market = if one_in(rng, 3) { Market::OnDemand } else { Market::Spot };
            let zone = rng.bool().then(|| ZONES[rng.usize(..3)]);
            return (Act::Capacity(market, zone, false), Some(Act::Capacity(market, zone, true)));
        }
    };
    (act, None)
}

fn meddling(rng: &mut Rng, spot: &'static str) -> Act {
    let group = if one_in(rng, 3) { ON_DEMAND } else { spot };
    match rng.u8(..14) {
        0..=2 => Act::Resize(group, if rng.bool() { 1 } else { -1 }),
        3 => Act::RaiseMin(group),
        4..=6 => Act::CancelSlots(group),
        7 | 8 => Act::StaleScaleUp(group, seconds(rng.i64(1..60))),
        9 | 10 => Act::ScaleDown(Target::AnyOf(ON_DEMAND)),
        11 | 12 => Act::CancelARecord,
        _ => Act::DeleteGroup(group),
    }
}

/// Faults stop, capacity returns, and people lift what they put in the way.
pub fn calm(world: &mut World) {
    world.tell(|| "The faults stop, capacity returns, and people lift what they put in the way.".into());
    (world.faults, world.autoscaler) = (Faults::default(), None);
    world.change_cloud(|cloud| [Market::Spot, Market::OnDemand].map(|market| cloud.set_capacity(market, None, true)));
    for group in world.groups() {
        let observing = world.checker.observing;
        let protected: Vec<_> =
            world.live(group).into_iter().filter(|it| world.checker.protected.contains_key(it)).collect();
        // A group that is being deleted refuses both.
        let _ = world.change_cloud(|cloud| {
            cloud.set_instance_protection(group, &protected.iter().map(String::as_str).collect::<Vec<_>>(), false)?;
            cloud.update_group(group, |spec| {
                (spec.refresh_in_progress, spec.suspended, spec.sold_out) = Default::default();
                // While we only observe, nobody completes a launch hook, and the group would abandon instances for ever.
                spec.hooks.retain(|hook| !observing || hook.transition == Transition::Terminating);
            })
        });
    }
    world.checker.protected.clear();
    make_room(world);
    // A fallback rightly stays while a scale-in has left its pods no other node.
    for group in [SPOT, OTHER_SPOT] {
        let has_joined = |id: &String| world.checker.machines[id].joined;
        if world.checker.sizes.were_lowered_by_others() && !world.live(group).iter().any(has_joined) {
            let _ = world.change_cloud(|cloud| cloud.update_group(group, |spec| spec.max += 1));
            world.plan(SignedDuration::ZERO, Act::Resize(group, 1));
        }
    }
    OBSTACLES.into_iter().for_each(|workload| world.undeploy(workload));
    for node in take(&mut world.checker.cordoned_by_others) {
        world.cluster.edit_node(&node, |node| {
            node.unschedulable = false;
            node.taints.retain(|taint| taint.value == "bailiff");
        });
        world.checker.uncordoned_by_others.insert(node, world.now);
    }
    for node in take(&mut world.checker.annotated_by_others).into_keys() {
        world.cluster.edit_node(&node, |node| drop(node.annotations.remove(SCALE_DOWN_DISABLED)));
    }
    world.cluster.schedule(world.now);
}

/// A group that others or heavy instances have filled needs room for a return, and one with no fallback for a launch.
pub fn make_room(world: &mut World) {
    for group in world.groups() {
        let crowded = world.cloud.group(group).is_some_and(|it| world.checker.sizes.may_be_crowded(&it.spec));
        if crowded || !world.is_ours(ON_DEMAND) {
            let _ = world.change_cloud(|cloud| cloud.update_group(group, |spec| spec.max += 10));
        }
    }
}
