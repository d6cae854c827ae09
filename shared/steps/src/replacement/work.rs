//! A record in the hands of one step, and the ways to store it.

use crate::{
    control::Control,
    ports::{PortError, PortResult, Ports},
    report,
    table::{self, Read},
};
use bailiff_core::{
    capacity::{
        memory::Memory,
        pool::Tier,
        quota::{Quota, QuotaHolder, QuotaUnit},
    },
    config::Mode,
    reason::Reason,
    replacement::{
        facts::{Facts, GroupEvents, GroupFacts, NodeLookup},
        record::Record,
        writes::{self, Before},
    },
    store::{Key, Write},
};

pub struct Work<'a> {
    pub ports: Ports<'a>,
    pub record: Record,
    pub facts: Facts,
    /// They go into the groups' memories once the record is stored.
    pub events: GroupEvents,
    /// The record as the table has it.
    pub stored: Read<Record>,
    pub control: Control,
    /// What the next commit is conditional on, besides the record.
    pub guard: Option<Write>,
}

impl Work<'_> {
    /// Stores the record if it has changed, unless someone else changed it first.
    pub async fn save(&mut self) -> PortResult<()> {
        self.record.give_back_idle_quota();
        if self.record != self.stored.value {
            self.commit(None).await?;
        }
        self.learn().await;
        Ok(())
    }

    /// Stores the record, changed or not, with one more write. Nothing else is awaited after the commit.
    pub async fn commit(&mut self, with: Option<Write>) -> PortResult<()> {
        self.record.give_back_idle_quota();
        self.record.note_milestones(self.ports.clock.now());
        let before = Before::Stored(&self.stored.value, self.stored.revision);
        let (mut writes, revision) = writes::writes(before, &self.record, self.ports.clock.now());
        writes.extend(with.into_iter().chain(self.guard.take()));
        self.ports.store.commit(&writes).await?;
        self.stored = Read { value: self.record.clone(), revision };
        Ok(())
    }

    /// Returns false if the record has closed.
    pub async fn reload(&mut self) -> PortResult<bool> {
        let read = table::get::<Record>(self.ports.store, &Key::open(&self.record.id)).await?;
        let Some(read) = read else { return Ok(false) };
        (self.record, self.stored) = (read.value.clone(), read);
        self.events.clear();
        Ok(true)
    }

    pub async fn learn(&mut self) {
        let (settings, now) = (self.facts.settings.clone(), self.facts.now);
        for (tier, event) in std::mem::take(&mut self.events) {
            let Some(GroupFacts { memory: known, .. }) = self.facts.tiers.get_mut(tier) else { continue };
            let before = known.clone();
            known.learn(&event, &settings, now);
            let Some(book) = self.record.book(tier).filter(|_| *known != before) else { continue };
            let learn = |memory: &mut Memory| memory.learn(&event, &settings, now);
            if let Err(error) = table::update(self.ports.store, &Key::memory(&book.group), now, learn).await {
                report::warn(self.ports, book.group.as_str(), "lesson-lost", error);
            }
        }
    }

    /// Returns whether the record has a unit of the quota, or will have one once it is stored.
    pub async fn take_quota(&mut self, kind: Quota, limit: Option<u32>) -> PortResult<bool> {
        if self.record.has_quota(kind) {
            return Ok(true);
        }
        // With no limit a unit is still taken, so that a limit set later counts it.
        let (mut taken, mut room) = (Vec::new(), limit.unwrap_or(u32::MAX));
        if limit.is_some() {
            let items = self.ports.store.query(&Key::quota(&self.record.home.group, kind.name())).await?;
            taken.extend(items.iter().filter_map(|item| item.key.sk.parse::<u32>().ok()));
            // A record that can't be read keeps its unit, but its return is not under way. Its fallback is still paid for.
            let full = kind == Quota::Return && taken.len() >= room as usize;
            for holder in items.into_iter().filter(|_| full).filter_map(|item| table::typed::<QuotaHolder>(item).ok()) {
                let read = table::get::<Record>(self.ports.store, &Key::open(&holder.value.record)).await;
                room += u32::from(matches!(read, Err(PortError::Unreadable(_))));
            }
        }
        let unit = QuotaUnit::free(kind, room, &taken, self.ports.clock.jitter());
        self.record.quota.extend(unit);
        Ok(unit.is_some())
    }

    /// Reports the record's status, on the node that it most concerns.
    pub async fn tell(&self) {
        let (record, facts) = (&self.record, &self.facts);
        let reachable = !facts.nodes.values().any(|lookup| matches!(lookup, NodeLookup::Unknown(_)));
        let members = record.leaving().chain(&record.members);
        let node = members.filter_map(|member| facts.node(member)).map(|node| &node.name).next();
        let node = node.filter(|_| reachable && facts.gate.mode == Mode::Enforce);
        report::news(self.ports, record.id.as_str(), node, record.status.outcome, &record.status.reason).await;
    }
}

pub enum Acted {
    /// The record has moved on.
    Done,
    /// Something that clears in moments is in the way.
    Held(Reason),
    /// The same, for what may take hours.
    Waits(Reason),
    /// Another record has the lease of this tier's group.
    Queued(Tier),
    Closed,
}
