//! CompleteLaunchHook: holds a new instance out of service until its Node is Ready.
//!
//! It keeps no record, since it changes no size and the sweeper finds any instance that is still held.

use super::{
    decline, go_on,
    target::{self, Target},
};
use crate::{
    StepError,
    control::Control,
    lookup,
    ports::{Answer, Ports},
};
use bailiff_core::{
    gate::Urgency,
    reason::Reason,
    spot::{
        event::LaunchHook,
        outcome::{Cursor, LaunchCursor, Outcome, Output},
        seen::Sight,
    },
};
use jiff::SignedDuration;
use std::slice;

/// A third of the shortest timeout that a hook can have.
const SLOWEST: SignedDuration = SignedDuration::from_secs(10);

/// The table isn't needed for anything else here.
async fn control(ports: Ports<'_>) -> Answer<Control> {
    match Control::read(ports).await {
        Ok(control) => Ok(control),
        Err(_) => Control::without_table(ports).await,
    }
}

pub async fn admit(ports: Ports<'_>, LaunchHook { instance, hook, warming, swept }: LaunchHook) -> Answer<Output> {
    let Target { instance, snapshot } = match target::of_a_new_instance(ports, &instance).await? {
        Ok(target) => target,
        Err((outcome, reason)) => return Ok(decline(ports, instance.as_str(), outcome, &reason)),
    };
    let (group, control) = (snapshot.group.name, control(ports).await?);
    let settings = control.settings(&group);
    if !settings.lifecycle_hooks.contains(&hook) {
        return Ok(decline(ports, instance.id.as_str(), Outcome::Ignored, &Reason::HookNotOurs { hook }));
    }
    let reason = Reason::Joining { instance: instance.id.clone() };
    let until = instance.launched_at + settings.join_timeout;
    let launch = LaunchCursor { instance: instance.id.clone(), group, hook, until, warming, once: swept };
    let cursor = Cursor { launch: Some(launch), ..Cursor::new((&instance.id).into()) };
    Ok(go_on(Outcome::LaunchHeld, &reason, SignedDuration::ZERO, cursor))
}

pub async fn complete(ports: Ports<'_>, cursor: Cursor) -> Result<Output, StepError> {
    let launch = cursor.launch.clone().ok_or_else(|| StepError::BadPayload("its cursor names no hook".into()))?;
    let LaunchCursor { instance, group, hook, until, warming, once } = launch;
    let end = |outcome, reason: Reason| Ok(decline(ports, instance.as_str(), outcome, &reason));
    let control = control(ports).await?;
    let Ok(permit) = control.gate(&group).permit(Urgency::Forced, instance.clone()) else {
        return end(
            Outcome::Observed,
            Reason::Would { would: format!("complete hook {hook} once {instance} is Ready") },
        );
    };
    let overdue = ports.clock.now() >= until;
    let described = ports.fleet.instances(slice::from_ref(&instance)).await?;
    let names = described.first().map(|instance| instance.node_names()).unwrap_or_default();
    let sight = match lookup::node(ports, &instance, &names).await {
        Sight::Absent if overdue => lookup::node_by_any_name(ports, &instance).await,
        sight => sight,
    };
    if warming || sight.node().is_some_and(|node| node.ready_since.is_some()) {
        ports.fleet.complete_hook(&group, &hook, &permit).await?;
        return end(Outcome::HookCompleted, Reason::HookCompleted { instance: instance.clone(), hook });
    }
    // With no heartbeat the hook times out, and its own default result decides.
    if overdue && !matches!(sight, Sight::Unknown(_)) {
        let seconds = control.settings(&group).join_timeout.as_secs();
        return end(Outcome::Ignored, Reason::NeverReady { instance: instance.clone(), seconds });
    }
    if !ports.fleet.heartbeat(&group, &hook, &instance).await? {
        return end(Outcome::Duplicate, Reason::Duplicate { instance: instance.clone() });
    }
    let reason =
        if let Sight::Unknown(reason) = sight { reason } else { Reason::Joining { instance: instance.clone() } };
    if once || overdue {
        return end(Outcome::HandedOver, reason);
    }
    Ok(go_on(Outcome::LaunchJoining, &reason, control.settings(&group).poll_interval.min(SLOWEST), cursor))
}
