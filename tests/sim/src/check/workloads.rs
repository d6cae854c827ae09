//! What a voluntary drain does to users' services: stays up, nothing lost, lands, and load balancers.

use super::{Knowledge, Promise};
use crate::{
    CELLS, DRAIN,
    cluster::{Kubelet, Life, Running},
    world::World,
};
use bailiff_core::{
    cluster::Handover,
    drain::holds::SAFE_TO_EVICT,
    ids::{NodeName, PodUid},
};

impl World {
    /// For a removal that is about to take effect. Parking and reaping do what their user asked for.
    pub(crate) fn check_workload(&mut self, uid: &PodUid, known: &Knowledge) {
        let running = &self.cluster.pods[uid];
        let (pod, is_a_drain) = (&running.pod, [DRAIN, CELLS].contains(&known.function) && !known.repairs);
        let (Some(node), Some(workload)) = (&pod.node, self.cluster.workloads.get(&running.workload)) else { return };
        if !is_a_drain || pod.deleted_by.is_some() || self.is_forced(&self.cluster.nodes[node].instance) {
            return;
        }
        let (name, serves) = (workload.name.clone(), self.cluster.is_healthy(running, self.now));
        let may_go = pod.annotations.get(SAFE_TO_EVICT).is_some_and(|it| it == "true")
            || self.is_insisted_on(&self.cluster.nodes[node].instance);
        // One that served when this step looked may have died since, but not by our choice.
        let seen = |(other, (of, _)): (&PodUid, &(String, _))| {
            other != uid && *of == name && !self.checker.drained.contains(other)
        };
        let is_last = self.cluster.healthy(&name, self.now) == 1 && !known.seen_serving.iter().any(seen);
        let could_wait = workload.can_surge() || workload.replicas > 1;
        let breach = match workload.life {
            Life::Bare if !may_go => Some((Promise::NothingLost, "which nothing will make again".into())),
            Life::Job(_) if !may_go && serves => Some((Promise::NothingLost, "whose Job was still running".into())),
            Life::Replicated if serves && could_wait && is_last => Some((
                Promise::StaysUp,
                format!("the last serving pod of {name}, which could have started another first"),
            )),
            Life::Bare | Life::Job(_) | Life::Replicated => None,
        };
        let breach = breach.map(|(promise, why)| (promise, format!("evicted {}, {why}", pod.id)));
        let node = Some(node.clone())
            .filter(|node| self.cluster.nodes[node].node.ready_since.is_some() && workload.life == Life::Replicated);
        self.cluster.pods.get_mut(uid).expect("it was just read").displaced_from = node;
        self.checker.drained.insert(uid.clone());
        breach.into_iter().for_each(|(promise, what)| self.violate(promise, what));
    }

    /// For a surge that is about to take effect.
    pub(crate) fn check_handover(&mut self, handover: &Handover, known: &Knowledge) {
        let running = &self.cluster.pods[&handover.patch.pod.uid];
        let (Some(node), false) = (running.pod.node.clone(), handover.owner.is_controller) else { return };
        if self.cluster.workloads.get(&running.workload).is_some_and(|it| !it.can_surge()) {
            self.violate(
                Promise::StaysUp,
                format!("started a second of {}, whose owner allows no more", handover.patch.pod),
            );
        }
        if !self.is_forced(&self.cluster.nodes[&node].instance) && self.is_paused_for(known) {
            self.violate(Promise::Brakes, format!("surged {} during a pause", handover.patch.pod));
        }
        self.count("surge");
    }

    /// However the cluster has changed, a drain gives its node back while a pod that it evicted could run only there.
    /// An operator's override says that the node is to go all the same.
    pub(super) fn check_landed(&mut self, id: &str) {
        let is_owed = |it: &&Kubelet| it.node.ready_since.is_some() && !self.is_overridden(id);
        let Some(kubelet) = self.cluster.kubelet_of(id).filter(is_owed) else { return };
        let name = kubelet.node.name.clone();
        let mut waiting = self.cluster.pending().filter(|it| it.displaced_from.as_ref() == Some(&name));
        let stranded = waiting.find(|it| self.cluster.would_take(kubelet, &self.cluster.workloads[&it.workload]));
        let stranded = stranded.map(|it| (it.pod.id.to_string(), it.workload.clone()));
        drop(waiting);
        if let Some((pod, _)) = stranded.filter(|(_, workload)| !self.cluster.lands_without(&name, workload)) {
            self.violate(Promise::Lands, format!("terminated {id} while {pod} is Pending, and could have run there"));
        }
    }

    /// For a node that is about to leave the load balancers.
    pub(super) fn check_exclusion(&mut self, name: &NodeName, known: &Knowledge) {
        let is_only_target = |it: &&Running| {
            let elsewhere = |(of, node): &(String, Option<NodeName>)| *of == it.workload && node.as_ref() != Some(name);
            let is_known = known.seen_serving.contains_key(&it.pod.id.uid) && self.cluster.is_healthy(it, self.now);
            is_known
                && self.cluster.workloads.get(&it.workload).is_some_and(|it| it.local_traffic)
                && !known.seen_serving.values().any(elsewhere)
        };
        let only = self.cluster.nodes[name].pods.iter().map(|uid| &self.cluster.pods[uid]).find(is_only_target);
        if let Some(pod) = only.filter(|_| self.cluster.load_balancer.is_some()).map(|it| it.pod.id.to_string()) {
            self.violate(
                Promise::Deregistered,
                format!("took {name} out of load balancers while {pod} was their only target"),
            );
        }
    }

    pub(super) fn check_deregistered(&mut self, id: &str) {
        if self.cluster.kubelet_of(id).is_some_and(|it| self.cluster.is_a_target(it, self.now)) {
            self.violate(
                Promise::Deregistered,
                format!("terminated {id} within its load balancer's deregistration delay"),
            );
        }
    }
}
