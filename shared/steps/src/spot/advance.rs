//! The capacity steps. Each looks, does the one action that it is named for if that is still what
//! comes next, and reports what comes after.

use super::{duties, end, executions, go_on, handed_over, launch, look::look, prepare, remove, resize, work::Work};
use crate::{
    StepError,
    ports::{Answer, PortError, Ports},
    table::{self, TRIES},
};
use bailiff_core::{
    ids::ExecutionName,
    limits::ROUNDS_PER_EXECUTION,
    reason::Reason,
    spot::{
        closing,
        memory::Lesson,
        outcome::{Cursor, Outcome, Output},
        plan::{self, Action, Plan},
        record::{Fallback, Record, Side},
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

pub enum Acted {
    /// The record has moved on.
    Done,
    /// Something that clears in moments is in the way.
    Held(Reason),
    Closed,
}

pub async fn advance(ports: Ports<'_>, step: &str, me: &ExecutionName, cursor: Cursor) -> Result<Output, StepError> {
    let known = STEPS.iter().find(|(name, _)| *name == step);
    let mut task = known.ok_or_else(|| StepError::BadPayload(format!("it has no step {step:?}")))?.1;
    let mut conflicts = 0;
    loop {
        match turn(ports, &mut task, me, &cursor).await {
            Ok(Some(output)) => return Ok(output),
            Ok(None) => {}
            Err(PortError::Conflict) if conflicts < TRIES => conflicts += 1,
            Err(error) => return Err(error.into()),
        }
    }
}

/// `None` after an action, which calls for another look.
async fn turn(
    ports: Ports<'_>,
    task: &mut Option<Outcome>,
    me: &ExecutionName,
    cursor: &Cursor,
) -> Answer<Option<Output>> {
    let stored = table::get::<Record>(ports.store, &Key::open(&cursor.record)).await?;
    let Some(stored) = stored.filter(|stored| stored.value.owner.execution == *me) else {
        return Ok(Some(handed_over(cursor)));
    };
    if cursor.round >= ROUNDS_PER_EXECUTION {
        executions::replace_owner(ports.store, ports.workflows, &stored.value, ports.clock.now(), |_| {}).await?;
        return Ok(Some(handed_over(cursor)));
    }
    let mut work = look(ports, stored).await?;
    let mut plan = plan::next(&work.record, &work.seen);
    if let Some(action) = plan.action.clone().filter(|_| *task == Some(plan.outcome)) {
        work.save().await?;
        match act(&mut work, action, &plan).await? {
            Acted::Done => {
                *task = None;
                return Ok(None);
            }
            Acted::Closed => return Ok(Some(end(work.record.status.outcome, &work.record.status.reason))),
            Acted::Held(reason) => {
                // In a queue for the group, launches go before removals.
                let patience = if plan.outcome == Outcome::ReadyToRemove { 20.0 } else { 4.0 };
                let queued = work.seen.now.duration_since(work.record.status.since).as_secs_f64().clamp(3.0, patience);
                let spread = SignedDuration::from_secs_f64(queued * ports.clock.jitter());
                plan = Plan::wait(Outcome::Blocked, reason).until(work.seen.now + spread);
            }
        }
    }
    conclude(work, &plan, cursor).await.map(Some)
}

async fn act(work: &mut Work<'_>, action: Action, plan: &Plan) -> Answer<Acted> {
    match action {
        Action::Launch(side) => launch::launch(work, side).await,
        Action::Resize(side) => resize::match_desired(work, side).await,
        Action::RecordFallback => record_fallback(work, &plan.reason).await,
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

async fn conclude(mut work: Work<'_>, plan: &Plan, cursor: &Cursor) -> Answer<Output> {
    let pause = plan.pause(&work.record, &work.seen);
    // Neither a heartbeat nor asking again for a turn is news.
    let queued = plan.action.is_some() && matches!(work.record.status.reason, Reason::GroupBusy { .. });
    let news = !queued
        && plan.outcome != Outcome::NeedsHeartbeat
        && work.record.set_status(plan.outcome, plan.reason.clone(), work.seen.now);
    work.save().await?;
    if news {
        work.tell().await;
    }
    let record = &work.record;
    let draining = if let Some(Action::Drain(instance)) = &plan.action { record.member(instance) } else { None };
    let next = draining.map_or_else(|| Cursor::new(record.id.clone()), |member| Cursor::draining(record, member));
    Ok(go_on(plan.outcome, &plan.reason, pause, Cursor { round: cursor.round, ..next }))
}

async fn record_fallback(work: &mut Work<'_>, reason: &Reason) -> Answer<Acted> {
    let (record, seen) = (&mut work.record, &work.seen);
    let (Some(member), Some(book), Reason::FellBack { why, .. }) =
        (record.kept(Side::OnDemand).next(), &record.on_demand, reason)
    else {
        return Ok(Acted::Done);
    };
    let mut memory = seen.spot.memory.clone();
    memory.learn(&Lesson::FellBack, &seen.settings, seen.now);
    record.fallback = Some(Fallback {
        spot_group: record.spot.group.clone(),
        on_demand_group: book.group.clone(),
        instance: member.instance.clone(),
        node: member.node.clone(),
        since: seen.now,
        why: (**why).clone(),
        hold_until: seen.now + seen.settings.fallback_hold(memory.flaps),
    });
    (record.search.failures, record.search.retry_at) = (0, None);
    work.lessons.push((Side::Spot, Lesson::FellBack));
    work.save().await?;
    work.ports.reporter.metric("Fallbacks", 1.0);
    Ok(Acted::Done)
}

async fn close(work: &mut Work<'_>) -> Answer<Acted> {
    let Some((outcome, reason)) = closing::ending(&work.record, &work.seen) else { return Ok(Acted::Done) };
    closing::close(&mut work.record, outcome, reason, work.seen.now);
    work.lessons.extend((outcome == Outcome::Returned).then_some((Side::Spot, Lesson::Returned)));
    work.save().await?;
    if outcome == Outcome::Replaced {
        work.ports.reporter.metric("Replacements", 1.0);
    } else if outcome == Outcome::Returned {
        work.ports.reporter.metric("Returns", 1.0);
    }
    work.tell().await;
    Ok(Acted::Closed)
}
