//! Which pod goes when, and with how much grace.

use crate::objects::{NOW, at, pod, seeded};
use bailiff_core::{
    cluster::{Pod, PodKind},
    drain::order::{Deadline, remaining, removals},
};
use jiff::SignedDuration;
use proptest::prelude::*;

fn in_seconds(left: i64) -> Option<Deadline> {
    Some(Deadline { cutoff: at(left), max_grace: SignedDuration::from_secs(30) })
}

fn due(pods: &[Pod], deadline: Option<Deadline>) -> Vec<String> {
    removals(pods, deadline, NOW).into_iter().map(|removal| removal.pod.name).collect()
}

#[test]
fn critical_pods_wait_for_the_others_until_their_own_time_comes() {
    let critical = Pod { critical: true, ..pod("dns") };
    let stopping = Pod { deleted_by: Some(at(10)), ..pod("web") };
    assert_eq!(due(&[critical.clone(), pod("web")], None), ["web"]);
    assert_eq!(due(&[critical.clone(), stopping.clone()], in_seconds(60)), [""; 0]);
    assert_eq!(due(&[critical.clone(), stopping], in_seconds(30)), ["dns"]);
    assert_eq!(due(&[critical], None), ["dns"]);
}

#[test]
fn pods_that_belong_to_the_node_have_finished_or_are_stuck_do_not_keep_it_from_being_empty() {
    let pods = [
        Pod { kind: PodKind::DaemonSet, ..pod("daemon") },
        Pod { kind: PodKind::Mirror, ..pod("static") },
        Pod { finished: true, ..pod("job") },
        Pod { deleted_by: Some(at(-60)), ..pod("stuck") },
        Pod { deleted_by: Some(at(-59)), ..pod("late") },
    ];
    assert_eq!(remaining(&pods, NOW).map(|pod| pod.id.name.as_str()).collect::<Vec<_>>(), ["late"]);
    assert_eq!(due(&pods, in_seconds(0)), [""; 0]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn with_no_deadline_a_pod_is_only_evicted_and_keeps_its_own_grace(grace_seconds in 0..4000i64) {
        let removal = removals(&[Pod { grace_seconds, ..pod("web") }], None, NOW).remove(0);
        prop_assert_eq!((removal.grace_seconds, removal.or_delete), (None, None));
    }

    #[test]
    fn under_a_deadline_grace_is_never_zero_and_a_budget_is_bypassed_only_when_time_runs_out(
        grace_seconds in 0..200i64,
        left in -10..120i64,
    ) {
        let removal = removals(&[Pod { grace_seconds, ..pod("web") }], in_seconds(left), NOW).remove(0);
        for given in removal.grace_seconds.iter().chain(&removal.or_delete) {
            prop_assert!((1..=left.max(1)).contains(given));
        }
        let reserved = grace_seconds.min(30);
        match removal.or_delete {
            Some(given) => prop_assert!(left < reserved + 5 && given >= reserved.min(left) && given <= 30),
            None => prop_assert!(left > reserved),
        }
    }
}
