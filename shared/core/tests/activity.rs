//! Reading a group's scaling activities.

use bailiff_core::{
    activity::{LaunchAttempt, LaunchFailure, ZoneRebalance, is_a_decrement, is_a_scale_in, zone_rebalance},
    ids::Zone,
};
use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

fn at(second: usize) -> Timestamp {
    Timestamp::from_second(1_000_000 - second as i64).unwrap()
}

#[test]
fn a_rebalancing_lasts_from_its_launch_to_its_termination() {
    let launch = (
        "Launching a new EC2 instance: i-1",
        "At T an instance was launched to aid in balancing the group's zones.",
        None,
    );
    let end = (
        "Terminating EC2 instance: i-2",
        "At T instances were launched to balance instances in zones a b with other zones",
        None,
    );
    let other =
        ("Launching a new EC2 instance: i-3", "At T an instance was started in response to a user request", None);
    let [launch, end, other] = [launch, end, other].map(|(what, cause, cancelled)| (at(100), what, cause, cancelled));
    let ended = ZoneRebalance::Ended(at(100));
    assert!(ended.shows_at(at(100)) && !ended.shows_at(at(0)) && ZoneRebalance::UnderWay.shows_at(at(0)));
    assert_eq!(zone_rebalance([(at(200), launch.1, launch.2, Some(at(100)))]), Some(ended));
    assert_eq!(zone_rebalance([other, launch, end]), Some(ZoneRebalance::UnderWay));
    assert_eq!((zone_rebalance([other, end, launch]), zone_rebalance([other])), (Some(ended), None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_scale_in_is_a_lowering_with_a_victim(from in 0..3000u32, to in 0..3000u32, victim: bool, who in "[a-z ,:0-9]{0,40}") {
        let rest = if victim { "shrinking the capacity from 9 to 8. Instance i-1 was selected for termination." } else { "" };
        let cause = format!("At 2026-01-01T00:00:00Z {who} changing the desired capacity from {from} to {to}.  {rest}");
        prop_assert_eq!(is_a_scale_in(&cause), victim && to < from);
        prop_assert!(!is_a_decrement(&cause));
    }

    #[test]
    fn only_failures_since_the_last_success_count(attempts in prop::collection::vec(("[abc]", prop::bool::weighted(0.8)), 0..12)) {
        let read = attempts.iter().enumerate().map(|(age, (zone, failed))| LaunchAttempt {
            at: at(age),
            zone: Some(Zone::new(zone)),
            failure: failed.then(|| age.to_string()),
        });
        let run = &attempts[..attempts.iter().position(|(_, failed)| !failed).unwrap_or(attempts.len())];
        let failure = LaunchFailure::among(read);
        prop_assert_eq!(failure.as_ref().map(|it| (it.at, it.message.as_str())), run.first().map(|_| (at(0), "0")));
        for zone in ["a", "b", "c"] {
            let newest = run.iter().position(|(failed, _)| failed == zone).map(at);
            prop_assert_eq!(failure.as_ref().and_then(|it| it.zones.get(&Zone::new(zone)).copied()), newest);
        }
    }
}
