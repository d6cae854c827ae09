//! An instance that a record holds.

use super::notice::Notice;
use crate::{
    capacity::pool::{HOME, Tier},
    cluster::Node,
    config::{Purpose, SpotSettings},
    drain::state::{Drain, DrainState},
    fleet::{Group, Hook},
    gate::Urgency,
    ids::{InstanceId, NodeName, Zone},
    limits::DEADLINE_MARGIN,
    request::NoticeKind,
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub instance: InstanceId,
    pub tier: Tier,
    pub zone: Zone,
    pub weight: i32,
    pub spot: bool,
    pub claimed_at: Timestamp,
    pub role: Role,
    pub presence: Presence,
    /// The names that its Node may have, until one is verified.
    pub node_names: Vec<NodeName>,
    pub node: Option<NodeName>,
    pub health: Health,
    /// Restarts the stability clock.
    pub last_bad_sign: Timestamp,
    pub notice: Option<Notice>,
    pub drain: Drain,
    /// Terminate hooks that are ours to complete.
    pub hooks: Vec<HeldHook>,
    /// Its Node gets the out-of-service taint once EC2 says that it is off.
    pub to_fence: bool,
    /// Its Node may carry our voluntary cordon.
    pub cordoned: bool,
    /// Its Node may carry our annotation against Cluster Autoscaler.
    pub shielded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// A replacement or a fallback.
    Keep,
    /// AWS has given notice of it.
    Doomed,
    /// It never joined, or has long been unready.
    Failed,
    /// It is out of reach of the pods' volumes. It stays until one comes that isn't, or its group would launch there again.
    Misplaced,
    /// Healthy, but one more than we need.
    Surplus,
    /// Stays in its group, and leaves the record once our marks are off it.
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Presence {
    Live,
    /// Live, but we booked its weight without having seen desired capacity rise by it.
    Unpaid,
    /// EC2 has taken it, and its group has yet to notice.
    Off {
        since: Timestamp,
    },
    /// Its group no longer counts it.
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// It has never been an InService instance with a Ready Node.
    Joining {
        since: Timestamp,
    },
    Ready,
    Unready {
        since: Timestamp,
    },
}

impl Member {
    pub fn new(instance: InstanceId, tier: Tier, zone: Zone, weight: i32, now: Timestamp) -> Self {
        Self {
            instance,
            tier,
            zone,
            weight,
            spot: false,
            claimed_at: now,
            role: Role::Keep,
            presence: Presence::Live,
            node_names: Vec::new(),
            node: None,
            health: Health::Joining { since: now },
            last_bad_sign: now,
            notice: None,
            drain: Drain::default(),
            hooks: Vec::new(),
            to_fence: false,
            cordoned: false,
            shielded: false,
        }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.presence, Presence::Live | Presence::Unpaid)
    }

    pub fn is_unpaid(&self) -> bool {
        self.presence == Presence::Unpaid
    }

    pub fn mark_paid(&mut self) {
        if self.is_unpaid() {
            self.presence = Presence::Live;
        }
    }

    /// Whether its Node has been seen Ready.
    pub fn has_joined(&self) -> bool {
        !matches!(self.health, Health::Joining { .. })
    }

    /// Whether it would be given up on if its Node were not Ready now.
    pub fn is_overdue(&self, settings: &SpotSettings, now: Timestamp) -> bool {
        matches!(self.health, Health::Joining { since } | Health::Unready { since } if now >= since + settings.join_timeout)
    }

    /// A Node can be Ready while a launch hook may still abandon its instance, so it has to have joined too.
    pub fn takes_pods(&self, node: Option<&Node>) -> bool {
        self.has_joined() && !self.is_draining_voluntarily() && node.is_some_and(Node::is_serving)
    }

    /// A group that protects every new instance would otherwise keep each one that never joined. In any other, someone
    /// has asked for it, perhaps while the Node was Ready and we couldn't see that.
    pub fn is_protected_in(&self, group: &Group) -> bool {
        let counts = self.node.is_some() && (self.has_joined() || !group.protects_new);
        counts && group.listed(&self.instance).is_some_and(|listed| listed.protected)
    }

    pub fn has_duties(&self) -> bool {
        !self.hooks.is_empty() || self.to_fence
    }

    pub fn is_marked(&self) -> bool {
        self.cordoned || self.shielded
    }

    pub fn release(&mut self) {
        self.role = Role::Released;
        self.mark_paid();
        if self.urgency() == Urgency::Voluntary {
            self.drain.state = DrainState::Idle;
        }
    }

    pub fn is_kept(&self) -> bool {
        self.role == Role::Keep && self.is_live()
    }

    /// Whether it has the kind of notice that Capacity Rebalancing acts on.
    pub fn is_at_risk(&self) -> bool {
        let of_spot = |notice: &Notice| matches!(notice.kind, NoticeKind::Recommendation | NoticeKind::Warning);
        self.role == Role::Doomed && self.notice.as_ref().is_some_and(of_spot)
    }

    /// Whether it is the shredder's to empty.
    pub fn is_parked(&self) -> bool {
        self.role == Role::Doomed && self.notice.as_ref().is_some_and(|notice| notice.kind == NoticeKind::Parked)
    }

    /// Whether it was parked and empty when it was handed to us, so that no pod needs its place.
    pub fn is_emptied(&self) -> bool {
        self.is_live() && self.is_parked() && self.notice.as_ref().is_some_and(|notice| notice.empty)
    }

    /// The same, or it is dead and has to make room for its successor.
    pub fn goes_first(&self) -> bool {
        self.is_live() && self.role == Role::Doomed && self.notice.as_ref().is_some_and(|notice| notice.empty)
    }

    /// Its notice, unless we have given up on that.
    pub fn standing_notice(&self) -> Option<&Notice> {
        self.notice.as_ref().filter(|notice| !notice.given_up)
    }

    /// Whether it is a group's own node whose planned replacement was given up. Only a new request may end it.
    pub fn is_reprieved(&self) -> bool {
        self.tier == HOME
            && self.node.is_some()
            && self.notice.as_ref().is_some_and(|it| it.given_up && it.kind.is_planned())
    }

    pub fn goes_for(&self, kind: NoticeKind) -> bool {
        self.standing_notice().is_some_and(|notice| notice.kind == kind)
    }

    /// What a voluntary drain of it is for. One with no notice is a fallback, or a node that we launched and don't need.
    pub fn purpose(&self) -> Option<Purpose> {
        self.standing_notice().map_or(Some(Purpose::Return), |notice| notice.kind.purpose())
    }

    /// Whether its pods go whatever holds them: its upgrade is overdue, or it is repaired and they are dead already.
    pub fn is_insisted_on(&self, node: Option<&Node>, now: Timestamp) -> bool {
        self.is_past_its_deadline(now)
            || (self.goes_for(NoticeKind::Unhealthy) && node.is_some_and(|it| it.is_dead(now)))
    }

    pub fn is_past_its_deadline(&self, now: Timestamp) -> bool {
        self.standing_notice().and_then(|notice| notice.insists_from).is_some_and(|at| now >= at)
    }

    /// When its forced drain ends.
    pub fn cutoff(&self) -> Option<Timestamp> {
        Some(self.notice.as_ref()?.deadline? - DEADLINE_MARGIN)
    }

    pub fn urgency(&self) -> Urgency {
        if self.cutoff().is_some() { Urgency::Forced } else { Urgency::Voluntary }
    }

    pub fn is_forced_draining(&self, now: Timestamp) -> bool {
        self.cutoff().is_some_and(|cutoff| now < cutoff) && !self.drain.is_done()
    }

    pub fn is_draining_voluntarily(&self) -> bool {
        self.urgency() == Urgency::Voluntary && self.drain.has_begun()
    }

    /// The names to look for its Node under.
    pub fn names(&self) -> Vec<NodeName> {
        self.node.clone().map_or_else(|| self.node_names.clone(), |node| vec![node])
    }

    /// Its Node's name if it has one, for people.
    pub fn label(&self) -> String {
        self.node.as_ref().map_or_else(|| self.instance.to_string(), ToString::to_string)
    }
}

/// A terminate hook that holds a member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldHook {
    pub name: String,
    /// A third of the hook's timeout, so that two heartbeats can be missed.
    pub beat_every: SignedDuration,
    pub beaten_at: Timestamp,
}

impl HeldHook {
    pub fn new(hook: &Hook, now: Timestamp) -> Self {
        Self { name: hook.name.clone(), beat_every: hook.heartbeat / 3, beaten_at: now }
    }
}
