//! Parking's part in the world: what operators and Karpenter do, and what a history adds for it.

use crate::{
    ON_DEMAND, SPOT, Sim,
    act::{Act, Target},
    check::{PROGRESS_BOUND, Promise},
    cluster::Workload,
    controllers::Controller,
    minutes, seconds,
    world::World,
};
use bailiff_core::{
    cluster::{Node, Pod},
    config::ShredderSettings,
    ids::NodeName,
    marks,
    workload::{Kind, NodeClaim},
};
use bailiff_steps::shredder::Request;
use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::{Value, json};

pub const STATUS: &str = "shredder.ethos.adobe.net/upgrade-status";
pub const EXPIRY: &str = "shredder.ethos.adobe.net/parked-node-expires-on";
pub const ALLOW_EVICTION: &str = "shredder.ethos.adobe.net/allow-eviction";
pub const DETECTED: &str = "retire";

#[derive(Clone, Debug)]
pub enum Parking {
    /// `bailiff park`.
    Park(Target, Option<SignedDuration>),
    /// `bailiff unpark`, of any parked node.
    Unpark,
    /// Someone labels the node as parked and does nothing else, or gives it another expiry.
    Label(Target, Expiry),
    /// The node gets the label that the detector looks for.
    Flag(Target),
    Drift(Target),
    NewTemplate(&'static str),
    /// The schedule fires once more.
    ExtraPass,
}

#[derive(Clone, Debug)]
pub enum Expiry {
    In(SignedDuration),
    Text(&'static str),
}

pub fn is_parked(node: &Node) -> bool {
    node.labels.get(STATUS).is_some_and(|status| status == "parked")
}

impl World {
    pub(crate) fn play_parking(&mut self, act: Parking) -> Option<()> {
        let (name, request) = match act {
            Parking::Park(target, ttl) => (
                "node parked by an operator",
                json!(Request::Park { nodes: vec![self.pick_node(&target)?.1], ttl, reason: None }),
            ),
            Parking::Unpark => {
                let parked = self.parked_nodes();
                ("node unparked by an operator", json!(Request::Unpark { nodes: vec![self.rng.choice(parked)?] }))
            }
            Parking::ExtraPass => ("two passes at once", json!({})),
            Parking::Label(target, expiry) => {
                return self.pick_node(&target).map(|(_, node)| self.label_as_parked(&node, &expiry));
            }
            Parking::Flag(target) => {
                let (_, node) = self.pick_node(&target)?;
                self.cluster.edit_node(&node, |node| drop(node.labels.insert(DETECTED.into(), "soon".into())));
                return Some(());
            }
            Parking::Drift(target) => {
                let (_, node) = self.pick_node(&target)?;
                self.cluster.claims.push(NodeClaim { node, drifted: true, disruption: None });
                return Some(());
            }
            Parking::NewTemplate(group) => {
                self.count("new launch template");
                return self.change_cloud(|cloud| cloud.update_group(group, |spec| spec.template_version += 1)).ok();
            }
        };
        self.count(name);
        self.plan(SignedDuration::ZERO, Act::Invoke(crate::SHREDDER, request));
        Some(())
    }

    pub fn parked_nodes(&self) -> Vec<NodeName> {
        self.cluster.nodes.values().filter(|it| is_parked(&it.node)).map(|it| it.node.name.clone()).collect()
    }

    pub fn label_as_parked(&mut self, name: &NodeName, expiry: &Expiry) {
        let (kind, expiry) = match expiry {
            Expiry::In(span) => ("node parked by others", format!("{}.36", (self.now + *span).as_second())),
            Expiry::Text(text) => ("implausible expiry", (*text).to_owned()),
        };
        self.count(kind);
        self.cluster
            .edit_node(name, |node| node.labels.extend([(STATUS.into(), "parked".into()), (EXPIRY.into(), expiry)]));
        self.note_relabelling(name);
    }

    fn unpark_by_hand(&mut self, name: &NodeName) {
        self.cluster.edit_node(name, |node| {
            node.labels.retain(|key, _| key != STATUS && key != EXPIRY);
            node.taints.retain(|taint| taint.key != STATUS);
            node.unschedulable = marks::is_forced(node) || node.annotations.contains_key(marks::CORDONED);
        });
        if !self.cluster.nodes[name].node.unschedulable {
            self.checker.uncordoned_by_others.insert(name.clone(), self.now);
        }
        self.note_relabelling(name);
    }

    /// A parked node that should be empty or gone by now, and isn't.
    fn unshredded(&self) -> Option<NodeName> {
        let settings = self.checker.config.shredder.as_ref()?;
        // With every node parked and none replaced, a member has nowhere to go, and expiry waits for its cell.
        let has_room = self.cluster.nodes.values().any(|it| it.node.is_serving());
        let is_due = |pod: &Pod| pod.must_move() && (has_room || !pod.labels.contains_key(crate::cells::CELL));
        let tenanted = |name: &NodeName| self.cluster.pods_on(name).any(is_due);
        self.parked_nodes().into_iter().find(|name| settings.replace || tenanted(name))
    }
}

pub fn workloads(world: &mut World, rng: &mut Rng) {
    let kinds = [Kind::Deployment, Kind::StatefulSet, Kind::Rollout(ShredderSettings::default().rollouts_version)];
    world.offer(Workload::new("guarded", 2).with_budget(0).controlled_by(kinds[rng.usize(..3)].clone()));
    let awkward = Controller { strategy: "Recreate", paused: rng.bool(), ..Controller::new(Kind::Deployment) };
    world.offer(Workload { controller: Some(awkward), ..Workload::new("awkward", 1).with_budget(rng.usize(..2)) });
    let labels = [(ALLOW_EVICTION.into(), "false".into())].into();
    world.offer(Workload { labels, ..Workload::new("exempt", 1).controlled_by(Kind::Deployment) });
}

pub fn section(observing: bool, rng: &mut Rng) -> Value {
    json!({
        "mode": if observing { "observe" } else { "enforce" },
        "ParkedNodeTTL": "8m",
        "RollingRestartThreshold": (["0", "0.3", "1"][rng.usize(..3)]),
        "MaxParkedNodes": rng.u8(1..=2),
        "EnableNodeLabelDetection": true,
        "NodeLabelsToDetect": [DETECTED],
        "EnableKarpenterDriftDetection": true,
        "EnableLaunchTemplateDetection": true,
        "ReplaceParkedNodes": rng.bool(),
    })
}

pub fn script(world: &mut World, rng: &mut Rng, rough: SignedDuration) {
    for _ in 0..rng.u8(1..=4) {
        let group = if rng.u8(..5) == 0 { ON_DEMAND } else { SPOT };
        let target = if rng.u8(..5) == 0 { Target::NewIn(group) } else { Target::AnyOf(group) };
        let (at, span) = (seconds(rng.i64(0..rough.as_secs())), seconds(rng.i64(30..900)));
        let act = match rng.u8(..12) {
            0..=2 => Parking::Park(target, rng.bool().then_some(span)),
            3 | 4 => Parking::Label(target, Expiry::In(span - minutes(2))),
            5 => Parking::Label(target, Expiry::Text(["0", "20260105", "NaN", "1767603600000", ""][rng.usize(..5)])),
            6..=8 => Parking::Flag(target),
            9 | 10 => Parking::Drift(target),
            _ => Parking::NewTemplate(group),
        };
        world.script(at, Act::Parking(act));
        let after =
            if rng.bool() { vec![Parking::ExtraPass; 2] } else { vec![Parking::Unpark; usize::from(rng.bool())] };
        after.into_iter().for_each(|act| world.script((at + span / 2).min(rough), Act::Parking(act)));
    }
}

/// Once faults have stopped, every parked node empties, and with ReplaceParkedNodes goes. The others
/// are then unparked, since Spot Guard may need their room to settle.
pub fn finish(sim: &Sim, mut document: Value) {
    document["shredder"].as_object_mut().expect("a section").retain(|key, _| !key.starts_with("Enable"));
    sim.world().configure(&document.to_string());
    sim.run_for(minutes(3));
    let parked = sim.world().parked_nodes();
    for name in parked {
        let world = &mut *sim.world();
        if world.checker.observing || world.expiry_of(&name).is_none() {
            world.unpark_by_hand(&name);
        }
    }
    // Budgets that allow nothing can hold up a return, and with it the replacement of a parked node.
    sim.run_until(minutes(15), |world| world.unshredded().is_none());
    ["guarded", "awkward"].into_iter().for_each(|workload| sim.world().undeploy(workload));
    sim.run_until(PROGRESS_BOUND, |world| world.unshredded().is_none());
    let world = &mut *sim.world();
    if let Some(name) = world.unshredded() {
        world.violate(Promise::Progress, format!("{name} is still parked, and not done with"));
    }
    world.parked_nodes().iter().for_each(|name| world.unpark_by_hand(name));
    world.cluster.schedule(world.now);
}
