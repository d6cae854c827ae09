//! Random histories. `make soak` plays many more.

use bailiff_sim::{history::play, soak::soak};

#[test]
fn a_thousand_histories_break_no_promise_and_reach_every_state_and_fault() {
    let report = soak(0..1000);
    assert!(report.failures.is_empty() && report.unreached().is_empty(), "{report}");
    assert!(report.to_string().ends_with("\n1000 histories, 0 violations"));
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
