//! Nodes and pods over the small Kubernetes.

use super::Caller;
use crate::{REAPER, cells::CELL, cluster::APP_LABEL, faults::Service::Kubernetes, usage::Right};
use async_trait::async_trait;
use bailiff_core::{
    cluster::{Eviction, Handover, Node, NodeEvent, NodePatch, Pod, PodEvent, PodFilter, PodPatch, PodRef},
    gate::Permit,
    ids::NodeName,
    labels::merge,
    needs::Volume,
};
use bailiff_steps::ports::{Nodes, Pods, PortError, PortResult};

/// How new a pod has to be for the API server's cache to lack it.
const CACHE_LAG: jiff::SignedDuration = crate::seconds(10);

#[async_trait(?Send)]
impl Nodes for Caller {
    async fn get(&self, name: &NodeName) -> PortResult<Option<Node>> {
        self.needs([Right::Kubernetes("get", "nodes")]);
        let node = self.call(Kubernetes, |world| Ok(world.cluster.nodes.get(name).map(|it| it.node.clone()))).await?;
        self.knowledge.borrow_mut().reached_cluster = true;
        Ok(node)
    }

    async fn list(&self) -> PortResult<Vec<Node>> {
        self.needs([Right::Kubernetes("list", "nodes")]);
        let listing = self.call(Kubernetes, |world| {
            let known = &mut *self.knowledge.borrow_mut();
            known.judged = known.pods_of.last().cloned();
            world.note_listing(None, known);
            Ok(world.cluster.nodes.values().map(|it| it.node.clone()).collect())
        });
        let nodes = listing.await?;
        self.knowledge.borrow_mut().reached_cluster = true;
        Ok(nodes)
    }

    async fn patch(&self, name: &NodeName, patch: &NodePatch) -> PortResult<()> {
        self.needs([Right::Kubernetes("patch", "nodes")]);
        self.call(Kubernetes, |world| {
            if world.cluster.nodes.get(name).is_none_or(|it| it.node.resource_version != patch.resource_version) {
                return Err(PortError::Conflict);
            }
            let verb = patch.unschedulable.map_or("annotate", |closed| if closed { "cordon" } else { "uncordon" });
            world.record_change(verb, name, "");
            world.check_patch(name, patch, &self.knowledge.borrow());
            world.cluster.apply(name, patch, world.now);
            world.cluster.schedule(world.now);
            Ok(())
        })
        .await
    }

    async fn announce(&self, event: &NodeEvent) -> PortResult<()> {
        self.needs([Right::Kubernetes("create", "events")]);
        self.call(Kubernetes, |world| {
            world.check_mode("an Event");
            world.node_events.push(event.clone());
            Ok(())
        })
        .await
    }
}

impl Caller {
    async fn remove(&self, permit: &Permit<PodRef>, deletes: bool, grace: Option<i64>) -> PortResult<Eviction> {
        self.call(Kubernetes, |world| {
            let (mut known, pod) = (self.knowledge.borrow_mut(), permit.subject());
            if let Some((version, running)) = permit.version().zip(world.cluster.pods.get(&pod.uid))
                && world.cluster.as_listed(&running.pod, world.now).resource_version != version
            {
                return Err(PortError::Conflict);
            }
            world.check_pod_removal(&pod.uid, deletes, grace, &known);
            let Some(running) = world.cluster.pods.get(&pod.uid) else { return Ok(Eviction::Gone) };
            let reaped = (known.function == REAPER && running.pod.deleted_by.is_none())
                .then(|| (world.cluster.as_listed(&running.pod, world.now), running.workload.clone()));
            if let Some(refusal) = world.refusal(&pod.uid).filter(|_| !deletes) {
                world.note_refusal(&pod.uid, &mut known);
                return Ok(Eviction::Refused(refusal));
            }
            world.check_workload(&pod.uid, &known);
            world.check_quorum(&pod.uid, &known);
            world.delete_pod(&pod.uid, grace);
            let verb = if deletes { "delete" } else { "evict" };
            world.record_change(verb, &pod.name, grace.map(|it| it.to_string()).unwrap_or_default());
            reaped.inspect(|(pod, workload)| world.check_caps(pod, workload));
            Ok(Eviction::Started)
        })
        .await
    }
}

#[async_trait(?Send)]
impl Pods for Caller {
    /// In a listing of the cluster, a lost reply comes after the visitor has seen some of the pods, as a failed page would.
    async fn list(&self, filter: &PodFilter, visit: &mut dyn FnMut(PortResult<Pod>)) -> PortResult<()> {
        self.needs([Right::Kubernetes("list", "pods")]);
        let first_page = self.call(Kubernetes, |world| {
            if filter.label.as_deref() == Some(CELL) || (filter.namespace.is_some() && filter.unfinished) {
                world.note_sighting(&mut self.knowledge.borrow_mut().sighting);
            }
            world.note_listing(Some(filter), &self.knowledge.borrow());
            let is_known = |pod: &Pod| !filter.cached || pod.started_at.is_some_and(|at| at + CACHE_LAG <= world.now);
            let admitted = |pod: &&Pod| filter.admits(pod) && world.cluster.is_listed(pod) && is_known(pod);
            let listed = |pod| world.cluster.as_listed(pod, world.now);
            Ok(match &filter.node {
                Some(node) => world.cluster.pods_on(node).filter(admitted).map(listed).collect(),
                None => world.cluster.pods.values().map(|it| &it.pod).filter(admitted).map(listed).collect(),
            })
        });
        let mut pods: Vec<Pod> = first_page.await?;
        self.knowledge.borrow_mut().seen_serving.extend(
            pods.iter()
                .filter(|pod| pod.status.ready)
                .map(|pod| (pod.id.uid.clone(), (pod.labels[APP_LABEL].clone(), pod.node.clone()))),
        );
        if filter.node.is_none() && filter.name.is_none() && filter.selector.is_empty() {
            pods.drain(..pods.len() / 2).map(Ok).for_each(&mut *visit);
            let rest = self.call(Kubernetes, |world| Ok(world.cluster.listing_time)).await?;
            self.wait(rest).await;
        }
        pods.into_iter().map(Ok).for_each(visit);
        let mut knowledge = self.knowledge.borrow_mut();
        knowledge.pods_of.extend(filter.node.clone().filter(|_| !filter.cached));
        knowledge.all_pods |= filter.node.is_none()
            && filter.name.is_none()
            && filter.label.is_none()
            && filter.selector.is_empty()
            && !filter.unfinished;
        Ok(())
    }

    async fn volume(&self, _namespace: &str, claim: &str) -> PortResult<Option<Volume>> {
        self.needs([Right::Kubernetes("get", "persistentvolumeclaims"), Right::Kubernetes("get", "persistentvolumes")]);
        self.call(Kubernetes, |world| Ok(world.cluster.workloads.get(claim).and_then(|it| it.volume.clone()))).await
    }

    async fn evict(&self, permit: &Permit<PodRef>, grace_seconds: Option<i64>) -> PortResult<Eviction> {
        self.needs([Right::Kubernetes("create", "pods/eviction")]);
        self.remove(permit, false, grace_seconds).await
    }

    async fn try_evict(&self, pod: &PodRef) -> PortResult<Eviction> {
        self.needs([Right::Kubernetes("create", "pods/eviction")]);
        self.call(Kubernetes, |world| {
            if !world.cluster.pods.contains_key(&pod.uid) {
                return Ok(Eviction::Gone);
            }
            Ok(world.refusal(&pod.uid).map_or(Eviction::Started, Eviction::Refused))
        })
        .await
    }

    async fn delete(&self, permit: &Permit<PodRef>, grace_seconds: Option<i64>) -> PortResult<Eviction> {
        self.needs([Right::Kubernetes("delete", "pods")]);
        self.knowledge.borrow_mut().owes_deletion.retain(|pod| pod != permit.subject());
        self.remove(permit, true, grace_seconds).await
    }

    async fn patch(&self, patch: &PodPatch) -> PortResult<()> {
        self.needs([Right::Kubernetes("patch", "pods")]);
        self.call(Kubernetes, |world| {
            world.record_change("label", &patch.pod.name, "");
            if let Some(running) = world.cluster.pods.get_mut(&patch.pod.uid) {
                merge(&mut running.pod.labels, &patch.labels);
                merge(&mut running.pod.annotations, &patch.annotations);
            }
            Ok(())
        })
        .await
    }

    async fn hand_over(&self, handover: &Handover) -> PortResult<()> {
        self.needs([Right::Kubernetes("patch", "pods")]);
        self.call(Kubernetes, |world| {
            let (id, cluster) = (&handover.patch.pod, &world.cluster);
            let version = cluster.pods.get(&id.uid).map(|it| cluster.as_listed(&it.pod, world.now).resource_version);
            version.filter(|it| *it == handover.resource_version).ok_or(PortError::Conflict)?;
            world.record_change(if handover.owner.is_controller { "undo surge" } else { "surge" }, &id.name, "");
            world.check_handover(handover, &self.knowledge.borrow());
            world.hand_over(handover);
            Ok(())
        })
        .await
    }

    async fn announce(&self, event: &PodEvent) -> PortResult<()> {
        self.needs([Right::Kubernetes("create", "events")]);
        self.call(Kubernetes, |world| {
            world.check_mode("an Event");
            if !(event.once && world.pod_events.contains(event)) {
                world.pod_events.push(event.clone());
            }
            Ok(())
        })
        .await
    }
}
