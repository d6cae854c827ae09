//! The events that EC2 and Auto Scaling put on the default bus.

use bailiff_model::{Event, Happening, Instance, Transition};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::server::Account;

pub fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn envelope(account: &Account, source: &str, kind: &str, time: Timestamp, resource: &str, detail: Value) -> Value {
    json!({
        "version": "0",
        "id": uuid(),
        "detail-type": kind,
        "source": source,
        "account": account.id,
        "time": format!("{time:.0}"),
        "region": account.region,
        "resources": [resource],
        "detail": detail,
    })
}

/// In the spot signals the ARN has a zone where the region belongs, and no account.
fn zonal_arn(instance: &Instance) -> String {
    format!("arn:aws:ec2:{}:instance/{}", instance.zone, instance.id)
}

pub fn warning(account: &Account, instance: &Instance, time: Timestamp) -> Value {
    let detail = json!({"instance-id": instance.id, "instance-action": "terminate"});
    envelope(account, "aws.ec2", "EC2 Spot Instance Interruption Warning", time, &zonal_arn(instance), detail)
}

pub fn recommendation(account: &Account, instance: &Instance, time: Timestamp) -> Value {
    let detail = json!({"instance-id": instance.id});
    envelope(account, "aws.ec2", "EC2 Instance Rebalance Recommendation", time, &zonal_arn(instance), detail)
}

pub fn state_change(account: &Account, id: &str, state: &str, time: Timestamp) -> Value {
    let (arn, detail) = (account.arn("ec2", &format!("instance/{id}")), json!({"instance-id": id, "state": state}));
    envelope(account, "aws.ec2", "EC2 Instance State-change Notification", time, &arn, detail)
}

pub fn scheduled(account: &Account, rule_arn: &str) -> Value {
    envelope(account, "aws.events", "Scheduled Event", Timestamp::now(), rule_arn, json!({}))
}

/// The event for a started hook, a failed launch or a terminated instance. The spot signals are left to
/// their commands, which may lose or repeat them.
pub fn announcing(account: &Account, Happening { at, group, event }: &Happening) -> Option<Value> {
    let from_group = |kind, detail| envelope(account, "aws.autoscaling", kind, *at, &account.group_arn(group), detail);
    match event {
        Event::HookStarted { instance, hook, transition, token } => {
            let (kind, origin, destination) = match transition {
                Transition::Launching => ("EC2 Instance-launch Lifecycle Action", "EC2", "AutoScalingGroup"),
                Transition::Terminating => ("EC2 Instance-terminate Lifecycle Action", "AutoScalingGroup", "EC2"),
            };
            let detail = json!({
                "LifecycleActionToken": token,
                "AutoScalingGroupName": group,
                "LifecycleHookName": hook,
                "EC2InstanceId": instance,
                "LifecycleTransition": transition.as_str(),
                "Origin": origin,
                "Destination": destination,
            });
            Some(from_group(kind, detail))
        }
        Event::LaunchFailed { market, zone, shortage, activity, .. } => {
            let detail = json!({
                "StatusCode": "Failed",
                "StatusMessage": shortage.status_message(*market, "instance", zone),
                "AutoScalingGroupName": group,
                "ActivityId": activity,
                "RequestId": activity,
                "Details": {"Availability Zone": zone, "Subnet ID": crate::aws::subnet(zone)},
                "StartTime": format!("{at:.3}"),
                "EndTime": format!("{at:.3}"),
                "EC2InstanceId": "",
                "Cause": format!("At {at:.0} an instance was started."),
            });
            Some(from_group("EC2 Instance Launch Unsuccessful", detail))
        }
        Event::Off { instance, .. } => Some(state_change(account, instance, "terminated", *at)),
        Event::Launched { .. }
        | Event::Running { .. }
        | Event::InService { .. }
        | Event::Terminating { .. }
        | Event::LeftGroup { .. }
        | Event::DesiredChanged { .. }
        | Event::HookEnded { .. }
        | Event::Warned { .. }
        | Event::Recommended { .. } => None,
    }
}
