//! The pass that runs each minute, so that nothing depends on an execution surviving or an event arriving.

use super::{executions, ledger, unannounced};
use crate::{
    control::{self, Control},
    groups,
    ports::{LogLine, Machine, PortError, PortResult, Ports},
    report,
    run::Lease,
    table, ticks,
};
use bailiff_core::{
    capacity::{book::Book, ledger::Ledger, memory::Memory},
    config,
    drain::moves::Moves,
    ids::{ExecutionName, GroupName},
    limits::STEP_TIMEOUT,
    replacement::{outcome::Outcome, record::Record, slots, sweep},
    store::{Key, OPEN, Owner, StoredConfig},
};
use futures::{StreamExt, future::join, stream};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

const CONCURRENCY: usize = 8;

/// No new record is begun after this, which leaves time to finish within the function's timeout.
const BUDGET: SignedDuration = SignedDuration::from_secs(18);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Another pass was under way.
    skipped: bool,
    open_records: usize,
    /// Executions that had died.
    adopted: usize,
    /// Resting records for which the ledger had news.
    woken: usize,
    missed_events: usize,
    /// Records opened for capacity that a group is failing to replace.
    covered: usize,
}

/// Its parts are independent: each runs though another has failed, and the first failure is the result.
pub async fn sweep(ports: Ports<'_>) -> PortResult<Summary> {
    let began = ports.clock.now();
    let Some(lease) = Lease::take(ports, "sweeper", began + STEP_TIMEOUT).await? else {
        return Ok(Summary { skipped: true, ..Summary::default() });
    };
    let mut summary = Summary::default();
    let copied = copy_config(ports).await;
    // Side by side, so that neither can use up the other's time.
    let (found, tended) =
        join(unannounced::find(ports, began + BUDGET), tend_records(ports, began + BUDGET, &mut summary)).await;
    (summary.missed_events, summary.covered) = found.clone().unwrap_or_default();
    let counted = count_breakers(ports).await.and(ticks::watch(ports).await);
    let followed = follow_moves(ports).await;
    let hour = ExecutionName::new(format!("self-check-{}", began.strftime("%Y-%m-%dT%H")));
    let checked = ports.workflows.start(Machine::SelfCheck, &hour, &json!({})).await;
    let released = lease.release(None).await;
    copied.and(found.map(drop)).and(tended).and(counted).and(followed).and(checked).and(released)?;
    ports.reporter.metric("Sweeps", 1.0);
    Ok(summary)
}

/// A bad document is not copied. It is checked even where it is the copy, which another release may have accepted.
async fn copy_config(ports: Ports<'_>) -> PortResult<()> {
    let document = match ports.config.read().await {
        Err(error @ (PortError::Refused(_) | PortError::Unreadable(_))) => Err(error.to_string()),
        read => Ok(read?.unwrap_or(StoredConfig { text: String::new(), version: 0 })),
    };
    let stored = match table::get::<StoredConfig>(ports.store, &Key::config()).await {
        Err(PortError::Unreadable(_)) => None,
        stored => stored?.map(|stored| stored.value),
    };
    let valid = document.and_then(|it| fault_of(&it, stored.as_ref()).map_or(Ok(it), Err));
    ports.reporter.metric("BadConfig", f64::from(u8::from(valid.is_err())));
    match valid {
        Ok(document) if stored.as_ref() == Some(&document) => {}
        Ok(document) => control::apply_config(ports.store, document, ports.clock.now()).await?,
        Err(fault) => report::warn(ports, "configuration", "bad-config", fault),
    }
    Ok(())
}

fn fault_of(document: &StoredConfig, stored: Option<&StoredConfig>) -> Option<String> {
    if let Some(fault) = Control::fault_in(&document.text) {
        return Some(fault);
    }
    let changed = stored.filter(|stored| stored.text != document.text)?;
    let unsaid = config::unsaid_modes(&changed.text, &document.text);
    (!unsaid.is_empty())
        .then(|| format!("{} said observe, and is left out: write observe or enforce", unsaid.join(", ")))
}

async fn tend_records(ports: Ports<'_>, stop_at: Timestamp, summary: &mut Summary) -> PortResult<()> {
    let listing = table::list::<Record>(ports.store, OPEN).await?;
    listing.unreadable.iter().for_each(|(key, why)| report::warn(ports, &key.sk, "unreadable-record", why));
    let (unreadable, mut records) = (listing.unreadable.len(), listing.values());
    summary.open_records = records.len() + unreadable;
    measure(ports, &records, unreadable);
    // Describing each execution would outrun its quota. If the listing fails, that is what is left.
    let running = if records.is_empty() { None } else { ports.workflows.running(Machine::SpotGuard).await.ok() };
    let running = &running.unwrap_or_default();
    // A pass that runs out of time starts elsewhere the next minute.
    let start = (ports.clock.jitter() * records.len() as f64) as usize;
    records.rotate_left(start);
    let ledgers = &awaited_ledgers(ports, &records).await;
    let in_time = stream::iter(&records).take_while(|_| std::future::ready(ports.clock.now() < stop_at));
    let results: Vec<_> =
        in_time.map(|record| tend(ports, record, running, ledgers)).buffer_unordered(CONCURRENCY).collect().await;
    for (adopted, woken) in results.iter().flatten() {
        summary.adopted += adopted;
        summary.woken += woken;
    }
    ports.reporter.metric("Adoptions", summary.adopted as f64);
    // What was throttled is left for the next pass.
    results.into_iter().filter(|it| !matches!(it, Err(PortError::Throttled(_)))).try_for_each(|it| it.map(drop))
}

/// Returns how many executions it adopted and how many it woke.
async fn tend(ports: Ports<'_>, record: &Record, running: &Running, ledgers: &Ledgers) -> PortResult<(usize, usize)> {
    let (store, workflows, now) = (ports.store, ports.workflows, ports.clock.now());
    let mut adopted = 0;
    for member in record.members.iter().filter(|member| member.is_forced_draining(now)) {
        if let Some(owner) = member.drain.owner()
            && has_died(ports, running, owner).await?
        {
            adopted += usize::from(executions::replace_drainer(store, workflows, record, member, now).await?);
        }
    }
    let died = has_died(ports, running, &record.owner).await?;
    let has_news = |book: &Book| ledgers.get(&book.group).is_some_and(|ledger| slots::has_news(record, book, ledger));
    let wake = !died && record.is_resting() && record.books().any(has_news);
    if (died || wake) && executions::replace_owner(store, workflows, record, now, |_| {}).await?.is_some() {
        let (outcome, what) =
            if died { ("adopted", "has died") } else { ("woken", "rests while its slot has been filled or cancelled") };
        let reason = format!("execution {} {what}", record.owner.execution);
        ports.reporter.log(&LogLine { warning: died, subject: record.id.as_str(), outcome, reason: &reason });
        return Ok((adopted + usize::from(died), usize::from(wake)));
    }
    Ok((adopted, 0))
}

type Running = BTreeSet<ExecutionName>;

async fn has_died(ports: Ports<'_>, running: &Running, owner: &Owner) -> PortResult<bool> {
    let young = ports.clock.now() < owner.since + sweep::OWNER_GRACE;
    Ok(!young
        && !running.contains(&owner.execution)
        && !ports.workflows.is_running(Machine::SpotGuard, &owner.execution).await?)
}

type Ledgers = BTreeMap<GroupName, Ledger>;

/// Those of the groups in which resting records have open slots. One that can't be read is left out: its records look
/// for themselves when their waits end.
async fn awaited_ledgers(ports: Ports<'_>, records: &[Record]) -> Ledgers {
    let mut open = BTreeMap::<GroupName, i32>::new();
    for record in records.iter().filter(|record| record.is_resting()) {
        for tier in record.tiers().filter(|tier| record.open_units(*tier) > 0) {
            *open.entry(record.group_name(tier)).or_default() += record.open_units(tier);
        }
    }
    let mut ledgers = Ledgers::new();
    for (name, units) in open {
        let Ok(Some(snapshot)) = groups::ours(ports, &name, groups::MAX_AGE).await else { continue };
        let has_changed = |ledger: &Ledger| ledger.is_unsettled(&snapshot.group) || snapshot.group.shortfall() < units;
        let ledger = ledger::consult(ports, &snapshot, |it| it.read_at < snapshot.read_at && has_changed(it)).await;
        ledgers.extend(ledger.map(|ledger| (name, ledger)));
    }
    ledgers
}

fn measure(ports: Ports<'_>, records: &[Record], unreadable: usize) {
    let now = ports.clock.now();
    let fallbacks = || records.iter().filter_map(Record::standing_fallback);
    let oldest = fallbacks().map(|fallback| now.duration_since(fallback.since).as_secs_f64()).fold(0.0, f64::max);
    ports.reporter.metric("OpenRecords", (records.len() + unreadable) as f64);
    ports.reporter.metric("OpenFallbacks", fallbacks().count() as f64);
    ports.reporter.metric("OldestFallbackSeconds", oldest);
    let stuck = records.iter().filter(|record| sweep::is_stuck(record, now)).count() + unreadable;
    ports.reporter.metric("StuckRecords", stuck as f64);
    report::counts(
        ports,
        &[("NoCapacity", records.iter().filter(|it| it.status.outcome == Outcome::NoCapacity).count())],
    );
    let mut standing = BTreeMap::<_, f64>::new();
    for record in records.iter().filter(|record| record.standing_fallback().is_some_and(|fallback| !fallback.spot)) {
        *standing.entry(&record.home.group).or_default() += 1.0;
    }
    // A pass stands for a minute.
    standing.into_iter().for_each(|(group, count)| ports.reporter.group_metric("OnDemandHours", group, count / 60.0));
}

/// It has no way into the cluster itself, so the drain function looks.
async fn follow_moves(ports: Ports<'_>) -> PortResult<()> {
    let (all, now) = (table::list::<Moves>(ports.store, Key::MOVES).await?.values(), ports.clock.now());
    let count = all.iter().filter(|moves| now >= moves.look_at).count();
    if count == 0 {
        return Ok(());
    }
    let name = ExecutionName::new(format!("follow-pods-{}", now.as_second()));
    ports.workflows.start(Machine::SpotGuard, &name, &json!({ "follow": count })).await
}

async fn count_breakers(ports: Ports<'_>) -> PortResult<()> {
    let mut open = 0.0;
    for (key, memory) in table::list::<Memory>(ports.store, Key::MEMORIES).await?.items {
        let group = GroupName::new(&key.sk);
        if let Some(reason) = memory.breaker(&group, ports.clock.now()) {
            report::warn(ports, group.as_str(), "launches-stopped", reason);
            open += 1.0;
        }
    }
    ports.reporter.metric("LaunchesStopped", open);
    Ok(())
}
