//! Calls to Auto Scaling.

use super::group;
use crate::{
    aws::{SdkConfig, failure, required, sending_once, timestamp},
    message,
};
use aws_sdk_autoscaling::{
    Client,
    error::ProvideErrorMetadata,
    operation::describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder,
    types::{Activity, AutoScalingGroup, Filter, RetryStrategy, ScalingActivityStatusCode, TagDescription},
};
use bailiff_core::{
    activity::{self, LaunchAttempt, ZoneRebalance},
    fleet::{CLUSTER_TAG, Group, Hook, LaunchFailure, LaunchReply, LaunchRequest, Launched},
    ids::{ClusterName, GroupName, InstanceId, Zone},
};
use bailiff_steps::ports::PortResult;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use std::{cmp::Reverse, time::Duration};

/// The most that a page may hold, and how many activities count as recent.
const PAGE: u8 = 100;

/// LaunchInstances answers only once EC2 has, and giving up on any of these leaves a doubt to resolve.
const WRITE_PATIENCE: Duration = Duration::from_secs(10);

/// Any other status, one that we don't know included, is a refresh under way.
const REFRESH_ENDED: [&str; 5] = ["Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful"];

pub struct AutoScaling {
    /// For whatever is safe to repeat.
    pub(super) reader: Client,
    writer: Client,
}

/// Auto Scaling tells a missing group from other bad input only by its words.
fn is_missing_group(error: &impl ProvideErrorMetadata) -> bool {
    error.code() == Some("ValidationError") && error.message().is_some_and(|words| words.contains("not found"))
}

/// The same goes for a hook that doesn't hold the instance.
fn is_not_held(error: &impl ProvideErrorMetadata) -> bool {
    let no_action = error.message().is_some_and(|words| words.contains("No active Lifecycle Action"));
    (error.code() == Some("ValidationError") && no_action) || is_missing_group(error)
}

fn has_failed(activity: &Activity) -> bool {
    matches!(activity.status_code(), Some(ScalingActivityStatusCode::Failed | ScalingActivityStatusCode::Cancelled))
}

fn attempt(activity: &Activity) -> PortResult<LaunchAttempt> {
    let details: Value = activity.details().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let words = activity.status_message().unwrap_or("the launch failed, with no message");
    Ok(LaunchAttempt {
        at: timestamp(activity.start_time(), "an activity's StartTime")?,
        zone: details["Availability Zone"].as_str().map(Zone::new),
        failure: has_failed(activity).then(|| message(words)),
    })
}

impl AutoScaling {
    pub fn new(config: &SdkConfig) -> Self {
        Self { reader: Client::new(config), writer: Client::new(&sending_once(config, WRITE_PATIENCE)) }
    }

    pub async fn group(&self, name: &GroupName) -> PortResult<Option<Group>> {
        // No group has such a name, and an empty one may be taken for "every group".
        if !(1..=255).contains(&name.as_str().len()) {
            return Ok(None);
        }
        let request = self.reader.describe_auto_scaling_groups().auto_scaling_group_names(name.as_str());
        let described = Self::describe(request).await?;
        described.iter().find(|it| it.auto_scaling_group_name() == Some(name.as_str())).map(group::read).transpose()
    }

    pub async fn groups(&self, cluster: &ClusterName) -> PortResult<Vec<Group>> {
        self.tagged(cluster).await?.iter().map(group::read).collect()
    }

    pub async fn tagged(&self, cluster: &ClusterName) -> PortResult<Vec<AutoScalingGroup>> {
        let tagged = Filter::builder().name(format!("tag:{CLUSTER_TAG}")).values(cluster.as_str()).build();
        let mut groups = Self::describe(self.reader.describe_auto_scaling_groups().filters(tagged)).await?;
        let is_ours = |tag: &TagDescription| (tag.key(), tag.value()) == (Some(CLUSTER_TAG), Some(cluster.as_str()));
        groups.retain(|group| group.tags().iter().any(is_ours));
        groups.sort_by(|a, b| a.auto_scaling_group_name.cmp(&b.auto_scaling_group_name));
        Ok(groups)
    }

    pub(super) async fn describe(request: DescribeAutoScalingGroupsFluentBuilder) -> PortResult<Vec<AutoScalingGroup>> {
        let described = request.max_records(PAGE.into()).into_paginator().items().send().try_collect().await;
        let described = described.map_err(|error| failure("DescribeAutoScalingGroups", &error))?;
        // A group has a status only while it is being deleted.
        Ok(described.into_iter().filter(|group| group.status().is_none_or(str::is_empty)).collect())
    }

    async fn activities(&self, group: &GroupName, filter: Option<Filter>, most: usize) -> PortResult<Vec<Activity>> {
        let request = self.reader.describe_scaling_activities().auto_scaling_group_name(group.as_str());
        let mut stream = request.set_filters(filter.map(|filter| vec![filter])).into_paginator().items().send();
        let mut activities = Vec::new();
        while activities.len() < most {
            match stream.try_next().await {
                Ok(Some(activity)) => activities.push(activity),
                Err(error) if !is_missing_group(&error) => return Err(failure("DescribeScalingActivities", &error)),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(activities)
    }

    pub async fn last_failure(&self, group: &GroupName) -> PortResult<Option<LaunchFailure>> {
        let activities = self.activities(group, None, PAGE.into()).await?;
        let launches =
            activities.iter().filter(|it| it.description().is_some_and(|words| words.starts_with("Launching")));
        let mut attempts = launches.map(attempt).collect::<PortResult<Vec<_>>>()?;
        attempts.sort_by_key(|attempt| Reverse(attempt.at));
        Ok(LaunchFailure::among(attempts))
    }

    async fn activities_since(&self, group: &GroupName, since: Timestamp) -> PortResult<Vec<Activity>> {
        let filter = Filter::builder().name("StartTimeLowerBound").values(format!("{since:.0}")).build();
        self.activities(group, Some(filter), usize::MAX).await
    }

    async fn any_cause_since(
        &self,
        group: &GroupName,
        since: Timestamp,
        wanted: impl Fn(&str) -> bool,
    ) -> PortResult<bool> {
        Ok(self.activities_since(group, since).await?.iter().filter_map(Activity::cause).any(wanted))
    }

    pub async fn zone_rebalance(&self, group: &GroupName, since: Timestamp) -> PortResult<Option<ZoneRebalance>> {
        let mut activities = self.activities_since(group, since).await?;
        activities.retain(|activity| activity.status_code != Some(ScalingActivityStatusCode::Failed));
        activities.sort_by_key(|activity| Reverse(activity.start_time));
        Ok(activity::zone_rebalance(activities.iter().filter_map(|it| {
            let [began, ended] = [it.start_time, it.end_time].map(|at| Timestamp::from_second(at?.secs()).ok());
            Some((began?, it.description()?, it.cause()?, ended.or(began).filter(|_| has_failed(it))))
        })))
    }

    pub async fn shrank_for(&self, group: &GroupName, instance: &InstanceId, since: Timestamp) -> PortResult<bool> {
        let named = format!("instance {instance} ");
        self.any_cause_since(group, since, |cause| cause.contains(&named) && activity::is_a_decrement(cause)).await
    }

    pub async fn scaled_in(&self, group: &GroupName, since: Timestamp) -> PortResult<bool> {
        self.any_cause_since(group, since, activity::is_a_scale_in).await
    }

    pub async fn is_refreshing(&self, group: &GroupName) -> PortResult<bool> {
        // The newest comes first, and only one can be under way.
        let request = self.reader.describe_instance_refreshes().auto_scaling_group_name(group.as_str());
        let mut pages = request.into_paginator().send();
        loop {
            let page = match pages.try_next().await {
                Ok(Some(page)) => page,
                Err(error) if !is_missing_group(&error) => return Err(failure("DescribeInstanceRefreshes", &error)),
                Ok(None) | Err(_) => return Ok(false),
            };
            if !page.instance_refreshes().is_empty() {
                let mut statuses = page.instance_refreshes().iter().map(|refresh| refresh.status());
                return Ok(statuses.any(|status| status.is_none_or(|status| !REFRESH_ENDED.contains(&status.as_str()))));
            }
        }
    }

    pub async fn hooks(&self, group: &GroupName) -> PortResult<Vec<Hook>> {
        let reply = match self.reader.describe_lifecycle_hooks().auto_scaling_group_name(group.as_str()).send().await {
            Ok(reply) => reply,
            Err(error) if is_missing_group(&error) => return Ok(Vec::new()),
            Err(error) => return Err(failure("DescribeLifecycleHooks", &error)),
        };
        let seconds = |count, what| required(count, what).map(|count: i32| SignedDuration::from_secs(count.into()));
        let hooks = reply.lifecycle_hooks().iter().map(|hook| {
            Ok(Hook {
                name: required(hook.lifecycle_hook_name(), "a hook's name")?.to_owned(),
                launching: required(hook.lifecycle_transition(), "a hook's transition")?.ends_with("LAUNCHING"),
                heartbeat: seconds(hook.heartbeat_timeout(), "a hook's HeartbeatTimeout")?,
                limit: seconds(hook.global_timeout(), "a hook's GlobalTimeout")?,
            })
        });
        hooks.collect()
    }

    pub async fn heartbeat(&self, group: &GroupName, hook: &str, instance: &InstanceId) -> PortResult<bool> {
        let request = self.reader.record_lifecycle_action_heartbeat().auto_scaling_group_name(group.as_str());
        match request.lifecycle_hook_name(hook).instance_id(instance.as_str()).send().await {
            Ok(_) => Ok(true),
            Err(error) if is_not_held(&error) => Ok(false),
            Err(error) => Err(failure("RecordLifecycleActionHeartbeat", &error)),
        }
    }

    pub async fn complete_hook(&self, group: &GroupName, hook: &str, instance: &InstanceId) -> PortResult<()> {
        let request = self.reader.complete_lifecycle_action().auto_scaling_group_name(group.as_str());
        let request = request.lifecycle_hook_name(hook).instance_id(instance.as_str());
        match request.lifecycle_action_result("CONTINUE").send().await {
            Err(error) if !is_not_held(&error) => Err(failure("CompleteLifecycleAction", &error)),
            Ok(_) | Err(_) => Ok(()),
        }
    }

    pub async fn launch(&self, request: &LaunchRequest) -> PortResult<LaunchReply> {
        let reply = self
            .writer
            .launch_instances()
            .auto_scaling_group_name(request.group.as_str())
            .availability_zones(request.zone.as_str())
            .requested_capacity(request.units)
            .client_token(&request.token)
            // The other strategy answers a shortage by raising desired capacity behind our books.
            .retry_strategy(RetryStrategy::None)
            .send()
            .await
            .map_err(|error| failure("LaunchInstances", &error))?;
        let instances = reply.instances().iter().flat_map(|batch| {
            let instance_type = batch.instance_type().unwrap_or_default();
            let ids = batch.instance_ids().iter();
            ids.map(move |id| Launched { id: InstanceId::new(id), instance_type: instance_type.to_owned() })
        });
        let errors = reply.errors().iter().map(|error| {
            let code = error.error_code().unwrap_or("Unknown");
            message(&format!("{code}: {}", error.error_message().unwrap_or("no message")))
        });
        Ok(LaunchReply { instances: instances.collect(), errors: errors.collect() })
    }

    pub async fn set_desired(&self, group: &GroupName, desired: i32) -> PortResult<()> {
        let request = self.writer.set_desired_capacity().auto_scaling_group_name(group.as_str());
        let sent = request.desired_capacity(desired).honor_cooldown(false).send().await;
        sent.map(drop).map_err(|error| failure("SetDesiredCapacity", &error))
    }

    pub async fn terminate(&self, instance: &InstanceId, decrement: bool) -> PortResult<bool> {
        let request = self.writer.terminate_instance_in_auto_scaling_group().instance_id(instance.as_str());
        let sent = request.should_decrement_desired_capacity(decrement).send().await;
        let reply = sent.map_err(|error| failure("TerminateInstanceInAutoScalingGroup", &error))?;
        Ok(reply.activity().and_then(Activity::cause).is_some_and(activity::is_a_decrement))
    }
}
