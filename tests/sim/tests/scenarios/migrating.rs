//! What users of aws-node-termination-handler rely on, and working beside it.

use crate::{
    hooks::hooked,
    scene::{Scene, assert_within, stubborn},
};
use bailiff_core::fleet::FALLBACK_TAG;
use bailiff_model::{Market, Transition};
use bailiff_sim::{
    ON_DEMAND, SPOT,
    act::{Act, RIVAL_TAINT, Target},
    faults::Service,
    minutes,
};

fn taints(scene: &Scene) -> Vec<String> {
    scene.node(&scene.x).taints.iter().map(|it| format!("{}={}:{}", it.key, it.value, it.effect)).collect()
}

fn reasons(scene: &Scene) -> Vec<String> {
    scene.world().node_events.iter().map(|event| event.reason.clone()).collect()
}

#[test]
fn each_cause_has_that_tools_taint_key_and_event_reasons() {
    type Cause = fn(&Scene);
    let causes: [(Cause, &str, &str); 4] = [
        (|it| it.warn(&it.x), "spot-itn", "SpotInterruption"),
        (|it| it.recommend(&it.x), "rebalance-recommendation", "RebalanceRecommendation"),
        (
            |it| it.act(Act::Maintain(vec![Target::Id(it.x.clone())], minutes(600))),
            "scheduled-maintenance",
            "ScheduledEvent",
        ),
        (
            |it| drop(it.world().change_cloud(|cloud| cloud.terminate_in_group(&it.x, false))),
            "asg-lifecycle-termination",
            "ASGLifecycle",
        ),
    ];
    for (cause, key, reason) in causes {
        let scene = hooked("drain", Transition::Terminating);
        cause(&scene);
        scene.until_we("cordon");
        assert_eq!(taints(&scene), [format!("aws-node-termination-handler/{key}=bailiff:NoSchedule")]);
        scene.settle();
        let reasons = reasons(&scene);
        assert!(
            [reason, "SQSTermination", "CordonAndDrain"].iter().all(|it| reasons.contains(&(*it).to_owned())),
            "{reasons:?}"
        );
    }
}

#[test]
fn a_drain_that_is_put_off_takes_its_taint_off_and_says_so() {
    let scene = Scene::new();
    scene.put_on(&scene.x, stubborn());
    scene.recommend(&scene.x);
    scene.until_we("uncordon");
    assert_eq!(taints(&scene), [""; 0]);
    let reasons = reasons(&scene);
    assert!(["CordonAndDrainError", "Uncordon"].iter().all(|it| reasons.contains(&(*it).to_owned())), "{reasons:?}");
}

#[test]
fn the_taint_can_be_turned_off() {
    let scene = Scene::new();
    scene.configure("taintEffect: none");
    scene.warn(&scene.x);
    scene.until_we("cordon");
    assert_eq!(taints(&scene), [""; 0]);
}

#[test]
fn cordon_only_removes_no_pod_even_at_the_deadline() {
    let scene = Scene::new();
    scene.configure("cordonOnly: true");
    scene.warn(&scene.x);
    scene.expect_replacement();
    assert_eq!(["cordon", "evict", "delete"].map(|verb| scene.count(verb, "")), [1, 0, 0]);
    assert!(reasons(&scene).contains(&"Cordon".to_owned()));
}

#[test]
fn a_group_with_only_the_cluster_tag_is_drained_with_no_fallback() {
    let scene = Scene::new();
    scene.edit_group(SPOT, |spec| drop(spec.tags.remove(FALLBACK_TAG)));
    scene.sell_out(Market::Spot);
    scene.warn(&scene.x);
    scene.wait(600);
    assert_eq!((scene.count("evict", "web"), scene.count("launch", ON_DEMAND), scene.sizes()), (1, 0, (3, 0)));
    scene.restock(Market::Spot);
    scene.expect_replacement();
}

#[test]
fn a_second_drainers_cordon_and_taint_outlast_our_giving_up() {
    let scene = Scene::new();
    scene.put_on(&scene.x, stubborn());
    scene.recommend(&scene.x);
    scene.until_we("cordon");
    scene.act(Act::SecondDrainer(Target::Id(scene.x.clone())));
    scene.until_it_says("was put off");
    assert!(scene.node(&scene.x).unschedulable);
    assert_eq!(taints(&scene), [format!("{RIVAL_TAINT}=event:NoSchedule")]);
}

#[test]
fn a_node_that_a_second_drainer_has_emptied_is_replaced_all_the_same() {
    let scene = Scene::new();
    scene.act(Act::SecondDrainer(Target::Id(scene.x.clone())));
    scene.warn(&scene.x);
    scene.expect_replacement();
    assert_eq!((scene.count("evict", ""), scene.count("launch", "")), (0, 1));
}

#[test]
fn cordon_only_holds_when_the_configuration_can_no_longer_be_read() {
    let scene = Scene::new();
    scene.configure("cordonOnly: true");
    scene.warn(&scene.x);
    scene.until_we("cordon");
    [Service::DynamoDb, Service::Ssm].into_iter().for_each(|it| scene.act(Act::Outage(it, minutes(3))));
    scene.wait(180);
    assert_eq!(["evict", "delete"].map(|verb| scene.count(verb, "")), [0, 0]);
}

#[test]
fn under_cordon_only_a_recommendation_is_given_up_on_time() {
    let scene = Scene::new();
    scene.configure("cordonOnly: true");
    scene.recommend(&scene.x);
    scene.until_we("uncordon");
    assert_within(scene.now(), 3600..=3665);
}
