//! Auto Scaling and EC2 over the model.

use super::Caller;
use crate::{
    faults::{Quota, Service},
    usage::Right,
    world::World,
};
use async_trait::async_trait;
use bailiff_core::{
    activity::{self, LaunchAttempt, ZoneRebalance},
    fleet::{
        Group, Hook, Instance, Interruption, LaunchFailure, LaunchReply, LaunchRequest, Launched, Power, Templates,
    },
    gate::Permit,
    ids::{ClusterName, GroupName, InstanceId, Zone},
    limits::READ_LAG,
    tally::{Pool, Price},
};
use bailiff_model::{
    self as model, ActionRef, ActivityStatus, ApiError, Ec2State, HookResult, Market, StateReason, Transition,
};
use bailiff_steps::ports::{Fleet, PortError, PortResult};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// As the real adapter batches them.
const IDS_PER_REQUEST: usize = 190;

impl World {
    /// The moment that an eventually consistent read shows.
    pub(crate) fn read_time(&mut self) -> Timestamp {
        if self.rng.f64() >= self.faults.stale_read {
            return self.now;
        }
        self.count("stale read");
        self.now - READ_LAG.mul_f64(self.rng.f64() * 0.99)
    }

    fn any_cause_since(&self, group: &GroupName, since: Timestamp, wanted: impl Fn(&str) -> bool) -> bool {
        let activities = self.cloud.group(group.as_str()).into_iter().flat_map(|it| &it.activities);
        activities.take_while(|it| it.started_at >= since).any(|it| wanted(&it.cause))
    }
}

fn has_failed(activity: &model::Activity) -> bool {
    matches!(activity.status, ActivityStatus::Failed | ActivityStatus::Cancelled)
}

fn refused(error: ApiError) -> PortError {
    let words = format!("{}: {error}", error.code());
    if matches!(error, ApiError::ActivityInProgress(_)) {
        PortError::Throttled(words)
    } else {
        PortError::Refused(words)
    }
}

fn describe(instance: &model::Instance) -> Instance {
    Instance {
        id: InstanceId::new(&instance.id),
        group: Some(GroupName::new(&instance.group)),
        zone: Zone::new(&instance.zone),
        private_dns: (instance.state != Ec2State::Terminated).then(|| instance.private_dns_name.clone()),
        launched_at: instance.launched_at,
        spot: instance.market == Market::Spot,
        image: Some(instance.image.clone()),
        instance_type: instance.instance_type.clone(),
        power: match instance.state {
            Ec2State::Pending | Ec2State::Running => Power::On,
            Ec2State::ShuttingDown => Power::GoingOff,
            Ec2State::Terminated | Ec2State::Stopped => Power::Off,
        },
    }
}

#[async_trait(?Send)]
impl Fleet for Caller {
    async fn group(&self, name: &GroupName) -> PortResult<Option<Group>> {
        self.needs([Right::Aws("autoscaling:DescribeAutoScalingGroups")]);
        let read = self.call(Service::AutoScaling, |world| {
            let at = world.read_time();
            Ok(world.views.at(name.as_str(), at).cloned())
        });
        let group = read.await?;
        let sizes = group.as_ref().map(|group| (name.to_string(), (group.live_capacity(), group.desired)));
        self.knowledge.borrow_mut().sizes.extend(sizes);
        Ok(group)
    }

    async fn groups(&self, cluster: &ClusterName) -> PortResult<Vec<Group>> {
        self.needs([Right::Aws("autoscaling:DescribeAutoScalingGroups")]);
        self.call(Service::AutoScaling, |world| {
            let (at, names) = (world.read_time(), world.views.names());
            Ok(names
                .iter()
                .filter_map(|name| world.views.at(name, at))
                .filter(|it| it.belongs_to(cluster))
                .cloned()
                .collect())
        })
        .await
    }

    async fn templates(&self, cluster: &ClusterName) -> PortResult<Vec<(Group, Templates)>> {
        self.needs([
            Right::Aws("autoscaling:DescribeAutoScalingGroups"),
            Right::Aws("ec2:DescribeLaunchTemplateVersions"),
        ]);
        let groups = self.groups(cluster).await?;
        self.call(Service::Ec2, |world| {
            let templates = |group: &Group| {
                let own = |id: &InstanceId| {
                    let instance = world.cloud.instance(id.as_str())?;
                    Some((instance.template.clone()?, instance.template_version.into()))
                };
                let spec = world.cloud.group(group.name.as_str()).map(|it| &it.spec);
                Templates {
                    current: spec
                        .and_then(|it| Some((it.source.template()?.into(), it.template_version.into())))
                        .into_iter()
                        .collect(),
                    instances: group.live().filter_map(|it| Some((it.id.clone(), own(&it.id)?))).collect(),
                    ..Templates::default()
                }
            };
            Ok(groups.into_iter().map(|group| (group.clone(), templates(&group))).collect())
        })
        .await
    }

    async fn image(&self, template: &str, version: i64) -> PortResult<Option<String>> {
        self.needs([Right::Aws("ec2:DescribeLaunchTemplateVersions"), Right::Aws("ssm:GetParameters")]);
        self.call(Service::Ec2, |world| Ok(Some(world.cloud.resolved_image(template, version as u32).into()))).await
    }

    async fn repairs_itself(&self, group: &Group) -> PortResult<bool> {
        self.needs([Right::Aws("eks:DescribeNodegroup")]);
        self.call(Service::AutoScaling, |world| {
            Ok(world.cloud.group(group.name.as_str()).is_some_and(|it| it.spec.node_repair))
        })
        .await
    }

    async fn is_shifted(&self, _cluster: &ClusterName, _groups: &[Group]) -> PortResult<bool> {
        self.needs([Right::Aws("arc-zonal-shift:ListManagedResources")]);
        self.call(Service::Ec2, |world| Ok(world.cloud.zonal_shift.is_some())).await
    }

    async fn alarms(&self, names: &[String]) -> PortResult<BTreeMap<String, bool>> {
        self.needs([Right::Aws("cloudwatch:DescribeAlarms")]);
        let named =
            |world: &mut World| Ok(names.iter().filter_map(|it| Some((it.clone(), *world.alarms.get(it)?))).collect());
        self.call(Service::CloudWatch, named).await
    }

    async fn scheduled_events(&self) -> PortResult<BTreeMap<InstanceId, Timestamp>> {
        self.needs([Right::Aws("ec2:DescribeInstanceStatus")]);
        self.call(Service::Ec2, |world| {
            let ahead = world.cloud.scheduled_events.iter().filter(|(_, at)| world.now < **at);
            Ok(ahead.map(|(id, at)| (InstanceId::new(id), *at)).collect())
        })
        .await
    }

    async fn price(&self, pool: &Pool) -> PortResult<Price> {
        self.needs([Right::Aws("ec2:DescribeSpotPriceHistory"), Right::Aws("pricing:GetProducts")]);
        let of = |market| Some(model::price(&pool.instance_type, market));
        self.call(Service::Ec2, |_| Ok(Price { spot: of(Market::Spot), on_demand: of(Market::OnDemand) })).await
    }

    async fn last_failure(&self, group: &GroupName) -> PortResult<Option<LaunchFailure>> {
        self.needs([Right::Aws("autoscaling:DescribeScalingActivities")]);
        self.call(Service::AutoScaling, |world| {
            let activities = world.cloud.group(group.as_str()).into_iter().flat_map(|it| &it.activities);
            let attempts = activities.filter(|it| it.description.starts_with("Launching")).map(|it| LaunchAttempt {
                at: it.started_at,
                zone: Some(Zone::new(&it.zone)),
                failure: has_failed(it).then(|| it.status_message.clone().unwrap_or_default()),
            });
            Ok(LaunchFailure::among(attempts.take(100)))
        })
        .await
    }

    async fn shrank_for(&self, group: &GroupName, instance: &InstanceId, since: Timestamp) -> PortResult<bool> {
        self.needs([Right::Aws("autoscaling:DescribeScalingActivities")]);
        let shrank = |cause: &str| cause.contains(instance.as_str()) && activity::is_a_decrement(cause);
        self.call(Service::AutoScaling, |world| Ok(world.any_cause_since(group, since, shrank))).await
    }

    async fn scaled_in(&self, group: &GroupName, since: Timestamp) -> PortResult<bool> {
        self.needs([Right::Aws("autoscaling:DescribeScalingActivities")]);
        self.call(Service::AutoScaling, |world| Ok(world.any_cause_since(group, since, activity::is_a_scale_in))).await
    }

    async fn zone_rebalance(&self, group: &GroupName, since: Timestamp) -> PortResult<Option<ZoneRebalance>> {
        self.needs([Right::Aws("autoscaling:DescribeScalingActivities")]);
        self.call(Service::AutoScaling, |world| {
            let activities = world.cloud.group(group.as_str()).into_iter().flat_map(|it| &it.activities);
            let done =
                activities.take_while(|it| it.started_at >= since).filter(|it| it.status != ActivityStatus::Failed);
            let cancelled_at = |it: &model::Activity| it.ended_at.filter(|_| has_failed(it));
            Ok(activity::zone_rebalance(
                done.map(|it| (it.started_at, it.description.as_str(), it.cause.as_str(), cancelled_at(it))),
            ))
        })
        .await
    }

    async fn is_updating(&self, group: &Group) -> PortResult<bool> {
        self.needs([Right::Aws("autoscaling:DescribeInstanceRefreshes"), Right::Aws("eks:DescribeNodegroup")]);
        let updating = |it: &model::Group| it.spec.refresh_in_progress || it.spec.nodegroup_status == "UPDATING";
        self.call(Service::AutoScaling, |world| Ok(world.cloud.group(group.name.as_str()).is_some_and(updating))).await
    }

    async fn instances(&self, ids: &[InstanceId]) -> PortResult<Vec<Instance>> {
        self.needs([Right::Aws("ec2:DescribeInstances")]);
        self.call(Service::Ec2, |world| {
            world.spend(Quota::DescribeInstances, ids.len().div_ceil(IDS_PER_REQUEST))?;
            let at = world.read_time();
            let known = ids.iter().filter_map(|id| world.cloud.instance(id.as_str()));
            Ok(known.filter(|instance| instance.launched_at <= at).map(describe).collect())
        })
        .await
    }

    async fn interruptions(&self, groups: &[GroupName]) -> PortResult<Vec<Interruption>> {
        self.needs([Right::Aws("ec2:DescribeSpotInstanceRequests"), Right::Aws("ec2:DescribeInstances")]);
        let interruption = |it: &model::Instance| {
            let taken =
                it.state_reason == Some(StateReason::SpotReclaim) && groups.contains(&GroupName::new(&it.group));
            let marked_at = it.warning.filter(|_| !it.is_off()).map(|warning| warning.at);
            (taken || marked_at.is_some()).then(|| Interruption { instance: InstanceId::new(&it.id), marked_at })
        };
        self.call(Service::Ec2, |world| {
            world.spend(Quota::DescribeInstances, groups.len().div_ceil(IDS_PER_REQUEST))?;
            Ok(world.cloud.instances().filter_map(interruption).collect())
        })
        .await
    }

    async fn hooks(&self, group: &GroupName) -> PortResult<Vec<Hook>> {
        self.needs([Right::Aws("autoscaling:DescribeLifecycleHooks")]);
        let describe = |hook: &model::Hook| Hook {
            name: hook.name.clone(),
            launching: hook.transition == Transition::Launching,
            heartbeat: hook.heartbeat,
            limit: hook.global_timeout(),
        };
        self.call(Service::AutoScaling, |world| {
            Ok(world.cloud.group(group.as_str()).iter().flat_map(|it| &it.spec.hooks).map(describe).collect())
        })
        .await
    }

    async fn heartbeat(&self, group: &GroupName, hook: &str, instance: &InstanceId) -> PortResult<bool> {
        self.needs([Right::Aws("autoscaling:RecordLifecycleActionHeartbeat")]);
        let action = ActionRef::Instance(instance.as_str());
        self.call(Service::AutoScaling, |world| {
            world.record_change("heartbeat", instance, hook);
            world.check_hook_is_ours(group, hook);
            Ok(world.change_cloud(|cloud| cloud.record_heartbeat(group.as_str(), hook, action)).is_ok())
        })
        .await
    }

    async fn complete_hook(&self, group: &GroupName, hook: &str, permit: &Permit<InstanceId>) -> PortResult<()> {
        self.needs([Right::Aws("autoscaling:CompleteLifecycleAction")]);
        let id = permit.subject().as_str();
        self.call(Service::AutoScaling, |world| {
            world.check_hook_completion(group, hook, id);
            let complete = |cloud: &mut model::Cloud| {
                cloud.complete_lifecycle_action(group.as_str(), hook, ActionRef::Instance(id), HookResult::Continue)
            };
            if world.change_cloud(complete).is_ok() {
                world.record_change("complete", id, hook);
            }
            Ok(())
        })
        .await
    }

    async fn launch(&self, request: &LaunchRequest) -> PortResult<LaunchReply> {
        self.needs([Right::Aws("autoscaling:LaunchInstances")]);
        let LaunchRequest { group, zone, units, token } = request;
        let reply = self.exchange(Service::AutoScaling, true, |world| {
            world.spend_on_a_launch()?;
            world.record_change("launch", group, zone);
            let asked = model::LaunchRequest::new(group.as_str(), units.cast_unsigned(), zone.as_str(), token);
            world.watch.unanswered.insert(token.clone(), group.to_string());
            let launch = |cloud: &mut model::Cloud| cloud.launch_instances(&asked);
            let response = world.checked_launch(group.as_str(), &self.knowledge.borrow(), launch).map_err(refused)?;
            let launched =
                |it: model::Launched| Launched { id: InstanceId::new(it.id), instance_type: it.instance_type };
            Ok(LaunchReply {
                instances: response.instances.into_iter().map(launched).collect(),
                errors: response.errors.iter().map(|error| format!("{}: {}", error.code, error.message)).collect(),
            })
        });
        let reply = reply.await;
        if !matches!(reply, Err(PortError::Unavailable(_))) {
            self.world.borrow_mut().watch.unanswered.remove(token);
        }
        reply
    }

    async fn set_desired(&self, group: &GroupName, desired: i32) -> PortResult<()> {
        self.needs([Right::Aws("autoscaling:SetDesiredCapacity")]);
        self.world.borrow_mut().checker.sizes.of(group.as_str()).set_by_us = true;
        self.exchange(Service::AutoScaling, true, |world| {
            world.record_change("set desired", group, desired);
            let set = |cloud: &mut model::Cloud| cloud.set_desired_capacity(group.as_str(), desired.cast_unsigned());
            world.checked_resize(group.as_str(), desired, &self.knowledge.borrow(), set).map_err(refused)
        })
        .await
    }

    async fn terminate(&self, permit: &Permit<InstanceId>, decrement: bool) -> PortResult<bool> {
        self.needs([Right::Aws("autoscaling:TerminateInstanceInAutoScalingGroup")]);
        let id = permit.subject().as_str();
        self.exchange(Service::AutoScaling, true, |world| {
            world.record_change("terminate", id, decrement);
            let terminate = |cloud: &mut model::Cloud| cloud.terminate_in_group(id, decrement);
            let done = world.checked_termination(id, &self.knowledge.borrow(), terminate).map_err(refused)?;
            Ok(activity::is_a_decrement(&done.cause))
        })
        .await
    }
}
