//! The Auto Scaling calls that bring instances and take them away.

use bailiff_model::{ActionRef, Cloud, HookResult, LaunchRequest, Market};
use serde_json::{Value, json};

use super::describe::describe_activity;
use super::params::Params;
use super::subnet;
use super::wire::Fault;
use crate::server::Account;

pub fn zone_of_subnet(id: &str) -> Result<&str, Fault> {
    id.trim().strip_prefix("subnet-").ok_or_else(|| Fault::invalid(format!("The subnet ID '{id}' does not exist")))
}

pub fn launch(cloud: &mut Cloud, params: &Params) -> Result<Value, Fault> {
    if !params.list("AvailabilityZoneIds.member").is_empty() {
        return Err(Fault::invalid("The test bed has no zone ids: use AvailabilityZones or SubnetIds"));
    }
    let mut zones = params.list("AvailabilityZones.member");
    for id in params.list("SubnetIds.member") {
        zones.push(zone_of_subnet(id)?);
    }
    zones.dedup();
    if zones.len() > 1 {
        return Err(Fault::invalid("Only one Availability Zone or subnet may be specified"));
    }
    let request = LaunchRequest {
        group: params.required("AutoScalingGroupName")?.into(),
        capacity: params.required_parsed("RequestedCapacity")?,
        zone: zones.first().map(|&zone| zone.into()),
        token: params.required("ClientToken")?.into(),
        retry_in_background: match params.get("RetryStrategy") {
            None | Some("none") => false,
            Some("retry-with-group-configuration") => true,
            Some(other) => return Err(Fault::invalid(format!("{other:?} is not a RetryStrategy"))),
        },
    };
    let response = cloud.launch_instances(&request)?;
    let pool = |instance_type: &str, market: Market, zone: &str| {
        let market = match market {
            Market::Spot => "Spot",
            Market::OnDemand => "OnDemand",
        };
        json!({"InstanceType": instance_type, "MarketType": market, "AvailabilityZone": zone, "SubnetId": subnet(zone)})
    };
    let instances = response.instances.iter().map(|launched| {
        let mut entry = pool(&launched.instance_type, launched.market, &launched.zone);
        entry["InstanceIds"] = json!([launched.id]);
        entry
    });
    let errors = response.errors.iter().map(|error| {
        let mut entry = pool(&error.instance_type, error.market, &error.zone);
        entry["ErrorCode"] = json!(error.code);
        entry["ErrorMessage"] = json!(error.message);
        entry
    });
    Ok(json!({
        "AutoScalingGroupName": request.group,
        "ClientToken": request.token,
        "Instances": Value::from_iter(instances),
        "Errors": Value::from_iter(errors),
    }))
}

pub fn set_desired(cloud: &mut Cloud, params: &Params) -> Result<Value, Fault> {
    cloud.set_desired_capacity(params.required("AutoScalingGroupName")?, params.required_parsed("DesiredCapacity")?)?;
    Ok(json!({}))
}

pub fn terminate(cloud: &mut Cloud, account: &Account, params: &Params) -> Result<Value, Fault> {
    let activity = cloud.terminate_in_group(
        params.required("InstanceId")?,
        params.required_parsed("ShouldDecrementDesiredCapacity")?,
    )?;
    Ok(json!({"Activity": describe_activity(&activity, account)}))
}

pub fn hook_result(text: &str) -> Result<HookResult, Fault> {
    let known = [HookResult::Continue, HookResult::Abandon].into_iter().find(|result| result.as_str() == text);
    known.ok_or_else(|| Fault::invalid(format!("The result must be CONTINUE or ABANDON, not {text:?}")))
}

/// The group, the hook and the action that a call names.
fn named_action(params: &Params) -> Result<(&str, &str, ActionRef<'_>), Fault> {
    let action = match params.get("LifecycleActionToken") {
        Some(token) => ActionRef::Token(token),
        None => ActionRef::Instance(params.required("InstanceId")?),
    };
    Ok((params.required("AutoScalingGroupName")?, params.required("LifecycleHookName")?, action))
}

pub fn complete_action(cloud: &mut Cloud, params: &Params) -> Result<Value, Fault> {
    let (group, hook, action) = named_action(params)?;
    cloud.complete_lifecycle_action(group, hook, action, hook_result(params.required("LifecycleActionResult")?)?)?;
    Ok(json!({}))
}

pub fn heartbeat(cloud: &mut Cloud, params: &Params) -> Result<Value, Fault> {
    let (group, hook, action) = named_action(params)?;
    cloud.record_heartbeat(group, hook, action)?;
    Ok(json!({}))
}
