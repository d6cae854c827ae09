//! The capacity steps. Each looks, does the one action that it is named for if that is still what
//! comes next, and reports what comes after.

use super::{
    duties, executions, launch,
    look::look,
    output::{end, go_on, handed_over},
    prepare, remove, resize,
    work::{Acted, Work},
};
use crate::{
    ports::{PortError, PortResult, Ports, StepError},
    report,
    table::{self, TRIES},
};
use bailiff_core::{
    capacity::{memory::GroupEvent, pool::HOME},
    ids::ExecutionName,
    limits::ROUNDS_PER_EXECUTION,
    reason::Reason,
    replacement::{
        action::{Action, Plan},
        closing,
        cursor::{Cursor, Output},
        outcome::Outcome,
        plan,
        record::Record,
        returns,
    },
    store::Key,
};
use jiff::SignedDuration;

/// Each step, and the outcome whose action it may take.
const STEPS: [(&str, Option<Outcome>); 13] = [
    ("CheckProgress", None),
    ("LaunchSpot", Some(Outcome::NeedsSpot)),
    ("LaunchReplacement", Some(Outcome::NeedsReplacement)),
    ("LaunchOnDemand", Some(Outcome::NeedsOnDemand)),
    ("MatchDesiredCapacity", Some(Outcome::NeedsResize)),
    ("RecordFallback", Some(Outcome::FellBack)),
    ("PrepareDrain", Some(Outcome::ReadyToDrain)),
    ("RemoveInstance", Some(Outcome::ReadyToRemove)),
    ("ScaleDownOnDemand", Some(Outcome::ReadyToScaleDown)),
    ("ExtendHook", Some(Outcome::NeedsHeartbeat)),
    ("CompleteHook", Some(Outcome::ReadyToComplete)),
    ("TaintOutOfService", Some(Outcome::PoweredOff)),
    ("CloseRecord", Some(Outcome::Settled)),
];

/// A probe goes on to the next zone in the same step, since a long shortage would cost mostly state transitions.
const MOST_PROBES: usize = 6;
const PROBING_TIME: SignedDuration = SignedDuration::from_secs(2);

pub async fn advance(ports: Ports<'_>, step: &str, me: &ExecutionName, cursor: Cursor) -> Result<Output, StepError> {
    let known = STEPS.iter().find(|(name, _)| *name == step);
    let mut task = known.ok_or_else(|| StepError::BadPayload(format!("it has no step {step:?}")))?.1;
    let (mut conflicts, mut actions, began) = (0, 0, ports.clock.now());
    loop {
        let has_time = actions < MOST_PROBES && ports.clock.now() < began + PROBING_TIME;
        match turn(ports, &mut task, has_time, me, &cursor).await {
            Ok(Some(output)) => return Ok(output),
            Ok(None) => actions += 1,
            Err(PortError::Conflict) if conflicts < TRIES => conflicts += 1,
            Err(error) => return Err(error.into()),
        }
    }
}

/// `None` after an action, which calls for another look.
async fn turn(
    ports: Ports<'_>,
    task: &mut Option<Outcome>,
    has_time: bool,
    me: &ExecutionName,
    cursor: &Cursor,
) -> PortResult<Option<Output>> {
    let stored = table::get::<Record>(ports.store, &Key::open(&cursor.record)).await?;
    let Some(stored) = stored.filter(|stored| stored.value.owner.execution == *me) else {
        return Ok(Some(handed_over(cursor)));
    };
    if cursor.round >= ROUNDS_PER_EXECUTION {
        executions::replace_owner(ports.store, ports.workflows, &stored.value, ports.clock.now(), |_| {}).await?;
        return Ok(Some(handed_over(cursor)));
    }
    let mut work = look(ports, stored).await?;
    let mut plan = plan::next(&work.record, &work.facts);
    let mut queued = false;
    if let Some(action) = plan.action.clone().filter(|_| *task == Some(plan.outcome)) {
        work.save().await?;
        let is_a_probe = matches!(action, Action::Launch(_)) && work.record.standing_fallback().is_some();
        match act(&mut work, action).await? {
            Acted::Done => {
                task.take_if(|_| !(is_a_probe && has_time));
                return Ok(None);
            }
            Acted::Closed => return Ok(Some(end(work.record.status.outcome, &work.record.status.reason))),
            Acted::Waits(reason) if !work.record.is_pressed() => {
                plan = Plan::wait(Outcome::Blocked, reason).until(work.facts.now + work.facts.settings.min_retry_pause);
            }
            Acted::Held(reason) | Acted::Waits(reason) => plan = shortly(&work, &plan, reason),
            Acted::Queued(tier) => {
                (plan, queued) =
                    (shortly(&work, &plan, Reason::GroupBusy { group: work.record.group_name(tier) }), true);
            }
        }
    }
    conclude(work, &plan, queued, cursor).await.map(Some)
}

fn shortly(work: &Work<'_>, held: &Plan, reason: Reason) -> Plan {
    held.again_shortly(reason, &work.record, work.facts.now, work.ports.clock.jitter())
}

async fn act(work: &mut Work<'_>, action: Action) -> PortResult<Acted> {
    match action {
        Action::Launch(tier) => launch::launch(work, tier).await,
        Action::Resize(tier) => resize::match_desired(work, tier).await,
        Action::RecordFallback => record_fallback(work).await,
        Action::Prepare(instance) => prepare::prepare(work, &instance).await,
        Action::Remove(instance) | Action::ScaleDown(instance) => remove::remove(work, &instance).await,
        Action::Heartbeat(instance) => duties::answer_hooks(work, &instance, false).await,
        Action::CompleteHooks(instance) => duties::answer_hooks(work, &instance, true).await,
        Action::Fence(instance) => duties::fence(work, &instance).await,
        Action::Close => close(work).await,
        // The other function's to do. No step of this one is named for it.
        Action::Drain(_) => Ok(Acted::Done),
    }
}

async fn conclude(mut work: Work<'_>, plan: &Plan, queued: bool, cursor: &Cursor) -> PortResult<Output> {
    let pause = plan.pause(&work.record, &work.facts);
    // Neither a heartbeat nor asking again for a turn is news.
    let news = !(plan.action.is_some() && work.record.status.queued)
        && plan.outcome != Outcome::NeedsHeartbeat
        && work.record.set_status(plan.outcome, plan.reason.clone(), work.facts.now);
    work.record.status.queued |= queued;
    work.save().await?;
    if news {
        work.tell().await;
    }
    let record = &work.record;
    let draining = if let Some(Action::Drain(instance)) = &plan.action { record.member(instance) } else { None };
    let next = draining.map_or_else(|| Cursor::new(record.id.clone()), |member| Cursor::draining(record, member));
    Ok(go_on(plan.outcome, &plan.reason, pause, Cursor { round: cursor.round, ..next }))
}

async fn record_fallback(work: &mut Work<'_>) -> PortResult<Acted> {
    let fell = returns::record_fallback(&mut work.record, &work.facts, &mut work.events);
    work.save().await?;
    report::counts(work.ports, &[("Fallbacks", usize::from(fell))]);
    Ok(Acted::Done)
}

async fn close(work: &mut Work<'_>) -> PortResult<Acted> {
    let Some((outcome, reason)) = closing::ending(&work.record, &work.facts) else { return Ok(Acted::Done) };
    closing::close(&mut work.record, outcome, reason, work.facts.now);
    work.events.extend((outcome == Outcome::Returned).then_some((HOME, GroupEvent::Returned)));
    work.save().await?;
    if outcome == Outcome::Replaced {
        work.ports.reporter.metric("Replacements", 1.0);
    } else if outcome == Outcome::Returned {
        work.ports.reporter.metric("Returns", 1.0);
    }
    work.tell().await;
    Ok(Acted::Closed)
}
