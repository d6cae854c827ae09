//! Random histories. `make soak` plays many more.

use bailiff_sim::{
    history::play,
    rare,
    soak::{Report, soak},
};
use std::sync::LazyLock;

pub static THOUSAND: LazyLock<Report> = LazyLock::new(|| soak(0..1000));

#[test]
fn a_thousand_histories_break_no_promise_and_reach_every_state_and_fault() {
    let report = &*THOUSAND;
    assert!(report.failures.is_empty() && report.unreached().is_empty(), "{report}");
    assert!(report.to_string().ends_with("\n1000 histories, 0 violations"));
}

/// Each takes too many coincidences to be staged. `make soak` names a new seed for one that a change has moved.
#[test]
fn pinned_histories_still_reach_their_situations_and_break_no_promise() {
    let pinned = [
        (33, rare::READY_UNDER_A_HOOK),
        (647, rare::IDLE_EXCESS),
        (565, rare::WARNED_IN_OVERLAP),
        (33, rare::DRAIN_IN_OVERLAP),
        (101, rare::UNPAID_DEATH),
        (307, rare::HIDDEN_EXCESS),
        (45, rare::PAID_BY_A_PEER),
        (4852, rare::NOTICE_IN_DOUBT),
        (76, rare::ARRIVAL_IN_DOUBT),
        (1, rare::EMPTY_AND_PARKED),
        (24, rare::CROWDED_RETURN),
        (28, rare::SHARED_FALLBACK),
        (1, rare::TAKEN_FIRST),
        (13, rare::COVER_WARNED),
        (1035, rare::OVERWRITE),
        (2, rare::CONCURRENT_CHECK),
    ];
    for (seed, situation) in pinned {
        let played = play(seed, false);
        assert!(played.counts.contains_key(situation), "seed {seed} no longer reaches: {situation}");
        assert_eq!(played.violations, [], "{situation}");
    }
    assert_eq!(pinned.map(|(_, situation)| situation)[..], rare::SITUATIONS);
}

/// `make mutants` shows that each still needs its safeguard.
#[test]
fn the_histories_that_need_a_rare_safeguard_break_no_promise() {
    let seeds = include_str!("../../mutants.ini").lines().filter_map(|line| line.strip_prefix("history = "));
    let seeds: Vec<u64> = seeds.map(|seed| seed.parse().unwrap()).collect();
    assert!(!seeds.is_empty());
    for seed in seeds {
        assert_eq!(play(seed, false).violations, [], "seed {seed}");
    }
}

#[test]
fn a_history_replays_from_its_seed_alone() {
    for seed in 0..10 {
        let (first, again, unwritten) = (play(seed, true), play(seed, true), play(seed, false));
        assert_eq!(first.timeline, again.timeline);
        assert_eq!((&first.states, &first.counts), (&unwritten.states, &unwritten.counts));
        assert_ne!(first.timeline, play(seed + 1, true).timeline);
    }
}
