//! Starts the executions that own records. An owner is stored before it is started, so the sweeper
//! finds one that never was.

use crate::{
    ports::{Answer, Machine, Store, Workflows},
    table,
};
use bailiff_core::spot::{
    outcome::Cursor,
    record::{Member, Owner, Record},
};
use jiff::Timestamp;
use serde_json::json;

pub async fn start_owner(workflows: &dyn Workflows, record: &Record) -> Answer<()> {
    let input = json!({ "cursor": Cursor::new(record.id.clone()) });
    workflows.start(Machine::SpotGuard, &record.owner.execution, &input).await
}

/// Gives the record to a new execution, unless it has changed hands since `seen`. The old one ends at its next step.
pub async fn replace_owner(
    store: &dyn Store,
    workflows: &dyn Workflows,
    seen: &Record,
    now: Timestamp,
    change: impl Fn(&mut Record),
) -> Answer<Option<Record>> {
    let owner = Owner::fresh(seen.id.as_str(), "capacity", now);
    let updated = table::update_record(store, &seen.id, now, |record| {
        (record.owner == seen.owner || record.owner == owner).then(|| {
            record.owner = owner.clone();
            change(record);
        })
    });
    let Some((record, ())) = updated.await? else { return Ok(None) };
    start_owner(workflows, &record).await?;
    Ok(Some(record))
}

/// The same for a member's forced drain. Returns whether it did.
pub async fn replace_drainer(
    store: &dyn Store,
    workflows: &dyn Workflows,
    seen: &Record,
    member: &Member,
    now: Timestamp,
) -> Answer<bool> {
    let owner = Owner::fresh(member.instance.as_str(), "drain", now);
    let updated = table::update_record(store, &seen.id, now, |record| {
        let drain = &mut record.member_mut(&member.instance)?.drain;
        (drain.owner == member.drain.owner).then(|| drain.owner = Some(owner.clone()))
    });
    let Some((record, ())) = updated.await? else { return Ok(false) };
    let Some(member) = record.member(&member.instance) else { return Ok(false) };
    let input = json!({ "cursor": Cursor::draining(&record, member) });
    workflows.start(Machine::SpotGuard, &owner.execution, &input).await.map(|()| true)
}
