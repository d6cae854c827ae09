//! ClaimInstance: from an event to a record and an owner.

use super::{end, executions, go_on, launch, look::look, report};
use crate::{
    StepError,
    control::Control,
    groups, lookup,
    ports::{Answer, PortError, Ports},
    table::{self, Read, TRIES},
};
use bailiff_core::{
    config::Mode,
    fleet::{Instance, Power, Snapshot},
    gate::Urgency,
    ids::{ExecutionName, RecordId},
    limits::READ_LAG,
    reason::Reason,
    spot::{
        admission, arrivals,
        claim::{self, Before, Claim},
        closing,
        event::{Event, Notice, NoticeKind},
        memory::Memory,
        outcome::{Cursor, Outcome, Output},
        record::{Pin, Record},
        seen::Sight,
    },
    store::Key,
};
use jiff::SignedDuration;
use serde_json::Value;
use std::slice;

/// An older instance with no claim is taken to be nobody's arrival: records look more often than this.
const YOUNG: SignedDuration = SignedDuration::from_hours(1);

/// How many records may look for their arrivals while a warning waits.
const MOST_PEERS: usize = 5;

pub async fn claim_instance(ports: Ports<'_>, me: &ExecutionName, input: Value) -> Result<Output, StepError> {
    if input.get("cursor").is_none() {
        return Ok(admit(ports, me, &input).await?);
    }
    // An execution that we started, or a forced drain that is still trying to be recorded.
    let cursor = super::cursor(input)?;
    let Some(drain) = &cursor.drain else {
        let reason = Reason::TakingOver { record: cursor.record.clone() };
        return Ok(go_on(Outcome::Claimed, &reason, SignedDuration::ZERO, cursor));
    };
    if let Some(event) = &drain.unrecorded
        && let Ok(output) = admit(ports, me, event).await
        && output.cursor.as_ref().and_then(|it| it.drain.as_ref()).is_none_or(|drain| drain.unrecorded.is_none())
    {
        return Ok(output);
    }
    let reason = Reason::Draining { node: drain.instance.to_string() };
    Ok(go_on(Outcome::Draining, &reason, SignedDuration::ZERO, cursor))
}

async fn admit(ports: Ports<'_>, me: &ExecutionName, raw: &Value) -> Answer<Output> {
    let event = match Event::parse(raw) {
        Ok(event) => event,
        Err(reason) => return Ok(decline(ports, me.as_str(), Outcome::Malformed, &reason)),
    };
    let (instance, snapshot) = match find(ports, &event).await? {
        Ok(found) => found,
        Err((outcome, reason)) => return Ok(decline(ports, event.instance.as_str(), outcome, &reason)),
    };
    let (control, table_error) = match Control::read(ports).await {
        Ok(control) => (control, None),
        Err(error) if event.kind == NoticeKind::Warning => (Control::without_table(ports).await?, Some(error)),
        Err(error) => return Err(error),
    };
    let group = &snapshot.group.name;
    let notice = event.notice(control.settings(group), ports.clock.now());
    let admission = Admission { ports, me, control: &control, instance: &instance, snapshot: &snapshot, notice };
    let error = match table_error {
        Some(error) => error,
        None => match admission.record().await {
            Ok(output) => return Ok(output),
            Err(error) => error,
        },
    };
    if event.kind == NoticeKind::Warning && control.gate(group).may_remove(Urgency::Forced).is_ok() {
        return Ok(admission.unrecorded(raw, &error));
    }
    Err(error)
}

fn decline(ports: Ports<'_>, subject: &str, outcome: Outcome, reason: &Reason) -> Output {
    report::log(ports, subject, outcome, reason);
    end(outcome, reason)
}

/// The instance and its group, if it is ours and still there.
async fn find(ports: Ports<'_>, event: &Event) -> Answer<Result<(Instance, Snapshot), (Outcome, Reason)>> {
    let id = &event.instance;
    let gone = || Ok(Err((Outcome::AlreadyGone, Reason::Gone { instance: id.clone() })));
    let no_group = || Ok(Err((Outcome::NotOurs, Reason::NoGroup { instance: id.clone() })));
    let Some(instance) = ports.fleet.instances(slice::from_ref(id)).await?.pop() else { return gone() };
    let Some(name) = instance.group.clone() else { return no_group() };
    let mut snapshot = groups::shared(ports, &name, groups::MAX_AGE).await?;
    if instance.power == Power::On && snapshot.as_ref().is_some_and(|it| it.group.listed(id).is_none()) {
        snapshot = groups::fresh(ports, &name).await?;
    }
    let Some(snapshot) = snapshot.filter(|it| it.group.belongs_to(ports.cluster)) else {
        return Ok(Err((Outcome::NotOurs, Reason::NotOurGroup { group: name, cluster: ports.cluster.to_string() })));
    };
    match snapshot.group.listed(id) {
        _ if instance.power != Power::On => gone(),
        None if snapshot.read_at < instance.launched_at + READ_LAG => {
            Err(PortError::Unavailable(format!("{name} does not list {id} yet")))
        }
        None => no_group(),
        Some(listed) if !listed.lifecycle.is_live() && event.kind == NoticeKind::Recommendation => gone(),
        Some(_) => Ok(Ok((instance, snapshot))),
    }
}

struct Admission<'a> {
    ports: Ports<'a>,
    me: &'a ExecutionName,
    control: &'a Control,
    instance: &'a Instance,
    snapshot: &'a Snapshot,
    notice: Notice,
}

impl Admission<'_> {
    async fn record(&self) -> Answer<Output> {
        for _ in 0..TRIES {
            match self.try_record().await {
                Err(PortError::Conflict) => {}
                answer => return answer,
            }
        }
        Err(PortError::Conflict)
    }

    async fn claim(&self) -> Answer<Option<Read<Claim>>> {
        table::get(self.ports.store, &Key::claim(&self.snapshot.group.name, &self.instance.id)).await
    }

    async fn try_record(&self) -> Answer<Output> {
        let mut claim = self.claim().await?;
        let counted = self.snapshot.group.listed(&self.instance.id).is_some_and(|it| it.lifecycle.is_live());
        if claim.is_none() && counted && self.ports.clock.now() < self.instance.launched_at + YOUNG {
            claim = self.claim_as_an_arrival().await?;
        }
        match claim {
            Some(Read { value: Claim::Held { record }, .. }) => self.join(&record).await,
            Some(Read { value: Claim::Finished { handled, .. }, .. }) if handled >= Some(self.notice.kind) => {
                Ok(self.duplicate())
            }
            claim => self.open(claim).await,
        }
    }

    /// The instance may fill another record's slot, or be its launch. Given a record of its own, it
    /// would leave that one waiting for an instance that has come and gone. While a record can't tell yet,
    /// this is an error, so that the caller comes back.
    async fn claim_as_an_arrival(&self) -> Answer<Option<Read<Claim>>> {
        let mut peers = table::open_records(self.ports.store).await?;
        let side = |peer: &Record| peer.side_of(&self.snapshot.group.name);
        peers.retain(|peer| {
            side(peer).and_then(|it| peer.book(it)).is_some_and(|it| it.arrivals_since <= self.instance.launched_at)
        });
        peers.sort_by_key(|peer| (peer.pending.is_none(), side(peer).map(|side| -peer.slots(side))));
        let mut undecided = None;
        for peer in peers.iter().take(MOST_PEERS) {
            let Some(stored) = table::get(self.ports.store, &Key::open(&peer.id)).await? else { continue };
            let mut work = look(self.ports, stored).await?;
            work.save().await?;
            let resendable = work.record.pending.as_ref().is_some_and(|pending| pending.may_resend(work.seen.now));
            if resendable && work.seen.gate.may_launch(Urgency::Forced).is_ok() {
                launch::resend(&mut work).await?;
            }
            if let Some(claim) = self.claim().await? {
                return Ok(Some(claim));
            }
            if side(peer).is_some_and(|side| arrivals::may_yet_claim(&work.record, &work.seen, side, self.instance)) {
                undecided = Some(&peer.id);
            }
        }
        undecided.map_or(Ok(None), |peer| Err(PortError::Throttled(format!("record {peer} may be about to claim it"))))
    }

    async fn join(&self, id: &RecordId) -> Answer<Output> {
        let (instance, now) = (&self.instance.id, self.ports.clock.now());
        let joined = table::update_record(self.ports.store, id, now, |record| {
            record.member(instance)?;
            let news = !record.knows(instance, &self.notice);
            if news {
                record.take_notice(instance, self.notice.clone(), self.me, now);
            }
            Some(news)
        });
        let (record, news) = joined.await?.ok_or(PortError::Conflict)?;
        self.set_to_work(&record, news).await
    }

    async fn open(&self, old_claim: Option<Read<Claim>>) -> Answer<Output> {
        let accounted = matches!(old_claim, Some(Read { value: Claim::Finished { accounted: true, .. }, .. }));
        let old_claim = old_claim.map(|claim| claim.revision);
        let (ports, id, group) = (self.ports, &self.instance.id, &self.snapshot.group);
        let sight = lookup::node(ports, id, &self.instance.node_names()).await;
        if let Some((outcome, reason)) = self.reason_to_leave_it(&sight).await? {
            return Ok(decline(ports, id.as_str(), outcome, &reason));
        }
        let now = ports.clock.now();
        let mut record = Record::for_instance(self.instance, &self.notice, self.snapshot, now);
        if accounted {
            record.forgo_capacity();
        }
        // An earlier record of this instance can outlive its claim.
        if old_claim.is_some() && ports.store.get(&Key::open(&record.id)).await?.is_some() {
            record.id = RecordId::new(format!("{id}-{}", now.as_second()));
        }
        record.pin = Pin::Unknown;
        if let Some(node) = sight.node() {
            record.sighted(node);
            // Asked before the drain starts, while the pods are still there.
            record.pin = lookup::pin(ports, &node.name).await;
        }
        record.take_notice(id, self.notice.clone(), self.me, now);
        let observing = self.control.settings(&group.name).mode == Mode::Observe;
        if observing {
            let node = record.node.as_ref().map_or_else(|| id.to_string(), ToString::to_string);
            closing::close(&mut record, Outcome::Observed, admission::would(&self.notice, group, &node), now);
        }
        ports.store.commit(&claim::writes(Before::New(old_claim), &record, now).0).await?;
        if observing {
            return Ok(decline(ports, id.as_str(), Outcome::Observed, &record.status.reason));
        }
        self.set_to_work(&record, true).await
    }

    /// A warning is always acted on. A recommendation is only advice.
    async fn reason_to_leave_it(&self, sight: &Sight) -> Answer<Option<(Outcome, Reason)>> {
        let (instance, group) = (self.instance.id.clone(), self.snapshot.group.name.clone());
        let (settings, now) = (self.control.settings(&group), self.ports.clock.now());
        if self.notice.kind != NoticeKind::Recommendation {
            return Ok(None);
        }
        if *sight == Sight::Absent {
            return Ok(Some((Outcome::NotOurs, Reason::NoNode { instance })));
        }
        if !settings.act_on_recommendations {
            return Ok(Some((Outcome::Ignored, Reason::RecommendationsOff { group })));
        }
        let admit = |memory: &mut Memory| memory.admit_recommendation(&instance, settings, now);
        let admitted = table::update(self.ports.store, &Key::memory(&group), now, admit).await?;
        let limit = settings.max_recommendations_per_hour;
        Ok((!admitted).then_some((Outcome::Ignored, Reason::RecommendationLimit { group, limit })))
    }

    /// Goes by the record alone, so that a retry of this step picks up the work that its first try took.
    async fn set_to_work(&self, record: &Record, news: bool) -> Answer<Output> {
        let instance = &self.instance.id;
        let (outcome, cursor) = match record.member(instance) {
            Some(member) if record.is_drained_by(instance, self.me) => {
                executions::start_owner(self.ports.workflows, record).await?;
                (Outcome::Draining, Cursor::draining(record, member))
            }
            _ if record.owner.execution == *self.me => (Outcome::Claimed, Cursor::new(record.id.clone())),
            _ => return Ok(self.duplicate()),
        };
        let reason = self.notice.reason(instance);
        if news {
            report::log(self.ports, record.id.as_str(), Outcome::Claimed, &reason);
            let metric = if self.notice.deadline.is_some() { "Warnings" } else { "Recommendations" };
            self.ports.reporter.metric(metric, 1.0);
        }
        Ok(go_on(outcome, &reason, SignedDuration::ZERO, cursor))
    }

    fn duplicate(&self) -> Output {
        let instance = self.instance.id.clone();
        decline(self.ports, self.instance.id.as_str(), Outcome::Duplicate, &Reason::Duplicate { instance })
    }

    /// The node dies whether or not we can write that down. The drain comes back here between slices.
    fn unrecorded(&self, event: &Value, error: &PortError) -> Output {
        let mut record = Record::for_instance(self.instance, &self.notice, self.snapshot, self.ports.clock.now());
        record.take_notice(&self.instance.id, self.notice.clone(), self.me, record.opened_at);
        let mut cursor = Cursor::draining(&record, &record.members[0]);
        if let Some(drain) = &mut cursor.drain {
            drain.unrecorded = Some(event.clone());
        }
        let reason = Reason::Unrecorded { instance: self.instance.id.clone(), detail: error.to_string() };
        report::log(self.ports, self.instance.id.as_str(), Outcome::Unrecorded, &reason);
        go_on(Outcome::Draining, &reason, SignedDuration::ZERO, cursor)
    }
}
