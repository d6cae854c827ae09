//! How a notice opens a record, or joins the one that holds its instance.

use super::{
    books::Book,
    event::Notice,
    outcome::Outcome,
    record::{Drain, Member, Owner, Pin, Presence, Record, Role, Search, Side, Status},
};
use crate::{
    cluster::{Node, Resources},
    fleet::{Group, Instance, Snapshot},
    ids::{ExecutionName, InstanceId, RecordId},
    reason::Reason,
};
use jiff::Timestamp;

impl Record {
    /// A record that owns `units` of the spot group and has no member yet.
    pub fn new(id: RecordId, cause: Reason, snapshot: &Snapshot, units: i32, now: Timestamp) -> Self {
        Self {
            owner: Owner::fresh(id.as_str(), "capacity", now),
            id,
            opened_at: now,
            closed_at: None,
            status: Status { outcome: Outcome::Claimed, reason: cause.clone(), since: now },
            cause,
            node: None,
            allocatable: Resources::new(),
            zone: None,
            pin: Pin::Free,
            spot: Book::new(snapshot.group.name.clone(), units, units, now),
            spot_desired_before: snapshot.group.desired,
            on_demand: None,
            members: Vec::new(),
            released: Vec::new(),
            pending: None,
            search: Search::default(),
            fallback: None,
            seats: Vec::new(),
            cancelled_at: None,
        }
    }

    /// A record for a running instance. One that its group no longer counts is drained, not replaced.
    pub fn for_instance(instance: &Instance, notice: &Notice, snapshot: &Snapshot, now: Timestamp) -> Self {
        let listed = snapshot.group.listed(&instance.id);
        let counted = listed.filter(|listed| listed.lifecycle.is_live());
        let units = counted.map_or(0, |listed| listed.weight);
        let mut record = Self::new((&instance.id).into(), notice.reason(&instance.id), snapshot, units, now);
        record.zone = Some(instance.zone.clone());
        if snapshot.group.capacity_rebalance {
            // AWS launched its replacement when it sent the notice, however late that reached us.
            record.spot.arrivals_since = notice.at;
        }
        let mut member = Member::new(instance.id.clone(), Side::Spot, instance.zone.clone(), units, now);
        member.node_names = instance.node_names();
        member.role = Role::Doomed;
        member.joined = true;
        member.unready_since = None;
        record.members.push(member);
        record
    }

    /// Another record has made up for the instance already, whatever a stale read of its group says.
    pub fn forgo_capacity(&mut self) {
        (self.spot.base, self.spot.need) = (0, 0);
        self.members.iter_mut().for_each(|member| member.presence = Presence::Out);
    }

    /// Notes the lost instance's Node.
    pub fn sighted(&mut self, node: &Node) {
        self.node = Some(node.name.clone());
        self.allocatable = node.allocatable.clone();
        if let Some(member) = self.members.first_mut() {
            (member.node, member.node_names) = (Some(node.name.clone()), Vec::new());
        }
    }

    /// Whether the notice adds nothing to what the record knows.
    pub fn knows(&self, instance: &InstanceId, notice: &Notice) -> bool {
        let known = self.member(instance).and_then(|member| member.notice.as_ref());
        known.is_some_and(|known| known.kind >= notice.kind)
    }

    /// Whether `execution` has the forced drain of the instance.
    pub fn is_drained_by(&self, instance: &InstanceId, execution: &ExecutionName) -> bool {
        let drainer = self.member(instance).and_then(|member| member.drain.owner.as_ref());
        drainer.is_some_and(|owner| owner.execution == *execution)
    }

    /// A warning's execution takes the drain. A recommendation's has no deadline to keep, so it takes capacity.
    pub fn take_notice(&mut self, instance: &InstanceId, notice: Notice, execution: &ExecutionName, now: Timestamp) {
        let me = Owner { execution: execution.clone(), since: now };
        let forced = notice.deadline.is_some();
        if !forced {
            self.owner = me.clone();
        } else if self.is_resting() {
            self.owner = Owner::fresh(self.id.as_str(), "capacity", now);
        }
        if self.is_resting() {
            self.set_status(Outcome::Claimed, notice.reason(instance), now);
        }
        // What failed a while ago deserves another try now that there is a deadline.
        if forced && self.standing_fallback().is_none() && self.search.retry_at.is_some() {
            self.search.retry_at = Some(now);
        }
        let Some(member) = self.member_mut(instance) else { return };
        member.notice = Some(notice);
        if forced {
            member.drain = Drain { owner: Some(me), ..Drain::default() };
        }
    }
}

/// What enforcing would do about a notice.
pub fn would(notice: &Notice, group: &Group, node: &str) -> Reason {
    let launch = match (&group.fallback, group.capacity_rebalance) {
        (Some(fallback), false) => format!("launch a replacement in {} or else in {fallback}", group.name),
        (None, false) => format!("launch a replacement in {}", group.name),
        (_, true) => format!("adopt the replacement that {} launches", group.name),
    };
    let would = match notice.deadline {
        Some(deadline) => format!("drain {node} by {deadline:.0} and {launch}"),
        None => format!("{launch}, then drain {node}"),
    };
    Reason::Would { would }
}
