//! What a group's scaling activities tell. Auto Scaling gives most of it only in words.

use crate::{ids::Zone, limits::WRITE_SHOWS};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A group tries one zone in each.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchAttempt {
    pub at: Timestamp,
    pub zone: Option<Zone>,
    /// Why it failed, if it did.
    pub failure: Option<String>,
}

/// The launches that have failed since the last one that didn't.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchFailure {
    /// Of the newest, as is the message.
    pub at: Timestamp,
    pub message: String,
    /// When each zone last failed.
    #[serde(default)]
    pub zones: BTreeMap<Zone, Timestamp>,
}

impl LaunchFailure {
    /// `None` unless the newest attempt failed.
    pub fn among(newest_first: impl IntoIterator<Item = LaunchAttempt>) -> Option<Self> {
        let mut failures = newest_first.into_iter().map_while(|it| Some((it.at, it.zone, it.failure?)));
        let (at, zone, message) = failures.next()?;
        let mut zones: BTreeMap<_, _> = zone.map(|zone| (zone, at)).into_iter().collect();
        for (at, zone) in failures.filter_map(|(at, zone, _)| Some((at, zone?))) {
            zones.entry(zone).or_insert(at);
        }
        Some(Self { at, message, zones })
    }
}

/// Whether the cause is that of a termination that took its instance off desired capacity.
pub fn is_a_decrement(cause: &str) -> bool {
    // A scale-in also says "shrinking", but there the size was changed first and the victim chosen after.
    cause.contains("taken out of service in response to a user request, shrinking")
}

/// Whether it is that of a termination for which someone lowered desired capacity below what was running.
/// Cluster Autoscaler does neither: it names its victims, and takes back only capacity that has no instance.
pub fn is_a_scale_in(cause: &str) -> bool {
    let lowers = |rest: &str| {
        let mut numbers = rest.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse::<u64>().ok());
        numbers.next().zip(numbers.next()).is_some_and(|(from, to)| to < from)
    };
    cause.contains("selected for termination") && cause.split("changing the desired capacity from ").skip(1).any(lowers)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneRebalance {
    /// It has launched an instance and has yet to terminate the other, so the group holds one too many.
    UnderWay,
    Ended(Timestamp),
}

impl ZoneRebalance {
    /// Whether a read of the group from then may show the one too many.
    pub fn shows_at(self, read_at: Timestamp) -> bool {
        !matches!(self, Self::Ended(at) if at + WRITE_SHOWS < read_at)
    }
}

/// The latest of AZRebalance's swaps. Takes each activity that didn't fail outright: its start, its description, its cause,
/// and when it was cancelled, as a launch is whose instance a hook abandons.
pub fn zone_rebalance<'a>(
    newest_first: impl IntoIterator<Item = (Timestamp, &'a str, &'a str, Option<Timestamp>)>,
) -> Option<ZoneRebalance> {
    let balances =
        |cause: &str| ["aid in balancing", "to balance instances in zones"].iter().any(|it| cause.contains(it));
    let (at, what, _, cancelled) = newest_first.into_iter().find(|(_, _, cause, _)| balances(cause))?;
    let ended_at = cancelled.or((!what.starts_with("Launching")).then_some(at));
    Some(ended_at.map_or(ZoneRebalance::UnderWay, ZoneRebalance::Ended))
}

/// Of a refusal to launch.
pub fn is_about_max_size(words: &str) -> bool {
    ["max size", "max value", "maxsize", "maximum"].iter().any(|it| words.to_lowercase().contains(it))
}
