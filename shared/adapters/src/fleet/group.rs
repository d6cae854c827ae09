//! Reduces Auto Scaling's description of a group to ours.

use crate::{aws::required, message};
use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, InstancesDistribution};
use bailiff_core::{
    fleet::{CLUSTER_TAG, FALLBACK_TAG, Group, Lifecycle, Listed, NODE_GROUP_TAG, Unit},
    ids::{ClusterName, GroupName, InstanceId, Zone},
};
use bailiff_steps::ports::{PortError, PortResult};
use std::collections::{BTreeMap, BTreeSet};

pub fn read(group: &AutoScalingGroup) -> PortResult<Group> {
    let tag = |key| group.tags().iter().find(|tag| tag.key() == Some(key)).and_then(|tag| tag.value());
    let suspended = |name| group.suspended_processes().iter().any(|process| process.process_name() == Some(name));
    let distribution = group.mixed_instances_policy().and_then(|policy| policy.instances_distribution());
    let unit = group.desired_capacity_type().filter(|text| !text.is_empty()).map_or(Ok(Unit::Units), |text| {
        let unknown =
            || PortError::Unreadable(message(&format!("the DesiredCapacityType {text:?} is none that we know")));
        Unit::parse(text).ok_or_else(unknown)
    })?;
    Ok(Group {
        name: GroupName::new(required(group.auto_scaling_group_name(), "a group's name")?),
        cluster: tag(CLUSTER_TAG).map(ClusterName::new),
        fallback: tag(FALLBACK_TAG).map(str::to_owned),
        node_group: tag(NODE_GROUP_TAG).map(str::to_owned),
        min: required(group.min_size(), "a group's MinSize")?,
        desired: required(group.desired_capacity(), "a group's DesiredCapacity")?,
        max: required(group.max_size(), "a group's MaxSize")?,
        zones: group.availability_zones().iter().map(Zone::new).collect(),
        weights: weights(group)?,
        unit,
        takes_launch_instances: unit == Unit::Units
            && group.launch_configuration_name().is_none_or(str::is_empty)
            && group.warm_pool_configuration().is_none()
            && distribution.is_none_or(has_one_purchase_option),
        capacity_rebalance: group.capacity_rebalance().unwrap_or(false),
        launch_suspended: suspended("Launch"),
        terminate_suspended: suspended("Terminate"),
        rebalances_zones: !suspended("AZRebalance"),
        protects_new: group.new_instances_protected_from_scale_in().unwrap_or(false),
        instances: group.instances().iter().map(listed).collect::<PortResult<_>>()?,
    })
}

/// The id and the version of each launch template that the group launches from.
pub fn templates(group: &AutoScalingGroup) -> Vec<(&str, &str)> {
    let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    let overrides = mixed.iter().flat_map(|it| it.overrides()).filter_map(|it| it.launch_template_specification());
    let own = group.launch_template().into_iter().chain(mixed.and_then(|it| it.launch_template_specification()));
    own.chain(overrides).filter_map(|it| Some((it.launch_template_id()?, it.version().unwrap_or("$Default")))).collect()
}

/// Those that instance types have of their own.
pub fn images(group: &AutoScalingGroup) -> BTreeSet<String> {
    let mixed = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    mixed.iter().flat_map(|it| it.overrides()).filter_map(|it| it.image_id.clone()).collect()
}

pub fn instance_templates(group: &AutoScalingGroup) -> BTreeMap<InstanceId, (String, i64)> {
    let live = |it: &&Instance| it.lifecycle_state().is_some_and(|state| Lifecycle::parse(state.as_str()).is_live());
    let template = |it: &Instance| {
        let template = it.launch_template()?;
        Some((
            InstanceId::new(it.instance_id()?),
            (template.launch_template_id()?.into(), template.version()?.parse().ok()?),
        ))
    };
    group.instances().iter().filter(live).filter_map(template).collect()
}

pub fn has_one_purchase_option(distribution: &InstancesDistribution) -> bool {
    match distribution.on_demand_percentage_above_base_capacity().unwrap_or(100) {
        100 => true,
        0 => distribution.on_demand_base_capacity().unwrap_or(0) == 0,
        _ => false,
    }
}

/// A group sized in vCPUs or memory shows weights only on its instances.
fn weights(group: &AutoScalingGroup) -> PortResult<BTreeMap<String, i32>> {
    let template = group.mixed_instances_policy().and_then(|policy| policy.launch_template());
    let overrides = template.iter().flat_map(|template| template.overrides());
    let seen = group.instances().iter().map(|instance| (instance.instance_type(), instance.weighted_capacity()));
    let mut weights = BTreeMap::new();
    for (instance_type, text) in seen.chain(overrides.map(|entry| (entry.instance_type(), entry.weighted_capacity()))) {
        if let Some((instance_type, text)) = instance_type.zip(text) {
            weights.insert(instance_type.to_owned(), weight(text)?);
        }
    }
    if weights.values().all(|weight| *weight == 1) {
        weights.clear();
    }
    Ok(weights)
}

fn weight(text: &str) -> PortResult<i32> {
    let weight = text.parse().ok().filter(|weight| *weight > 0);
    weight.ok_or_else(|| PortError::Unreadable(message(&format!("the weight {text:?} is not a positive whole number"))))
}

fn listed(instance: &Instance) -> PortResult<Listed> {
    let state = required(instance.lifecycle_state(), "an instance's LifecycleState")?.as_str();
    Ok(Listed {
        id: InstanceId::new(required(instance.instance_id(), "an instance's id")?),
        zone: Zone::new(required(instance.availability_zone(), "an instance's zone")?),
        weight: instance.weighted_capacity().map_or(Ok(1), weight)?,
        lifecycle: Lifecycle::parse(state),
        hooked: Lifecycle::is_hooked(state),
        protected: instance.protected_from_scale_in().unwrap_or(false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use aws_sdk_autoscaling::types::{MixedInstancesPolicy, WarmPoolConfiguration, builders::AutoScalingGroupBuilder};

    fn plain() -> AutoScalingGroupBuilder {
        AutoScalingGroup::builder().auto_scaling_group_name("g").min_size(0).desired_capacity(1).max_size(9)
    }

    fn mixed(base: i32, percentage: i32) -> AutoScalingGroupBuilder {
        let distribution = InstancesDistribution::builder().on_demand_base_capacity(base);
        let distribution = distribution.on_demand_percentage_above_base_capacity(percentage).build();
        plain().mixed_instances_policy(MixedInstancesPolicy::builder().instances_distribution(distribution).build())
    }

    fn weighing(weight: &str) -> AutoScalingGroup {
        let instance = Instance::builder().instance_id("i-1").availability_zone("z").instance_type("m5.large");
        plain().instances(instance.lifecycle_state("InService".into()).weighted_capacity(weight).build()).build()
    }

    #[test]
    fn launch_instances_needs_a_template_one_purchase_option_and_no_warm_pool() {
        for (group, takes) in [
            (plain(), true),
            (mixed(0, 0), true),
            (mixed(2, 100), true),
            (mixed(1, 0), false),
            (mixed(0, 50), false),
            (plain().desired_capacity_type("units"), true),
            (plain().desired_capacity_type("vcpu"), false),
            (plain().launch_configuration_name("old"), false),
            (plain().warm_pool_configuration(WarmPoolConfiguration::builder().build()), false),
        ] {
            let group = group.build();
            assert_eq!(read(&group).unwrap().takes_launch_instances, takes, "{group:?}");
        }
    }

    #[test]
    fn weights_that_only_instances_show_still_count() {
        assert_eq!(read(&weighing("4")).unwrap().weight_of("m5.large"), 4);
        assert!(!read(&weighing("1")).unwrap().is_weighted());
        assert!(read(&plain().desired_capacity_type("memory-mib").build()).unwrap().is_weighted());
    }

    #[test]
    fn a_size_or_weight_that_cannot_be_read_is_not_guessed() {
        for group in [weighing("heavy"), weighing("0"), plain().set_desired_capacity(None).build()] {
            assert!(matches!(read(&group), Err(PortError::Unreadable(_))), "{group:?}");
        }
    }
}
