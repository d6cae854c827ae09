//! A Node comes some time after its instance starts, and goes with it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bailiff_model::{Instance, Market};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{Kubelets, done_despite, pods};
use crate::world::NodeState;

pub(super) async fn follow_instances(kubelets: Arc<Kubelets>) {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let mut world = kubelets.app.world();
        for instance in world.take_arrivals() {
            let kubelets = kubelets.clone();
            tokio::spawn(async move {
                kubelets.persist("register a Node", || register(&kubelets, &instance)).await;
                kubelets.app.world().nodes.insert(instance.private_dns_name, NodeState::Ready);
            });
        }
        for name in world.take_departures() {
            let kubelets = kubelets.clone();
            tokio::spawn(async move {
                kubelets.persist("remove a Node", || remove(&kubelets, &name)).await;
                kubelets.app.world().nodes.insert(name, NodeState::Gone);
            });
        }
    }
}

async fn register(kubelets: &Kubelets, instance: &Instance) -> kube::Result<()> {
    let nodes = Api::<Node>::all(kubelets.client.clone());
    let node =
        serde_json::from_value(manifest(instance, &kubelets.app.account.region)).map_err(kube::Error::SerdeError)?;
    done_despite(&[409], nodes.create(&PostParams::default(), &node).await)?;
    // Admission taints every new Node, and the controller that would lift the taint does not run here.
    let node = nodes.get(&instance.private_dns_name).await?;
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let kept: Vec<_> = taints.filter(|taint| taint.key != "node.kubernetes.io/not-ready").collect();
    let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": kept}});
    nodes.patch(&instance.private_dns_name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

async fn remove(kubelets: &Kubelets, name: &str) -> kube::Result<()> {
    done_despite(&[404], Api::<Node>::all(kubelets.client.clone()).delete(name, &DeleteParams::default()).await)?;
    let on_node = ListParams::default().fields(&format!("spec.nodeName={name}"));
    for pod in Api::<Pod>::all(kubelets.client.clone()).list(&on_node).await? {
        pods::finish_deletion(kubelets, &pod).await?;
    }
    Ok(())
}

fn labels<'a>(instance: &'a Instance, region: &'a str) -> BTreeMap<&'a str, &'a str> {
    let mut labels = BTreeMap::from([
        ("kubernetes.io/hostname", instance.private_dns_name.as_str()),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "amd64"),
        ("topology.kubernetes.io/region", region),
        ("topology.kubernetes.io/zone", &instance.zone),
        ("node.kubernetes.io/instance-type", &instance.instance_type),
        ("node.kubernetes.io/lifecycle", instance.market.as_str()),
        ("testbed.bailiff.dev/group", &instance.group),
    ]);
    if let Some(nodegroup) = instance.tags.get("eks:nodegroup-name") {
        labels.insert("eks.amazonaws.com/nodegroup", nodegroup);
        labels.insert(
            "eks.amazonaws.com/capacityType",
            if instance.market == Market::Spot { "SPOT" } else { "ON_DEMAND" },
        );
    }
    // A group's name need not be a valid label value, and its Nodes must join all the same.
    labels.retain(|_, value| {
        let inner = |c: char| "-_.".contains(c);
        value.len() <= 63
            && value.trim_matches(inner) == *value
            && value.chars().all(|c| c.is_ascii_alphanumeric() || inner(c))
    });
    labels
}

fn manifest(instance: &Instance, region: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let room = json!({"cpu": "4", "memory": "16Gi", "ephemeral-storage": "80Gi", "pods": "110"});
    json!({
        "metadata": {"name": instance.private_dns_name, "labels": labels(instance, region)},
        "spec": {"providerID": instance.provider_id()},
        "status": {
            "capacity": room,
            "allocatable": room,
            "addresses": [
                {"type": "InternalIP", "address": instance.private_ip},
                {"type": "InternalDNS", "address": instance.private_dns_name},
            ],
            "conditions": [
                {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now, "lastTransitionTime": now},
            ],
        },
    })
}
