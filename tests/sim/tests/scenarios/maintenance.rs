//! AWS Health's scheduled changes.

use crate::scene::{Scene, assert_within, stubborn};
use bailiff_core::spot::outcome::Outcome;
use bailiff_sim::{
    ON_DEMAND, SPOT,
    act::{Act, Target},
    events::scheduled_change,
    history::{on_demand_group, spot_group},
    minutes,
};

fn announce(scene: &Scene, instances: &[String], in_minutes: i64) {
    scene.act(Act::Maintain(instances.iter().cloned().map(Target::Id).collect(), minutes(in_minutes)));
}

#[test]
fn every_instance_named_is_replaced_and_then_drained() {
    let scene = Scene::new();
    let nodes: Vec<_> = scene.spot.iter().map(|instance| scene.name(instance)).collect();
    announce(&scene, &scene.spot, 14 * 24 * 60);
    scene.expect_replacement();
    assert!(scene.spot.iter().all(|instance| !scene.is_live(instance)));
    let first_ready = scene.live(SPOT).iter().map(|new| scene.ready_at(new)).min().unwrap();
    assert!(nodes.iter().all(|node| scene.first("cordon", node.as_str()) >= first_ready));
    assert_eq!((scene.count("launch", ""), scene.healthy("web")), (3, 3));
}

#[test]
fn an_on_demand_instance_is_replaced_in_its_own_group() {
    let scene = Scene::of_pair(spot_group(0, 3, 30), on_demand_group().sized(1, 1, 5));
    let old = scene.live(ON_DEMAND);
    announce(&scene, &old, 600);
    scene.expect_replacement();
    assert_eq!((scene.count("launch", ON_DEMAND), scene.count("launch", SPOT), scene.is_live(&old[0])), (1, 0, false));
    let states = scene.world().states.clone();
    assert!(states.contains_key("LaunchReplacement") && !states.contains_key("LaunchSpot"));
}

#[test]
fn a_budget_holds_until_the_window_and_no_longer() {
    let scene = Scene::new();
    scene.put_on(&scene.x, stubborn());
    announce(&scene, std::slice::from_ref(&scene.x), 150);
    scene.expect_replacement();
    assert_within(scene.first("delete", "stubborn"), 150 * 60 - 50..=150 * 60 - 30);
    assert_within(scene.first("terminate", &scene.x), 150 * 60 - 50..=150 * 60);
}

#[test]
fn maintenance_is_not_subject_to_the_limits_on_recommendations() {
    let scene = Scene::new();
    scene.configure("actOnRecommendations: false");
    announce(&scene, std::slice::from_ref(&scene.x), 600);
    assert_eq!(scene.settle(), Some(Outcome::Replaced));
}

#[test]
fn a_change_in_another_region_or_one_that_is_closed_is_ignored() {
    for (field, value) in [("eventRegion", "us-west-2"), ("statusCode", "closed"), ("service", "RDS")] {
        let scene = Scene::new();
        let mut event = scheduled_change(&scene.spot, scene.time() + minutes(600), scene.time());
        event["detail"][field] = value.into();
        scene.act(Act::Deliver(event));
        assert_eq!((scene.settle(), scene.world().changes.len()), (None, 0), "{field}");
    }
}
