//! Checks the promises at every call that could break one, against what is really so.
//!
//! It reads the modelled AWS and Kubernetes, and the calls that were made. It never opens a record or reads a
//! reason, so nothing that Bailiff believes can excuse it.

pub(crate) mod agents;
pub(crate) mod cells;
mod cover;
mod deadlines;
mod groups;
mod hooks;
mod nodes;
mod parking;
mod reaping;
mod room;
mod settled;
mod sizes;
mod upkeep;
mod workloads;

pub use settled::PROGRESS_BOUND;

use crate::{
    CELLS, SHREDDER,
    faults::Service,
    minutes,
    world::{Change, World},
};
use bailiff_core::{
    cluster::PodRef,
    config::Config,
    gate::Pause,
    ids::{CellId, NodeName, PodUid},
    limits::{PASS_TIMEOUT, STEP_TIMEOUT},
    store::Key,
};
use jiff::{SignedDuration, Timestamp};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    Once,
    Conserved,
    NamedVictim,
    ReplaceFirst,
    /// No voluntary drain begins unless its pods have room.
    Fits,
    HandsOff,
    BudgetsHold,
    /// A warned node is drained before it goes.
    InTime,
    FailClosed,
    OursOnly,
    NeverForgotten,
    /// Once faults have stopped, everything comes to rest.
    Progress,
    /// Nothing that we do by choice takes a cell below its minimum, or ends a juror.
    Quorum,
    /// Observe mode and the pause stop what they say they stop.
    Brakes,
    StaysUp,
    NothingLost,
    Lands,
    /// A node that we end by choice has left its load balancers.
    Deregistered,
    /// Planned work keeps within the disruption budgets.
    WithinBudget,
}

/// As docs/guarantees.md names it.
impl Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spaced = |c: char| [c.is_uppercase().then_some(' '), Some(c.to_ascii_lowercase())];
        f.write_str(format!("{self:?}").chars().flat_map(spaced).flatten().collect::<String>().trim_start())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub promise: Promise,
    pub what: String,
}

/// What one invocation has read and written.
#[derive(Default)]
pub struct Knowledge {
    pub function: &'static str,
    pub asked_by_a_person: bool,
    /// The instance of the event that it was invoked with, and whether that is a warning.
    pub notice_of: Option<(String, bool)>,
    pub began_at: Timestamp,
    pub all_pods: bool,
    /// Each group's live and desired capacity.
    pub sizes: BTreeMap<String, (i32, i32)>,
    pub pods_of: Vec<NodeName>,
    /// The last of them before it last listed the Nodes.
    pub judged: Option<NodeName>,
    /// The pods that were Ready in its listings, each with its workload and its node.
    pub seen_serving: BTreeMap<PodUid, (String, Option<NodeName>)>,
    pub reached_cluster: bool,
    pub read_brakes: bool,
    /// It has written to the partition of open work.
    pub stored_work: bool,
    /// The pods whose eviction it was refused when their time was up.
    pub owes_deletion: Vec<PodRef>,
    /// It is a step of `repair-cell`.
    pub repairs: bool,
    pub(crate) sighting: cells::Sighting,
}

impl Knowledge {
    /// How long ago it may have looked. The cells function has a pass's timeout for its steps too.
    fn life(&self) -> SignedDuration {
        if [CELLS, SHREDDER].contains(&self.function) { PASS_TIMEOUT } else { STEP_TIMEOUT }
    }
}

#[derive(Default)]
pub struct Checker {
    pub violations: Vec<Violation>,
    pub sizes: sizes::Sizes,
    pub upkeep: upkeep::Upkeep,
    pub(crate) deployed: Vec<crate::cluster::Workload>,
    pub observing: bool,
    /// A step has written the table's copy of the configuration.
    has_copied_the_mode: bool,
    /// The last valid configuration.
    pub config: Config,
    pub(crate) cordoned_by_us: BTreeSet<NodeName>,
    /// What others have done to nodes and instances, and when.
    pub(crate) cordoned_by_others: BTreeSet<NodeName>,
    pub(crate) uncordoned_by_others: BTreeMap<NodeName, Timestamp>,
    pub(crate) annotated_by_others: BTreeMap<NodeName, Timestamp>,
    pub(crate) protected: BTreeMap<String, Timestamp>,
    /// The groups whose Terminate process has been suspended.
    pub(crate) suspended: BTreeSet<String>,
    /// When a call, an invocation or an execution last met a fault.
    pub(crate) last_fault: Option<Timestamp>,
    /// Every instance that there has been.
    pub(crate) machines: BTreeMap<String, cover::Machine>,
    /// The nodes whose out-of-service taint we put on.
    fenced: BTreeSet<NodeName>,
    rooms: BTreeMap<NodeName, room::Listings>,
    /// The pods that voluntary drains have evicted.
    drained: BTreeSet<PodUid>,
    parkings: parking::Parkings,
    reapings: reaping::Reapings,
    quorums: cells::Quorums,
    /// The advertised cells that have ever been on record.
    advertised: BTreeSet<CellId>,
}

impl World {
    pub(crate) fn violate(&mut self, promise: Promise, what: String) {
        self.tell(|| format!("BROKEN, {promise}: {what}."));
        self.checker.violations.push(Violation { promise, what });
    }

    pub(crate) fn record_change(&mut self, verb: &'static str, subject: impl Display, detail: impl Display) {
        let change = Change { at: self.now, verb, subject: subject.to_string(), detail: detail.to_string() };
        self.tell(|| change.to_string());
        self.changes.push(change);
        self.check_mode(verb);
    }

    pub(crate) fn note_fault(&mut self, name: &'static str) {
        self.checker.last_fault = Some(self.now);
        self.count(name);
    }

    pub(crate) fn check_mode(&mut self, what: &str) {
        // With the mode out of reach, a warned node is drained all the same.
        let was_out = |service| self.faults.outages.get(&service).is_some_and(|until| self.now < *until + STEP_TIMEOUT);
        // Nor can it be told that a warning which comes late is of a node that has gone.
        let is_warned =
            self.cloud.instances().any(|it| it.warning.is_some_and(|it| self.now < it.deadline + minutes(3)));
        let is_hot =
            self.faults.hot_key.is_some_and(|(key, until)| key == Key::CONTROL && self.now < until + STEP_TIMEOUT);
        let has_no_copy = was_out(Service::DynamoDb) || is_hot || !self.checker.has_copied_the_mode;
        if self.checker.observing && !(is_warned && has_no_copy && was_out(Service::Ssm)) {
            self.violate(Promise::Brakes, format!("{what} in observe mode"));
        }
    }

    fn is_paused_for(&self, known: &Knowledge) -> bool {
        self.pause().is_some_and(|pause| self.now > pause.since + known.life())
    }

    /// The pause, once every step that began before it has ended.
    fn pause_in_force(&self) -> Option<&Pause> {
        self.pause().filter(|pause| self.now > pause.since + STEP_TIMEOUT)
    }
}
