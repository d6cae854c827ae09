//! Surges, which replicas a drain counts on, and when it takes a moved pod for landed.

use crate::objects::{NOW, at, labels, pod, seeded};
use bailiff_core::{
    cluster::{Handover, Pod},
    drain::{
        family::{Family, Relatives, Standing},
        moves::{Move, Moves},
        progress::Progress,
        surge::{self, Controllers, TEMPLATE_HASH},
    },
    ids::NodeName,
    labels::merge,
    workload::{Kind, Owner, Rollout, Workload, WorkloadName},
};
use jiff::SignedDuration;
use proptest::prelude::*;

fn owner(kind: &str) -> Owner {
    Owner {
        api_version: "apps/v1".into(),
        kind: kind.into(),
        name: "web".into(),
        uid: kind.into(),
        is_controller: true,
    }
}

fn replica(name: &str) -> Pod {
    Pod { owner: Some(owner("ReplicaSet")), labels: labels(&[(TEMPLATE_HASH, "7d9")]), ..pod(name) }
}

fn handed_over(mut pod: Pod, handover: Handover) -> Pod {
    merge(&mut pod.labels, &handover.patch.labels);
    merge(&mut pod.annotations, &handover.patch.annotations);
    Pod { owner: Some(handover.owner), ..pod }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_surged_pod_keeps_its_family_and_an_undo_leaves_it_as_it_was(hash in ".{0,20}", others in prop::collection::btree_map("[a-z]{1,8}", ".{0,8}", 0..4)) {
        let mut before = Pod { labels: others.clone(), annotations: others, ..replica("web") };
        before.labels.insert(TEMPLATE_HASH.into(), hash);
        let id = WorkloadName { kind: Kind::ReplicaSet, namespace: "default".into(), name: "web".into() };
        let replica_set = Workload { id, uid: "ReplicaSet".into(), owner: Some(owner("Deployment")), replicas: 1, template_annotations: labels(&[]), rollout: Rollout::default() };
        let surge = Controllers { replica_set: Some(replica_set), deployment: None }.surge(&before, NOW).unwrap();
        let surged = handed_over(before.clone(), surge);
        prop_assert!(!surged.labels.contains_key(TEMPLATE_HASH) && surge::undo(&before).is_none());
        prop_assert_eq!(Family::of(&surged), Family::of(&before));
        prop_assert_eq!(handed_over(surged.clone(), surge::undo(&surged).unwrap()), before);
    }
}

/// What a drain does at each of these seconds after an eviction, with its node's pods and their family as given.
fn landing(on_node: &[Pod], family: &[Pod], seconds: &[i64]) -> Vec<&'static str> {
    let mut moves = Moves::none(NodeName::new("leaving"));
    moves.note_evicted(&[Move::of(&replica("old"), false, false, NOW).unwrap()], NOW);
    let relatives =
        Relatives { pods: [(Family::of(&replica("old")).unwrap(), family.to_vec())].into(), ..Relatives::default() };
    let look = |second: &i64| {
        moves.observe(on_node, &relatives, true, at(*second));
        moves
            .landing(at(*second))
            .map_or("goes on", |it| if matches!(it, Progress::Forbidden(_)) { "stops" } else { "waits" })
    };
    seconds.iter().map(look).collect()
}

#[test]
fn a_successor_with_no_node_stops_the_drain_and_one_that_is_never_made_does_not() {
    let new = |node: Option<&str>| Pod { node: node.map(NodeName::new), created_at: Some(NOW), ..replica("new") };
    assert_eq!(landing(&[], &[new(None)], &[1, 40, 50]), ["waits", "waits", "stops"]);
    assert_eq!(landing(&[], &[new(Some("other"))], &[1]), ["goes on"]);
    assert_eq!(landing(&[], &[Pod { node: None, ..replica("older") }], &[1, 20]), ["waits", "goes on"]);
}

#[test]
fn a_pod_that_a_finalizer_keeps_is_not_waited_for_for_ever() {
    let kept = Pod { deleted_by: Some(at(30)), ..replica("old") };
    assert_eq!(landing(&[kept], &[], &[80, 100, 120]), ["waits", "waits", "goes on"]);
}

#[test]
fn a_replica_in_another_drain_counts_only_once_no_step_can_have_missed_the_cordon() {
    let covers = |node: &str, standing, seconds| {
        let (own, mut other) = (replica("a"), Pod { node: Some(NodeName::new(node)), ..replica("b") });
        other.status.ready = true;
        let family = Family::of(&own).unwrap();
        let relatives = Relatives {
            pods: [(family.clone(), vec![other])].into(),
            nodes: [(NodeName::new(node), standing)].into(),
            cordoned_for: SignedDuration::from_secs(seconds),
            ..Relatives::default()
        };
        relatives.covers(&family, &own)
    };
    assert_eq!([0, 30, 32].map(|seconds| covers("other", Standing::Draining, seconds)), [false, false, true]);
    assert!(covers("other", Standing::Stays, 0));
    assert!(covers("leaving", Standing::Draining, 0));
}
