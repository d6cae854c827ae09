//! DrainNode: one slice of a member's drain, and what the record is told of it.

use super::output::{end, go_on, handed_over};
use crate::{
    control::Control,
    drain::{Slice, can_wait, moves},
    gates::{eviction, recycling},
    lookup,
    ports::{PortResult, Ports, StepError},
    report, table,
};
use bailiff_core::{
    config::Mode,
    drain::{
        cursor::{DrainCursor, Source},
        progress::Progress,
        state::{DrainState, Insistence},
    },
    ids::{ExecutionName, NodeName},
    limits::{CLOCK_SKEW, DEADLINE_MARGIN, ROUNDS_PER_EXECUTION},
    marks,
    reason::Reason,
    replacement::{
        cursor::{Cursor, Output},
        facts::NodeLookup,
        member::Member,
        outcome::Outcome,
        record::Record,
        removal, slices,
    },
    request::NoticeKind,
    store::Key,
};
use futures::future::join3;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

/// Short, because a budget that frees up or a pod's time that runs out is only noticed between slices.
/// It is longer only in the middle of a drain of many minutes.
const FORCED_PAUSE: SignedDuration = SignedDuration::from_secs(2);

pub async fn drain_node(ports: Ports<'_>, me: &ExecutionName, cursor: Cursor) -> Result<Output, StepError> {
    let mut drain = cursor.drain.clone().ok_or_else(|| StepError::BadPayload("its cursor names no node".into()))?;
    // The Node is read before the record. An undo then either shows in the record or defeats our patch.
    // A hook is completed once there is no Node, so that has to be the last word each time.
    let looked_at = ports.clock.now();
    let lookup = if drain.cordoned_at.is_some() {
        lookup::node(ports, &drain.instance, &drain.node_names).await
    } else if !drain.searched || drain.notice == Some(NoticeKind::Hook) {
        lookup::find(ports, &drain.instance, &drain.node_names).await
    } else {
        lookup::newcomer(ports, &drain.instance, &drain.node_names).await
    };
    drain.searched |= !matches!(lookup, NodeLookup::Unknown(_));
    if let Some(node) = lookup.node() {
        drain.node_names = vec![node.name.clone()];
    }
    let step = DrainStep { ports, me, cursor, drain, lookup };
    match step.drain.cutoff {
        Some(cutoff) => Ok(step.forced(cutoff).await),
        None => Ok(step.voluntary(looked_at).await?),
    }
}

struct DrainStep<'a> {
    ports: Ports<'a>,
    me: &'a ExecutionName,
    cursor: Cursor,
    drain: DrainCursor,
    lookup: NodeLookup,
}

impl DrainStep<'_> {
    /// Needs nothing from the table, and can't fail.
    async fn forced(mut self, cutoff: Timestamp) -> Output {
        let ports = self.ports;
        let source = if self.drain.unrecorded.is_none() { Source::Table } else { self.drain.source };
        let control = if source == Source::Table { Control::read(ports).await.ok() } else { None };
        let (has_table, recorded) = (control.is_some(), control.is_some() && self.drain.unrecorded.is_none());
        let control = match control {
            Some(control) => control,
            None if source == Source::Defaults => Control::blind(self.drain.cordon_only),
            // The mode was enforce a moment ago, when this drain began.
            None => Control::without_table(ports).await.unwrap_or_else(|_| Control::blind(self.drain.cordon_only)),
        };
        self.drain.cordon_only = control.settings(&self.drain.group).cordon_only;
        let first = self.drain.cordoned_at.is_none();
        // Beside the drain, which a slow table must not hold up.
        let (due, instance) = (has_table && !self.drain.frozen && !can_wait(&self.drain), self.drain.instance.clone());
        let freeze = async { due && eviction::freeze(ports, control.cells(), &instance).await.is_ok() };
        let parameter = async { source == Source::Defaults && Control::without_table(ports).await.is_ok() };
        let (progress, frozen, parameter_is_back) =
            join3(self.slice(&control, has_table, Insistence::None), freeze, parameter).await;
        self.drain.frozen |= frozen;
        if parameter_is_back {
            self.drain.source = Source::Parameter;
        }
        let now = ports.clock.now();
        let (outcome, reason) = slices::forced(&progress, self.label(), cutoff, now);
        let noted = if recorded { self.note_forced(outcome, &reason).await.ok() } else { None };
        if noted == Some(Noted::NotMine) {
            return handed_over(&self.cursor);
        }
        if let Some(notice) = self.drain.notice.filter(|_| first && self.drain.cordoned_at.is_some()) {
            let cause = notice.reason(&self.drain.instance, cutoff + DEADLINE_MARGIN, "");
            for name in notice.event_reasons() {
                self.event(&control, name, &cause, false).await;
            }
            self.tell(&control, Outcome::Draining, &cause).await;
        }
        if noted == Some(Noted::News) && outcome != Outcome::Evicting {
            self.tell_end(&control, outcome == Outcome::Drained, &reason).await;
        }
        if noted == Some(Noted::News) {
            self.tell(&control, outcome, &reason).await;
        }
        let left = cutoff.duration_since(now);
        let waited = self.drain.cordoned_at.map_or(FORCED_PAUSE, |at| now.duration_since(at));
        let pause = (waited.min(left) / 60).max(FORCED_PAUSE).min(left);
        match (self.drain.unrecorded.is_some(), outcome) {
            (true, _) if now >= cutoff => end(Outcome::NeverRecorded, &reason),
            (true, _) => self.again(Outcome::Unrecorded, &reason, pause),
            // Until the record knows that the node is empty, nothing removes it before the deadline.
            (false, Outcome::Drained) if noted.is_none() && now < cutoff => {
                self.again(Outcome::Evicting, &reason, pause)
            }
            (false, Outcome::Evicting) => self.again(outcome, &reason, pause),
            (false, _) => end(outcome, &reason),
        }
    }

    async fn note_forced(&self, outcome: Outcome, reason: &Reason) -> PortResult<Noted> {
        let instance = &self.drain.instance;
        let noted = table::update_record(self.ports.store, &self.cursor.record, self.ports.clock.now(), |record| {
            let mine = record.is_drained_by(instance, self.me);
            let drain = &mut record.member_mut(instance)?.drain;
            if !mine {
                return Some(Noted::NotMine);
            }
            Some(if slices::note_forced(drain, outcome, reason) { Noted::News } else { Noted::Same })
        });
        Ok(noted.await?.map_or(Noted::Same, |(_, noted)| noted))
    }

    async fn voluntary(mut self, looked_at: Timestamp) -> PortResult<Output> {
        let (ports, instance) = (self.ports, self.drain.instance.clone());
        let record = table::get::<Record>(ports.store, &Key::open(&self.cursor.record)).await?.map(|read| read.value);
        let Some(record) = record.filter(|record| record.owner.execution == *self.me) else {
            return Ok(handed_over(&self.cursor));
        };
        let control = Control::read(ports).await?;
        let settings = control.settings(&self.drain.group);
        let undisturbed = slices::undisturbed(&record, &instance, settings, ports.clock.now());
        let Some((member, since)) = undisturbed.filter(|_| self.cursor.round < ROUNDS_PER_EXECUTION) else {
            return Ok(self.back(&Reason::Draining { node: self.label() }).await);
        };
        // A slow step that read the Node during an earlier drain would take that one's progress for this one's.
        if looked_at + CLOCK_SKEW < since {
            let reason = Reason::Draining { node: self.label() };
            return Ok(self.again(Outcome::Evicting, &reason, SignedDuration::ZERO));
        }
        let progress = match self.uncovered(&record, member).await {
            Some(why) => Progress::Forbidden(why),
            None => {
                let insistence = slices::insistence(member, self.lookup.node(), settings, ports.clock.now());
                self.slice(&control, true, insistence).await
            }
        };

        let (reason, now) = (progress.reason().unwrap_or(Reason::Empty { node: self.label() }), ports.clock.now());
        let noted = table::update_record(ports.store, &record.id, now, |record| {
            slices::undisturbed(record, &instance, settings, now).filter(|(_, began)| *began == since)?;
            let drain = &mut record.member_mut(&instance)?.drain;
            slices::voluntary(drain, &progress, settings, control.cells().settings.timeout, now);
            drain.returners.clone_from(&self.drain.returners);
            let goes_on = matches!(drain.state, DrainState::Evicting { .. });
            Some((goes_on, record.set_status(Outcome::Draining, reason.clone(), now)))
        });
        let Some((_, (goes_on, news))) = noted.await? else { return Ok(self.back(&reason).await) };
        if news {
            self.tell(&control, Outcome::Draining, &reason).await;
        }
        if !goes_on {
            self.tell_end(&control, progress.reason().is_none(), &reason).await;
            return Ok(self.back(&reason).await);
        }
        let pause = (now.duration_since(since) / 60).min(settings.min_retry_pause).max(settings.poll_interval);
        Ok(self.again(Outcome::Evicting, &reason, pause))
    }

    /// Why the member's pods have nowhere to go, going by the Nodes as they are now.
    async fn uncovered(&self, record: &Record, member: &Member) -> Option<Reason> {
        let mut nodes = BTreeMap::new();
        for cover in record.members.iter().filter(|it| it.is_kept() && it.instance != member.instance) {
            nodes.insert(&cover.instance, lookup::node(self.ports, &cover.instance, &cover.names()).await);
        }
        let unknown =
            nodes.values().find_map(|it| if let NodeLookup::Unknown(why) = it { Some(why.clone()) } else { None });
        let is_covered = removal::is_covered(record, member, |cover| nodes.get(&cover.instance)?.node());
        (!is_covered || slices::has_come_good(member, self.lookup.node()))
            .then(|| unknown.unwrap_or(Reason::Uncovered { node: member.label() }))
    }

    async fn slice(&mut self, control: &Control, has_table: bool, insistence: Insistence) -> Progress {
        let (gate, settings) = (control.gate(&self.drain.group), control.settings(&self.drain.group));
        let hooked_among_cells = control.cells().in_use && self.drain.cutoff.is_some();
        match &self.lookup {
            NodeLookup::Node(node) => {
                let progress = Slice {
                    ports: self.ports,
                    gate: &gate,
                    rules: control.cells(),
                    settings,
                    node,
                    has_table,
                    overridden: false,
                    insistence,
                }
                .run(&mut self.drain)
                .await;
                if settings.cordon_only && !node.unschedulable && self.drain.cordoned_at.is_some() {
                    self.event(control, "Cordon", &Reason::Draining { node: self.label() }, false).await;
                }
                progress
            }
            NodeLookup::Absent if can_wait(&self.drain) && (self.drain.cordoned_at.is_some() || hooked_among_cells) => {
                Progress::of_release(recycling::is_released(self.ports, control.cells(), &self.drain.instance).await)
            }
            NodeLookup::Absent if self.drain.cordoned_at.is_some() => Progress::Done,
            // It may be about to register.
            NodeLookup::Absent => Progress::Blocked(Reason::NoNode { instance: self.drain.instance.clone() }),
            NodeLookup::Unknown(reason) => Progress::Blocked(reason.clone()),
        }
    }

    fn label(&self) -> String {
        self.lookup.node().map_or_else(|| self.drain.instance.to_string(), |node| node.name.to_string())
    }

    /// The Node, if an Event may be left on it.
    fn audience(&self, control: &Control) -> Option<&NodeName> {
        self.lookup.node().map(|node| &node.name).filter(|_| control.settings(&self.drain.group).mode == Mode::Enforce)
    }

    async fn tell(&self, control: &Control, outcome: Outcome, reason: &Reason) {
        report::news(self.ports, self.cursor.record.as_str(), self.audience(control), outcome, reason).await;
    }

    /// Under the reasons that aws-node-termination-handler gives the end of a drain.
    async fn tell_end(&self, control: &Control, empty: bool, reason: &Reason) {
        if !control.settings(&self.drain.group).cordon_only {
            self.event(control, if empty { "CordonAndDrain" } else { "CordonAndDrainError" }, reason, !empty).await;
        }
    }

    async fn event(&self, control: &Control, name: &str, reason: &Reason, warning: bool) {
        if let Some(node) = self.audience(control) {
            report::event(self.ports, node, name, reason, warning).await;
        }
    }

    fn again(self, outcome: Outcome, reason: &Reason, pause: SignedDuration) -> Output {
        go_on(outcome, reason, pause, Cursor { drain: Some(self.drain), ..self.cursor })
    }

    /// Back to the capacity steps, which decide what follows.
    async fn back(&self, reason: &Reason) -> Output {
        // Under a deadline a surge is worth keeping. One that can't be undone now is the sweeper's.
        if let Some(node) = self.lookup.node().filter(|node| self.drain.course.surges && !marks::is_forced(node)) {
            let _ = moves::undo_surges(self.ports, &node.name).await;
        }
        go_on(Outcome::DrainEnded, reason, SignedDuration::ZERO, Cursor { drain: None, ..self.cursor.clone() })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Noted {
    News,
    Same,
    NotMine,
}
