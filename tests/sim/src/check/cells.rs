//! The promise of quorum. Cells are worked out here from the workloads and the requests, never from the table.

use super::{Knowledge, Promise};
use crate::{
    agents::BROKER,
    cells::{CELL, MIN, MORE_CELLS},
    cluster::Running,
    machines::Ending,
    seconds,
    world::World,
};
use bailiff_core::{
    cluster::{NodePatch, Pod},
    ids::{CellId, ExecutionName, NodeName, PodUid},
    labels::Labels,
    limits::PASS_TIMEOUT,
    marks::ISOLATING,
};
use bailiff_steps::ports::Machine;
use jiff::Timestamp;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Quorums {
    requests: Vec<(Machine, ExecutionName, Value)>,
    /// The instances that someone asked to isolate, and whether with an override.
    isolated: BTreeMap<String, bool>,
    /// When each node last gained or lost the mark of an isolation.
    marked: BTreeMap<NodeName, Timestamp>,
    /// The members that we removed by choice.
    removed: BTreeSet<PodUid>,
}

/// How the members really were when an invocation listed them. Any may fail, or come up, just after.
#[derive(Default)]
pub struct Sighting {
    serving: BTreeMap<PodUid, (String, String)>,
    stopped: BTreeSet<PodUid>,
}

pub(crate) fn cell_names<'a>(labels: &'a Labels, annotations: &'a Labels) -> impl Iterator<Item = &'a str> {
    let more = annotations.get(MORE_CELLS).into_iter().flat_map(|names| names.split(',')).map(str::trim);
    labels.get(CELL).map(|first| more.chain([first.as_str()])).into_iter().flatten()
}

pub(crate) fn is_member(running: &Running) -> bool {
    running.pod.labels.contains_key(CELL) || running.workload == BROKER
}

impl World {
    pub(crate) fn note_request(&mut self, machine: Machine, name: &ExecutionName, input: &Value) {
        let input = input.get("detail").unwrap_or(input);
        if let Some(node) = input["node"].as_str() {
            let instance = self.cluster.nodes.get(&NodeName::new(node)).map_or(node, |it| &it.instance).to_owned();
            *self.checker.quorums.isolated.entry(instance.clone()).or_default() |= input["override"].is_string();
            self.note_cause(&instance);
        }
        self.checker.quorums.requests.push((machine, name.clone(), input.clone()));
    }

    pub(crate) fn note_sighting(&self, sighting: &mut Sighting) {
        for (uid, running) in self.cluster.pods.iter().filter(|(_, it)| is_member(it)) {
            if self.serves(running) {
                sighting.serving.insert(uid.clone(), (running.workload.clone(), running.pod.id.name.clone()));
            } else if !self.may_be_running(running) {
                sighting.stopped.insert(uid.clone());
            }
        }
    }

    pub(crate) fn instance_under(&self, pod: &Pod) -> Option<&str> {
        Some(&self.cluster.nodes.get(pod.node.as_ref()?)?.instance)
    }

    pub(crate) fn is_on(&self, instance: &str) -> bool {
        self.cloud.instance(instance).is_some_and(|it| !it.is_off())
    }

    /// A member behind a partition still runs, so removing it is a loss. Yet it makes nobody else's quorum.
    fn may_be_running(&self, running: &Running) -> bool {
        running.pod.deleted_by.is_none()
            && running.ready_at.is_some_and(|at| at <= self.now)
            && self.instance_under(&running.pod).is_some_and(|instance| self.is_on(instance))
    }

    fn serves(&self, running: &Running) -> bool {
        self.cluster.is_healthy(running, self.now) && self.counts_as_caught_up(running)
    }

    fn enforced_cells<'a>(&'a self, labels: &'a Labels, annotations: &'a Labels) -> impl Iterator<Item = &'a str> {
        let enforced = |name: &&str| self.checker.config.cells.enforces(&CellId::new(format!("default/{name}")));
        cell_names(labels, annotations).filter(enforced)
    }

    pub(super) fn is_overridden(&self, instance: &str) -> bool {
        self.checker.quorums.isolated.get(instance) == Some(&true)
    }

    /// Whether there is time to ask: it isn't going at all, or one of our terminate hooks holds it.
    fn can_wait(&self, instance: &str, pod: &Pod) -> bool {
        !self.is_forced(instance) || self.is_held_by_a_hook(instance, seconds(pod.grace_seconds + 30))
    }

    /// For a removal that is about to take effect.
    pub(crate) fn check_quorum(&mut self, uid: &PodUid, known: &Knowledge) {
        let Some(running) = self.cluster.pods.get(uid).filter(|it| is_member(it)) else { return };
        let pod = &running.pod;
        if !self.instance_under(pod).is_some_and(|it| self.can_wait(it, pod) && !self.is_overridden(it)) {
            return;
        }
        let matters = self.may_be_running(running) && !known.sighting.stopped.contains(uid);
        let mut seats: BTreeSet<(&str, &str)> = BTreeSet::new();
        let serving = self.cluster.pods.values().filter(|it| self.serves(it));
        seats.extend(serving.map(|it| (it.workload.as_str(), it.pod.id.name.as_str())));
        let sighted = known.sighting.serving.iter().filter(|(uid, _)| !self.checker.quorums.removed.contains(*uid));
        seats.extend(sighted.map(|(_, (workload, seat))| (workload.as_str(), seat.as_str())));
        let breach = self.enforced_cells(&pod.labels, &pod.annotations).filter(|_| matters).find_map(|cell| {
            let in_cell = self.cluster.workloads.values();
            let sets: Vec<_> =
                in_cell.filter(|it| cell_names(&it.labels, &it.annotations).any(|it| it == cell)).collect();
            let annotated = sets.iter().filter_map(|it| it.annotations.get(MIN)?.parse().ok()).max();
            let min = annotated.unwrap_or(sets.iter().map(|it| it.replicas).sum::<usize>().saturating_sub(1));
            let others = seats.iter().filter(|(of, seat)| *seat != pod.id.name && sets.iter().any(|it| it.name == *of));
            let left = others.count();
            (left < min).then(|| format!("removed {}, which leaves {cell} with {left} of the {min} it needs", pod.id))
        });
        let serving = seats.iter().map(|(_, seat)| *seat).collect();
        let breach = breach.or_else(|| self.advertised_breach(&pod.id.name, &serving).filter(|_| matters));
        self.count(if running.workload == BROKER { "advertised member moved" } else { "member moved" });
        self.checker.quorums.removed.insert(uid.clone());
        breach.into_iter().for_each(|what| self.violate(Promise::Quorum, what));
    }

    /// The cell for which it was accepted as a juror, unless its owner has asked to let it go.
    fn declared_on(&self, instance: &str) -> Option<&str> {
        let requests = &self.checker.quorums.requests;
        requests.iter().find_map(|(_, name, input)| {
            let (cell, accepted) = (input["cell"].as_str()?, &self.executions[name]);
            let named =
                input["to"] == instance || input["jurors"].as_array().is_some_and(|it| it.contains(&instance.into()));
            let has_moved = requests.iter().any(|(_, _, other)| other["cell"] == cell && other["moved"] == true);
            let released = requests.iter().any(|(machine, name, other)| {
                let releases = *machine == Machine::DeleteCell || (other["member"] == instance && has_moved);
                let earlier = self.executions[name].ended.as_ref().is_some_and(|(at, _)| *at < accepted.started_at);
                other["cell"] == cell && releases && !earlier
            });
            let succeeded = matches!(accepted.ended, Some((_, Ending::Succeeded)));
            (named && succeeded && !released && self.checker.config.cells.enforces(&CellId::new(cell))).then_some(cell)
        })
    }

    /// Whether the ledger can know of the pod when no listing shows it: it is in an enforced cell that nobody has asked to delete.
    pub(super) fn is_on_record(&self, pod: &Pod) -> bool {
        let requests = &self.checker.quorums.requests;
        let is_deleted = |cell| {
            requests
                .iter()
                .any(|(machine, _, it)| *machine == Machine::DeleteCell && it["cell"] == format!("default/{cell}"))
        };
        self.enforced_cells(&pod.labels, &pod.annotations).any(|cell| !is_deleted(cell))
            || self.advertised_sets(&pod.id.name).next().is_some()
    }

    /// For an instance that we end by choice.
    pub(super) fn check_no_juror(&mut self, instance: &str) {
        let pods = self.cluster.kubelet_of(instance).into_iter().flat_map(|it| self.cluster.pods_on(&it.node.name));
        let mut cells = pods.filter(|pod| self.cluster.is_listed(pod) || self.is_on_record(pod)).flat_map(|pod| {
            let advertised = self.advertised_sets(&pod.id.name).map(|(set, _)| set.as_str());
            self.enforced_cells(&pod.labels, &pod.annotations).chain(advertised)
        });
        let cell = cells.next().or_else(|| self.declared_on(instance)).map(str::to_owned);
        drop(cells);
        if let Some(cell) = cell.filter(|_| !self.is_overridden(instance)) {
            self.violate(Promise::Quorum, format!("ended {instance}, which is a juror of {cell}"));
        }
    }

    /// A rollout asks no cell.
    pub(super) fn check_restart_spares_cells(&mut self, name: &str) {
        let workload = &self.cluster.workloads[name];
        let advertised = self.advertised_sets(&format!("{name}-0")).next().is_some();
        if advertised || self.enforced_cells(&workload.labels, &workload.annotations).next().is_some() {
            self.violate(Promise::Quorum, format!("restarted {name}, whose pods are members"));
        }
    }

    /// An isolation cordons first, as parking does, but only the node that it was asked to.
    pub(super) fn check_cells_patch(&mut self, name: &NodeName, patch: &NodePatch) {
        let asked = self.checker.quorums.isolated.contains_key(&self.cluster.nodes[name].instance);
        if patch.unschedulable == Some(true) && !asked {
            self.violate(Promise::OursOnly, format!("cordoned {name}, which nobody asked to isolate"));
        }
        if patch.annotations.contains_key(ISOLATING) {
            self.checker.quorums.marked.insert(name.clone(), self.now);
        }
    }

    pub(super) fn is_or_was_just_isolating(&self, name: &NodeName) -> bool {
        self.cluster.nodes[name].node.annotations.contains_key(ISOLATING)
            || self.checker.quorums.marked.get(name).is_some_and(|at| *at > self.now - PASS_TIMEOUT)
    }

    /// A pod that is dropped from the API while it runs gets a twin.
    pub(super) fn check_repair(&mut self, pod: &Pod, deletes: bool, known: &Knowledge) {
        if deletes && self.instance_under(pod).is_some_and(|instance| self.is_on(instance)) {
            self.violate(Promise::Quorum, format!("deleted {}, which may still be running", pod.id));
        }
        if !known.read_brakes || self.is_paused_for(known) {
            self.violate(Promise::Brakes, format!("repaired {} without regard to the pause", pod.id));
        }
    }
}
