//! A group's slot ledger: which of its instances are new, whose slot each fills, and which slots have been cancelled.
//!
//! Only `reconcile` changes it. A record takes up what it finds here for itself, and an entry stays until it has.

use crate::{
    fleet::Group,
    ids::{InstanceId, NodeName, RecordId, Zone},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// When the read began that it was last reconciled with.
    pub read_at: Timestamp,
    /// The live instances that no open slot can have brought.
    pub(super) known: BTreeSet<InstanceId>,
    /// The other live instances.
    pub(super) arrivals: BTreeMap<InstanceId, Arrival>,
    /// The state of each record's open slots.
    pub(super) slots: BTreeMap<RecordId, SlotState>,
    /// Up to two records that have lowered the group or are changing it, and so may raise it again.
    pub(super) lenders: Vec<RecordId>,
    /// When a heavy arrival last filled more than its holder's slot, and no record had borrowed the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overfilled_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub launched_at: Timestamp,
    pub spot: bool,
    /// Empty if EC2 had yet to name it.
    pub node_names: Vec<NodeName>,
    pub fills: Option<Fill>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub holder: RecordId,
    pub zone: Zone,
    pub weight: i32,
    /// The part of its weight that has filled capacity which isn't the holder's.
    pub of_others: i32,
    /// The part of that which other records had borrowed. They write it off, so the holder has to give it back.
    pub of_peers: i32,
    /// The part that takes the group over its desired capacity.
    pub excess: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SlotState {
    /// No read has shown the group short of it yet.
    Requested,
    Open,
    /// The group is not short of these units, and no arrival explains that.
    Doubted {
        gap: Gap,
        since: Timestamp,
    },
    Cancelled(Gap),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub units: i32,
    /// Otherwise they may never have been there.
    pub were_open: bool,
    /// The `changed_at` of the book that was judged. It says nothing of a later one.
    pub book: Timestamp,
}

impl Ledger {
    /// The arrivals that are the record's to take.
    pub fn fills<'a>(&'a self, holder: &'a RecordId) -> impl Iterator<Item = (&'a InstanceId, &'a Arrival, &'a Fill)> {
        let filling = self.arrivals.iter().filter_map(|(id, arrival)| Some((id, arrival, arrival.fills.as_ref()?)));
        filling.filter(move |(.., fill)| fill.holder == *holder)
    }

    pub fn state_of(&self, holder: &RecordId) -> Option<SlotState> {
        self.slots.get(holder).copied()
    }

    pub fn arrival(&self, instance: &InstanceId) -> Option<&Arrival> {
        self.arrivals.get(instance)
    }

    /// Whether it is settled that the instance fills nobody's slot.
    pub fn knows(&self, instance: &InstanceId) -> bool {
        self.known.contains(instance)
    }

    /// The live instances that it has no entry for.
    pub fn unseen<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a InstanceId> {
        group.live().map(|listed| &listed.id).filter(|id| !self.knows(id) && self.arrival(id).is_none())
    }

    /// Whether a later read could change it, even if no record has a new slot.
    pub fn is_unsettled(&self, group: &Group) -> bool {
        !self.arrivals.is_empty() || self.unseen(group).next().is_some()
    }

    pub fn has_lenders_besides(&self, record: &RecordId) -> bool {
        self.lenders.iter().any(|lender| lender != record)
    }
}
