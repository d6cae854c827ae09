//! Launching more spot so that a fallback's pods fit.

use super::{
    record::{Member, Pin, Record, Side},
    seen::Seen,
};

/// Enough to make up for a type a quarter of the size. Past it, more nodes are unlikely to be the cure.
const MAX_TOP_UPS: u32 = 3;

/// More spot can help where what came back is smaller than what was lost, or in the wrong zone.
pub fn may_top_up(record: &Record, seen: &Seen, fallback: &Member, made_up: bool) -> bool {
    let elsewhere = record.pin == Pin::Zonal && record.kept(Side::Spot).all(|spot| spot.zone != fallback.zone);
    let has_room = seen.group(Side::Spot).is_some_and(|group| group.desired < group.max);
    (!made_up || elsewhere) && has_room && record.search.top_ups < MAX_TOP_UPS
}

/// The search then probes for one more instance, which soaks like the others.
pub fn top_up(record: &mut Record) {
    record.search.top_ups += 1;
    record.spot.need = record.kept(Side::Spot).map(|member| member.weight).sum::<i32>() + 1;
}
