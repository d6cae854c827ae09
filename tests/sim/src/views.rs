//! The model's groups as the fleet port shows them, now and a little while ago.

use bailiff_core::{
    fleet::{CLUSTER_TAG, FALLBACK_TAG, Group, Lifecycle, Listed, NODE_GROUP_TAG, Unit},
    ids::{ClusterName, GroupName, InstanceId, Zone},
    limits::READ_LAG,
};
use bailiff_model::{Cloud, InstanceType, LaunchSource, Purchase};
use jiff::Timestamp;
use std::collections::{BTreeMap, VecDeque};

#[derive(Default)]
pub struct Views {
    /// Oldest first.
    versions: BTreeMap<String, VecDeque<(Timestamp, Option<Group>)>>,
}

impl Views {
    pub fn refresh(&mut self, cloud: &Cloud, name: &str) {
        let versions = self.versions.entry(name.into()).or_default();
        versions.push_back((cloud.now(), describe(cloud, name)));
        while versions.get(1).is_some_and(|(at, _)| *at + READ_LAG < cloud.now()) {
            versions.pop_front();
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.versions.keys().cloned().collect()
    }

    pub fn at(&self, name: &str, time: Timestamp) -> Option<&Group> {
        let versions = self.versions.get(name)?;
        versions.iter().rev().find(|(at, _)| *at <= time).or(versions.front())?.1.as_ref()
    }
}

fn describe(cloud: &Cloud, name: &str) -> Option<Group> {
    let spec = &cloud.group(name).filter(|group| !group.deleting)?.spec;
    let shown = |it: &&InstanceType| {
        spec.capacity_type.is_none() || cloud.members(name).any(|one| one.instance_type == it.name)
    };
    let weights =
        spec.instance_types.iter().filter(shown).filter_map(|it| Some((it.name.clone(), it.weight?.cast_signed())));
    let listed = cloud.members(name).map(|instance| Listed {
        id: InstanceId::new(&instance.id),
        zone: Zone::new(&instance.zone),
        weight: instance.units().cast_signed(),
        lifecycle: Lifecycle::parse(instance.lifecycle.map_or("Terminated", bailiff_model::Lifecycle::as_str)),
        protected: instance.protected,
        hooked: !instance.actions.is_empty(),
    });
    Some(Group {
        name: GroupName::new(name),
        cluster: spec.tags.get(CLUSTER_TAG).map(ClusterName::new),
        fallback: spec.tags.get(FALLBACK_TAG).cloned(),
        node_group: spec.tags.get(NODE_GROUP_TAG).cloned(),
        min: spec.min.cast_signed(),
        desired: spec.desired.cast_signed(),
        max: spec.max.cast_signed(),
        zones: spec.zones.iter().map(Zone::new).collect(),
        weights: weights.collect(),
        unit: spec.capacity_type.and_then(Unit::parse).unwrap_or_default(),
        takes_launch_instances: spec.capacity_type.is_none()
            && !matches!(spec.source, LaunchSource::Configuration(_))
            && !matches!(spec.purchase, Purchase::Mixed { .. })
            && !spec.warm_pool,
        capacity_rebalance: spec.capacity_rebalance,
        launch_suspended: spec.is_suspended("Launch"),
        terminate_suspended: spec.is_suspended("Terminate"),
        rebalances_zones: !spec.is_suspended("AZRebalance"),
        protects_new: spec.protect_new_instances,
        instances: listed.collect(),
    })
}
