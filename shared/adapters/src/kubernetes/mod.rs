//! The node and pod ports.

mod access;
mod api;
mod objects;
mod reply;

use crate::{aws::SdkConfig, eks::Eks};
use access::Access;
use api::{Api, Name};
use async_trait::async_trait;
use bailiff_core::{
    cluster::{Eviction, Node, NodeEvent, NodePatch, Pod, PodRef, Taint, Volume},
    gate::Permit,
    ids::{ClusterName, NodeName},
    text,
};
use bailiff_steps::ports::{Answer, Nodes, Pods, PortError};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde_json::{Value, json};

const EVENT_MESSAGE_LIMIT: usize = 1000;

pub struct Kubernetes {
    api: Api,
}

impl Kubernetes {
    /// Calls nothing until a port is used, so that an outage of EKS can't keep a function from starting.
    pub fn new(config: &SdkConfig, cluster: ClusterName) -> Self {
        Self { api: Api(Access::new(Eks::new(config, cluster))) }
    }

    async fn pods(&self, fields: &str, visit: &mut dyn FnMut(Pod)) -> Answer<()> {
        self.api.list("/api/v1/pods", fields, |pod| objects::pod(pod).map(&mut *visit)).await
    }
}

fn node_path(name: &NodeName) -> Option<String> {
    Some(format!("/api/v1/nodes/{}", Name::new(name.as_str())?))
}

fn namespaced_path(namespace: &str, resource: &str, name: &str) -> Option<String> {
    Some(format!("/api/v1/namespaces/{}/{resource}/{}", Name::new(namespace)?, Name::new(name)?))
}

/// The UID keeps a removal from hitting a later pod of the same name.
fn delete_options(pod: &PodRef, grace_seconds: Option<i64>) -> Value {
    json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds})
}

#[async_trait(?Send)]
impl Nodes for Kubernetes {
    async fn get(&self, name: &NodeName) -> Answer<Option<Node>> {
        let Some(path) = node_path(name) else { return Ok(None) };
        self.api.get(&path).await?.map(objects::node).transpose()
    }

    async fn list(&self) -> Answer<Vec<Node>> {
        let mut nodes = Vec::new();
        self.api.list("/api/v1/nodes", "", |node| objects::node(node).map(|node| nodes.push(node))).await?;
        Ok(nodes)
    }

    async fn patch(&self, name: &NodeName, patch: &NodePatch) -> Answer<()> {
        // The server takes an empty version for "whichever there is".
        let path = node_path(name).filter(|_| !patch.resource_version.is_empty()).ok_or(PortError::Conflict)?;
        let mut body = json!({"metadata": {
            "resourceVersion": patch.resource_version,
            "labels": patch.labels,
            "annotations": patch.annotations,
        }});
        if let Some(unschedulable) = patch.unschedulable {
            body["spec"]["unschedulable"] = json!(unschedulable);
        }
        if let Some(taints) = &patch.taints {
            let written = |taint: &Taint| {
                let added_at = taint.added_at.map(|at| format!("{at:.0}"));
                json!({"key": taint.key, "value": taint.value, "effect": taint.effect, "timeAdded": added_at})
            };
            body["spec"]["taints"] = taints.iter().map(written).collect();
        }
        let reply = self.api.write(Method::PATCH, &path, &body).await?;
        if reply.is_not_found() { Err(PortError::Conflict) } else { reply.check() }
    }

    async fn announce(&self, event: &NodeEvent) -> Answer<()> {
        let now = format!("{:.0}", Timestamp::now());
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "bailiff-"},
            // The kubelet gives the name as the UID too, and `kubectl describe node` looks for that.
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": event.node, "uid": event.node},
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": text::short(&event.message, EVENT_MESSAGE_LIMIT),
            "source": {"component": "bailiff"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        self.api.write(Method::POST, "/api/v1/namespaces/default/events", &body).await?.check()
    }
}

#[async_trait(?Send)]
impl Pods for Kubernetes {
    async fn on_node(&self, node: &NodeName) -> Answer<Vec<Pod>> {
        let mut pods = Vec::new();
        if let Some(name) = Name::new(node.as_str()) {
            self.pods(&format!("spec.nodeName={name}"), &mut |pod| pods.push(pod)).await?;
        }
        Ok(pods)
    }

    async fn each(&self, visit: &mut dyn FnMut(Pod)) -> Answer<()> {
        self.pods("status.phase!=Succeeded,status.phase!=Failed", visit).await
    }

    async fn volume(&self, namespace: &str, claim: &str) -> Answer<Option<Volume>> {
        let Some(path) = namespaced_path(namespace, "persistentvolumeclaims", claim) else { return Ok(None) };
        let claim: Option<v1::PersistentVolumeClaim> = self.api.get(&path).await?;
        let bound_to = claim.and_then(|claim| claim.spec?.volume_name).unwrap_or_default();
        let Some(name) = Name::new(&bound_to) else { return Ok(None) };
        Ok(self.api.get(&format!("/api/v1/persistentvolumes/{name}")).await?.map(objects::volume))
    }

    async fn evict(&self, permit: &Permit<PodRef>, grace_seconds: Option<i64>) -> Answer<Eviction> {
        let pod = permit.subject();
        let Some(path) = namespaced_path(&pod.namespace, "pods", &pod.name) else { return Ok(Eviction::Gone) };
        let body = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": delete_options(pod, grace_seconds),
        });
        self.api.write(Method::POST, &format!("{path}/eviction"), &body).await?.eviction()
    }

    async fn delete(&self, permit: &Permit<PodRef>, grace_seconds: i64) -> Answer<()> {
        let pod = permit.subject();
        let Some(path) = namespaced_path(&pod.namespace, "pods", &pod.name) else { return Ok(()) };
        let reply = self.api.write(Method::DELETE, &path, &delete_options(pod, Some(grace_seconds))).await?;
        if reply.is_pod_gone() { Ok(()) } else { reply.check() }
    }
}
