//! Fits: a voluntary drain begins only if, when its pods were listed, some placement of them on the other nodes existed.
//!
//! It tries every placement, so it is lenient beside any real check. It leaves out affinity and spread, which
//! show in [`Promise::Lands`].

use super::{Knowledge, Promise, cover::AT_ONCE};
use crate::{
    CAPACITY, SHREDDER,
    cluster::{HOST_LABEL, Life, Workload},
    rare,
    world::World,
};
use bailiff_core::{
    cluster::{Pod, PodFilter},
    ids::NodeName,
    labels::Labels,
    limits::STEP_TIMEOUT,
    marks::DRAINING,
};
use jiff::Timestamp;
use std::cmp::Reverse;

/// After this many tries, a placement is taken to exist.
const MOST_TRIES: u32 = 5000;

/// What was so at the listings that a node's fit check may have rested on.
#[derive(Default)]
pub struct Listings {
    last: Timestamp,
    last_with_room: Option<Timestamp>,
    /// The drain whose pods needed the same room, at the last listing of the whole cluster.
    rival: Option<NodeName>,
    /// The drain that began though it needed this one's room.
    intruder: Option<NodeName>,
}

struct Host<'a> {
    labels: &'a Labels,
    free: i64,
    tenants: Vec<&'a Workload>,
}

impl Host<'_> {
    fn takes(&self, pod: &Workload) -> bool {
        let clashes = |other: &&Workload| {
            (pod.apart_by == Some(HOST_LABEL) && other.name == pod.name)
                || (pod.host_port.is_some() && pod.host_port == other.host_port)
        };
        pod.millicores <= self.free && pod.may_run_on(self.labels) && !self.tenants.iter().any(clashes)
    }
}

fn place<'a>(pods: &[&'a Workload], hosts: &mut [Host<'a>], tries: &mut u32) -> bool {
    let Some((pod, rest)) = pods.split_first().filter(|_| *tries < MOST_TRIES) else { return true };
    *tries += 1;
    (0..hosts.len()).any(|at| {
        if !hosts[at].takes(pod) {
            return false;
        }
        hosts[at].free -= pod.millicores;
        hosts[at].tenants.push(pod);
        let placed = place(rest, hosts, tries);
        hosts[at].free += pod.millicores;
        hosts[at].tenants.pop();
        placed
    })
}

impl World {
    fn tenants<'a>(&'a self, node: &NodeName) -> Vec<&'a Workload> {
        let stays =
            |pod: &&Pod| pod.must_move() && pod.deleted_by.is_none() && !self.cluster.pods[&pod.id.uid].is_released();
        let staying = self.cluster.pods_on(node).filter(stays).filter(|pod| self.cluster.is_listed(pod));
        staying.filter_map(|pod| self.cluster.workloads.get(&self.cluster.pods[&pod.id.uid].workload)).collect()
    }

    pub(crate) fn has_room_for(&self, leaving: &[&NodeName]) -> bool {
        let staying =
            self.cluster.nodes.values().filter(|it| it.node.is_serving() && !leaving.contains(&&it.node.name));
        let mut hosts: Vec<_> = staying
            .map(|it| {
                let tenants = self.tenants(&it.node.name);
                let free = it.node.allocatable["cpu"] - tenants.iter().map(|it| it.millicores).sum::<i64>();
                Host { labels: &it.node.labels, free, tenants }
            })
            .collect();
        // A Job is waited for, and ends where it is.
        let mut pods: Vec<_> =
            leaving.iter().flat_map(|node| self.tenants(node)).filter(|it| !matches!(it.life, Life::Job(_))).collect();
        pods.sort_by_key(|it| Reverse(it.millicores));
        pods.iter().all(|pod| hosts.iter().any(|host| host.takes(pod))) && place(&pods, &mut hosts, &mut 0)
    }

    /// `filter` is `None` for a listing of the Nodes.
    pub(crate) fn note_listing(&mut self, filter: Option<&PodFilter>, known: &Knowledge) {
        let judged: Vec<NodeName> = match known.function {
            // It lists the pods of the node that it judges, then the Nodes, then other pods. Then it may judge a second.
            CAPACITY => {
                let listed = filter.and_then(|it| it.node.as_ref());
                let unjudged = listed.filter(|it| !self.checker.rooms.contains_key(*it));
                known
                    .judged
                    .as_ref()
                    .or(known.pods_of.first())
                    .or(listed)
                    .into_iter()
                    .chain(unjudged)
                    .cloned()
                    .collect()
            }
            // Its survey is also of the nodes that it is about to park.
            SHREDDER if self.checker.config.shredder.as_ref().is_some_and(|it| it.replace) => match filter {
                Some(_) => self.parked_nodes(),
                None => self.cluster.nodes.keys().cloned().collect(),
            },
            _ => return,
        };
        let whole = known.function == CAPACITY
            && filter.is_some_and(|it| {
                it.node.is_none() && it.label.is_none() && it.selector.is_empty() && it.namespace.is_none()
            });
        for node in judged {
            let has_room = self.has_room_for(&[&node]);
            let is_evicting = |other: &&NodeName| {
                // A retry that outlasts its drain may still try an eviction on a node that stays cordoned for its parking.
                let marked = self.cluster.nodes.get(*other).filter(|it| it.node.annotations.contains_key(DRAINING));
                let machine = marked.map(|it| &self.checker.machines[&it.instance]);
                **other != node && machine.is_some_and(|it| it.drained_at > Some(self.now - AT_ONCE))
            };
            let mut others = self.checker.cordoned_by_us.iter().filter(|_| whole && has_room).filter(is_evicting);
            let rival =
                others.find(|other| self.has_room_for(&[other]) && !self.has_room_for(&[&node, other])).cloned();
            if whole && self.checker.cordoned_by_us.iter().any(|other| is_evicting(&other)) {
                self.count(rare::CONCURRENT_CHECK);
            }
            if !has_room {
                self.count("node whose pods have no room");
            }
            let listings = self.checker.rooms.entry(node).or_default();
            (listings.last, listings.rival) = (self.now, rival);
            listings.last_with_room = has_room.then_some(self.now).or(listings.last_with_room);
        }
    }

    pub(super) fn had_room_since(&self, node: &NodeName, since: Timestamp) -> bool {
        self.checker.rooms.get(node).is_none_or(|it| it.last_with_room > Some(since)) || self.has_room_for(&[node])
    }

    /// For a voluntary cordon. The pods of a node that has stopped being Ready are no better off where they are.
    pub(super) fn check_fit(&mut self, node: &NodeName) {
        let kubelet = &self.cluster.nodes[node];
        let has_failed = kubelet.node.ready_since != kubelet.node.created_at;
        let Some(listings) = self.checker.rooms.get(node) else {
            return self.violate(Promise::FailClosed, format!("cordoned {node} without having listed its pods"));
        };
        let rival = listings.rival.clone();
        if !has_failed && !self.had_room_since(node, listings.last - STEP_TIMEOUT) {
            self.violate(Promise::Fits, format!("began to drain {node}, whose pods fit on no other nodes"));
        }
        let is_draining =
            |it: &NodeName| self.cluster.nodes.get(it).is_some_and(|it| it.node.annotations.contains_key(DRAINING));
        if let Some(rival) = rival.filter(is_draining).filter(|_| !has_failed) {
            self.checker.rooms.entry(rival).or_default().intruder = Some(node.clone());
        }
    }

    pub(super) fn note_drain_stopped(&mut self, node: &NodeName) {
        self.checker.rooms.entry(node.clone()).or_default().intruder = None;
    }

    /// For a voluntary eviction, which shows that this drain hadn't just ended when the other was judged.
    pub(super) fn check_room_is_not_shared(&mut self, node: &NodeName) {
        if let Some(intruder) = self.checker.rooms.get_mut(node).and_then(|it| it.intruder.take()) {
            self.violate(
                Promise::Fits,
                format!("began to drain {intruder} into the room that the pods of {node} need"),
            );
        }
    }
}
