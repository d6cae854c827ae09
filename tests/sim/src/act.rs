//! What AWS, operators and other controllers do to the world.

use crate::{
    OTHER_SPOT, SPOT, Sim, ZONES, agenda::Due, agents::AgentAct, cells::Cells, events, faults::Service,
    machines::Ending, parking::Parking, runner::FILTER, seconds, upkeep::Upkeep, world::World,
};
use bailiff_core::{
    cluster::{Node, Taint},
    gate::Pause,
    ids::{ExecutionName, InstanceId, NodeName},
    marks::{CORDONED, SCALE_DOWN_DISABLED},
    request::{Cause, Input},
    store::OPEN,
};
use bailiff_model::{Market, StateReason};
use bailiff_steps::{operator, ports::Machine};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// Which instance an act is about, decided when it happens.
#[derive(Clone, Debug)]
pub enum Target {
    Id(String),
    AnyOf(&'static str),
    /// One that the group has launched since the history began, and that nothing has happened to.
    NewIn(&'static str),
    /// One that has had a recommendation.
    Recommended,
    /// One that we have cordoned.
    Drained,
}

/// After how many seconds each copy of an event arrives. With none it is lost.
pub type Copies = Vec<i64>;

#[derive(Clone, Debug)]
pub enum Act {
    Warn(Target, Copies),
    Recommend(Target, Copies),
    /// `bailiff drill`, and whether with `--no-spot`.
    Drill(Target, bool),
    /// It dies with no notice at all.
    Kill(Target, StateReason),
    Deliver(Value),
    /// An event for the filter function.
    Filter(Value),
    /// The function, and its payload.
    Invoke(&'static str, Value),
    Parking(Parking),
    Cells(Cells),
    Upkeep(Upkeep),
    Agent(usize, AgentAct),
    /// AWS Health announces maintenance of these, to begin after the span.
    Maintain(Vec<Target>, SignedDuration),
    /// Another drainer cordons and taints the node, and evicts what it can.
    SecondDrainer(Target),
    Capacity(Market, Option<&'static str>, bool),
    /// The instance types of this group alone run out of spot, or come back.
    SellOut(&'static str, bool),
    Outage(Service, SignedDuration),
    /// Most calls for this partition of the table are throttled.
    HotKey(&'static str, SignedDuration),
    AbortAnExecution,
    Unready(Target, SignedDuration),
    Ready(NodeName),
    Cordon(Target),
    Uncordon(Target),
    DisableScaleDown(Target),
    /// Scale-in protection.
    Protect(Target),
    /// An operator moves desired capacity by this much.
    Resize(&'static str, i32),
    /// An operator sets MinSize to desired capacity.
    RaiseMin(&'static str),
    /// Cluster Autoscaler takes back desired capacity that has no instance.
    CancelSlots(&'static str),
    /// It reads desired capacity now, and writes one more than that after the delay.
    StaleScaleUp(&'static str, SignedDuration),
    SetDesired(&'static str, u32),
    /// It removes the node, unless an annotation forbids that.
    ScaleDown(Target),
    Refresh(&'static str, bool),
    Suspend(&'static str, &'static str, bool),
    DeleteGroup(&'static str),
    Pause {
        all: bool,
    },
    Resume,
    CancelARecord,
}

pub fn event(detail_type: &str, instance: &str, time: Timestamp) -> Value {
    json!({ "source": "aws.ec2", "detail-type": detail_type, "time": time.to_string(), "detail": { "instance-id": instance } })
}

pub const RIVAL_TAINT: &str = "aws-node-termination-handler/rebalance-recommendation";
pub const WARNING: &str = "EC2 Spot Instance Interruption Warning";
pub const RECOMMENDATION: &str = "EC2 Instance Rebalance Recommendation";

impl Sim {
    pub fn act(&self, act: Act) {
        if let Act::Agent(agent, AgentAct::Speak) = act {
            return self.let_speak(agent);
        }
        self.world().note(|| format!("{act:?}"));
        if let Act::Cells(Cells::Cancel) = act {
            return self.cancel_an_isolation();
        }
        let record = match &act {
            Act::Filter(event) => return self.deliver(FILTER, event.clone()),
            Act::Invoke(function, payload) => return self.deliver(function, payload.clone()),
            Act::Pause { .. } | Act::Resume => self.world().telling(&act, |_| Some(None)).flatten(),
            Act::CancelARecord => self.world().telling(&act, World::pick_record),
            _ => return self.world().act(act),
        };
        self.world().count(if record.is_some() { "cancelled record" } else { "pause or resume" });
        let caller = self.caller();
        let lent = caller.clone();
        self.spawn(caller, async move {
            let (ports, now) = (lent.ports(), lent.ports().clock.now());
            if let Act::Pause { all } = act {
                operator::pause(ports.store, Pause::new(all, now)).await?;
            } else if let Some(id) = record {
                operator::cancel(ports.store, ports.workflows, &id, now).await?;
            } else if matches!(act, Act::Resume) {
                operator::resume(ports.store, ports.workflows, now).await?;
            }
            Ok(Value::Null)
        });
    }
}

impl World {
    pub fn plan(&mut self, after: SignedDuration, act: Act) {
        self.agenda.plan(self.now + after, Due::Act(act));
    }

    /// Picks don't draw from the stream of faults, so that a shrunk history's acts still hit the same machines.
    fn choose(&mut self, candidates: Vec<String>) -> Option<String> {
        let salt = self.now.as_microsecond().cast_unsigned() + self.picked.len() as u64;
        let chosen = fastrand::Rng::with_seed(self.seed ^ salt).choice(candidates)?;
        self.picked.push(chosen.clone());
        Some(chosen)
    }

    fn pick_record(&mut self) -> Option<String> {
        let id = self.choose(self.partition(OPEN).map(|item| item.key.sk.clone()).collect())?;
        self.note_cancellation();
        Some(id)
    }

    pub(crate) fn pick(&mut self, target: &Target) -> Option<String> {
        let recommended = |id: &String| self.cloud.instance(id).is_some_and(|it| it.recommended_at.is_some());
        let drained = |id: &String| self.node_of(id).is_some_and(|node| self.checker.cordoned_by_us.contains(&node));
        let all = || self.groups().into_iter().flat_map(|group| self.live(group));
        let candidates: Vec<String> = match target {
            Target::Id(id) => vec![id.clone()],
            Target::AnyOf(group) => self.live(group),
            Target::NewIn(group) => {
                self.live(group).into_iter().filter(|id| self.checker.is_new_and_sound(id)).collect()
            }
            Target::Recommended => [SPOT, OTHER_SPOT].iter().flat_map(|it| self.live(it)).filter(recommended).collect(),
            Target::Drained => all().filter(drained).collect(),
        };
        self.choose(candidates)
    }

    pub(crate) fn pick_node(&mut self, target: &Target) -> Option<(String, NodeName)> {
        let id = self.pick(target)?;
        self.node_of(&id).map(|node| (id, node))
    }

    /// `None` where the act finds nothing to act on.
    fn try_act(&mut self, act: Act) -> Option<()> {
        let now = self.now;
        match act {
            Act::Warn(target, copies) => {
                let id = self.pick(&target)?;
                self.cloud.instance(&id).filter(|instance| instance.warning.is_none())?;
                self.change_cloud(|cloud| cloud.warn(&id, now)).ok()?;
                self.send(WARNING, &id, &target, &copies);
            }
            Act::Recommend(target, copies) => {
                let id = self.pick(&target)?;
                self.change_cloud(|cloud| cloud.recommend_rebalance(&id)).ok()?;
                self.send(RECOMMENDATION, &id, &target, &copies);
            }
            Act::Drill(target, no_spot) => {
                let id = self.pick(&target)?;
                self.note_cause(&id);
                self.plan(
                    SignedDuration::ZERO,
                    Act::Deliver(json!(Input::request(&InstanceId::new(id), Cause::Drill { no_spot }, now))),
                );
                self.count("drill");
            }
            Act::Kill(target, reason) => {
                let id = self.pick(&target)?;
                self.change_cloud(|cloud| cloud.kill(&id, reason)).ok()?;
                self.count("instance dead with no notice");
            }
            Act::Deliver(event) => {
                let name = ExecutionName::new(format!("event-{}", self.executions.len()));
                self.start_execution(Machine::SpotGuard, name, event);
            }
            Act::Maintain(targets, span) => {
                let ids: Vec<String> = targets.iter().filter_map(|target| self.pick(target)).collect();
                ids.iter().for_each(|id| self.schedule_event(id, span));
                self.plan(seconds(1), Act::Deliver(events::scheduled_change(&ids, now + span, now)));
                self.count("scheduled maintenance");
            }
            Act::SecondDrainer(target) => {
                let (_, node) = self.pick_node(&target)?;
                let taint = Taint {
                    key: RIVAL_TAINT.into(),
                    value: "event".into(),
                    effect: "NoSchedule".into(),
                    added_at: None,
                };
                self.cluster.close_node(&node, now, |node| {
                    node.unschedulable = true;
                    node.taints.retain(|it| it.key != taint.key);
                    node.taints.push(taint);
                });
                for pod in self.cluster.pods_on(&node).filter(|pod| pod.must_move()).cloned().collect::<Vec<_>>() {
                    if self.refusal(&pod.id.uid).is_none() {
                        self.delete_pod(&pod.id.uid, None);
                    }
                }
                self.checker.cordoned_by_others.insert(node);
                self.count("second drainer");
            }
            Act::Capacity(market, zone, on) => {
                self.change_cloud(|cloud| cloud.set_capacity(market, zone, on));
                self.count("capacity coming or going");
            }
            Act::SellOut(group, sold_out) => {
                let pools = ZONES.into_iter().filter(|_| sold_out).map(|zone| (Market::Spot, zone.to_owned()));
                self.change_cloud(|cloud| cloud.update_group(group, |spec| spec.sold_out = pools.collect())).ok()?;
                self.count("one group's capacity coming or going");
            }
            Act::Outage(service, span) => drop(self.faults.outages.insert(service, now + span)),
            Act::HotKey(partition, span) => self.faults.hot_key = Some((partition, now + span)),
            Act::AbortAnExecution => {
                let running = self.executions.iter().filter(|(_, it)| it.ended.is_none());
                let name = self.rng.choice(running.map(|(name, _)| name.clone()).collect::<Vec<_>>())?;
                self.end_execution(&name, Ending::Aborted);
                self.note_fault("aborted execution");
            }
            Act::Unready(target, span) => {
                let (id, node) = self.pick_node(&target)?;
                self.note_cause(&id);
                self.set_ready(&node, false);
                self.plan(span, Act::Ready(node));
                self.count("node not Ready");
            }
            Act::Ready(node) => {
                self.cloud.instance(&self.cluster.nodes.get(&node)?.instance).filter(|it| !it.is_off())?;
                self.set_ready(&node, true);
            }
            Act::Cordon(target) => {
                // On a node that carries our mark, a second cordon leaves no trace.
                let is_open = |node: &Node| {
                    !node.unschedulable && !node.annotations.contains_key(CORDONED) && !crate::parking::is_parked(node)
                };
                let (_, node) = self.pick_node(&target).filter(|(_, node)| is_open(&self.cluster.nodes[node].node))?;
                self.cluster.close_node(&node, now, |node| node.unschedulable = true);
                self.checker.cordoned_by_others.insert(node);
                self.count("someone else's mark");
            }
            Act::Uncordon(target) => {
                let (_, node) =
                    self.pick_node(&target).filter(|(_, it)| !self.checker.cordoned_by_others.contains(it))?;
                self.cluster.nodes[&node].node.unschedulable.then_some(())?;
                self.cluster.edit_node(&node, |node| node.unschedulable = false);
                self.cluster.schedule(now);
                self.checker.uncordoned_by_others.insert(node, now);
                self.count("our cordon lifted by an operator");
            }
            Act::Protect(target) => {
                let id = self.pick(&target)?;
                let group = self.cloud.instance(&id)?.group.clone();
                self.change_cloud(|cloud| cloud.set_instance_protection(&group, &[&id], true)).ok()?;
                self.checker.protected.entry(id).or_insert(now);
                self.count("protected instance");
            }
            Act::DisableScaleDown(target) => {
                let (_, node) = self.pick_node(&target).filter(|(_, node)| !self.is_scale_down_disabled(node))?;
                self.cluster
                    .edit_node(&node, |node| drop(node.annotations.insert(SCALE_DOWN_DISABLED.into(), "true".into())));
                self.checker.annotated_by_others.insert(node, now);
                self.count("someone else's mark");
            }
            Act::Refresh(group, on) => {
                self.change_cloud(|cloud| cloud.update_group(group, |spec| spec.refresh_in_progress = on)).ok()?;
                self.count("instance refresh");
            }
            Act::Suspend(group, process, on) => {
                let change = |spec: &mut bailiff_model::GroupSpec| {
                    spec.suspended.retain(|it| it != process);
                    spec.suspended.extend(on.then(|| process.to_owned()));
                };
                self.change_cloud(|cloud| cloud.update_group(group, change)).ok()?;
                self.checker.suspended.extend((process == "Terminate").then(|| group.into()));
                self.count("suspended process");
            }
            Act::Agent(agent, act) => self.play_agent(agent, act)?,
            Act::Parking(act) => self.play_parking(act)?,
            Act::Cells(act) => self.play_cells(act)?,
            Act::Upkeep(act) => self.play_upkeep(act)?,
            other => self.meddle(other)?,
        }
        Some(())
    }

    /// The acts that change a group's size.
    fn meddle(&mut self, act: Act) -> Option<()> {
        let (name, done) = match act {
            Act::Resize(group, by) => {
                let desired = u32::try_from(self.desired(group) + by).ok()?;
                ("operator's resize", self.change_cloud(|cloud| cloud.set_desired_capacity(group, desired)))
            }
            Act::RaiseMin(group) => (
                "operator's resize",
                self.change_cloud(|cloud| cloud.update_group(group, |spec| spec.min = spec.desired)),
            ),
            Act::CancelSlots(group) => {
                let live =
                    Some(self.cloud.live_capacity(group)).filter(|live| live.cast_signed() < self.desired(group))?;
                (
                    "slot cancelled by Cluster Autoscaler",
                    self.change_cloud(|cloud| cloud.set_desired_capacity(group, live)),
                )
            }
            Act::StaleScaleUp(group, delay) => {
                self.plan(delay, Act::SetDesired(group, self.desired(group).cast_unsigned() + 1));
                return Some(());
            }
            Act::SetDesired(group, desired) => (
                "stale write by Cluster Autoscaler",
                self.change_cloud(|cloud| cloud.set_desired_capacity(group, desired)),
            ),
            Act::ScaleDown(target) => {
                let (id, _) = self.pick_node(&target).filter(|(_, node)| !self.is_scale_down_disabled(node))?;
                self.cloud.instance(&id).filter(|it| it.is_live())?;
                ("node removed by others", self.change_cloud(|cloud| cloud.terminate_in_group(&id, true)).map(drop))
            }
            Act::DeleteGroup(group) => ("deleted group", self.change_cloud(|cloud| cloud.delete_group(group, true))),
            _ => return None,
        };
        done.ok().map(|()| self.count(name))
    }

    fn act(&mut self, act: Act) {
        if self.telling(&act, |world| world.try_act(act.clone())).is_none() {
            self.note(|| "  which changed nothing".into());
        }
    }

    fn is_scale_down_disabled(&self, node: &NodeName) -> bool {
        self.cluster.nodes[node].node.annotations.contains_key(SCALE_DOWN_DISABLED)
    }

    fn send(&mut self, detail_type: &str, id: &str, target: &Target, copies: &[i64]) {
        let overtaken = detail_type == RECOMMENDATION && copies.iter().any(|delay| *delay > 60);
        let circumstances = [
            (copies.is_empty(), "lost event"),
            (copies.len() > 1, "duplicate event"),
            (copies.iter().any(|delay| *delay > 30), "late event"),
            (matches!(target, Target::NewIn(_)), "replacement interrupted"),
        ];
        for (_, name) in circumstances.into_iter().filter(|(holds, _)| *holds) {
            self.count(name);
        }
        for delay in copies {
            self.plan(seconds(*delay), Act::Deliver(event(detail_type, id, self.now)));
        }
        if overtaken && self.rng.bool() {
            self.count("reordered events");
            self.plan(seconds(5), Act::Warn(Target::Id(id.into()), vec![0]));
        }
    }
}
