//! Each way in which a loss can go, the calls that it takes, and group sizes that end as they began.
//!
//! To "remove" is to terminate with a decrement.

use crate::scene::{Scene, old_style_group};
use bailiff_core::{capacity::book::Book, reason::Reason, replacement::outcome::Outcome};
use bailiff_model::{GroupSpec, InstanceType, Market, StateReason};
use bailiff_sim::{
    ON_DEMAND, SPOT,
    act::{Act, Target},
    history::spot_group,
};

impl Scene {
    /// What the open record has still to undo in the spot and the on-demand group.
    fn net(&self) -> (i32, i32) {
        let record = self.record();
        (record.home.net(), record.lower.first().map_or(0, Book::net))
    }

    fn reclaim_x(&self) {
        self.act(Act::Kill(Target::Id(self.x.clone()), StateReason::SpotReclaim));
    }
}

fn rebalancing() -> Scene {
    Scene::of(GroupSpec { capacity_rebalance: true, ..spot_group(0, 3, 30) })
}

#[test]
fn spot_launches_and_we_get_to_x_first() {
    let scene = Scene::new();
    scene.warn(&scene.x);
    scene.expect_replacement();
    assert_eq!(scene.calls(), ["launch spot", "remove X"]);
}

#[test]
fn ec2_takes_x_after_our_launch_so_the_groups_own_extra_launch_is_removed() {
    let scene = Scene::new();
    scene.recommend(&scene.x);
    scene.until_we("launch");
    let ours = scene.newest(SPOT);
    scene.world().cloud.timings.health_check_lag = bailiff_sim::seconds(1);
    scene.reclaim_x();
    scene.wait(30);
    assert_eq!(scene.net(), (1, 0));
    scene.expect_replacement();
    assert_eq!(scene.calls(), ["launch spot", "remove spot"]);
    assert!(scene.is_live(&ours));
}

/// X dies while a pause keeps us from launching, which is lifted once its group has noticed.
fn taken_before_any_launch(scene: &Scene) {
    scene.pause(false);
    scene.recommend(&scene.x);
    scene.wait(5);
    scene.reclaim_x();
    scene.pause(true);
    scene.wait(65);
    scene.resume();
}

#[test]
fn ec2_takes_x_before_any_launch_so_the_groups_launch_is_adopted() {
    let scene = Scene::new();
    taken_before_any_launch(&scene);
    scene.expect_replacement();
    assert_eq!(scene.calls(), [""; 0]);
}

#[test]
fn ec2_takes_x_before_any_launch_and_the_group_finds_no_spot() {
    let scene = Scene::new();
    scene.sell_out(Market::Spot);
    taken_before_any_launch(&scene);
    scene.until_outcome(Outcome::OnFallback);
    assert_eq!(scene.net(), (0, 1));
    scene.expect_return();
    assert_eq!(scene.calls(), ["launch on-demand", "remove on-demand"]);
}

#[test]
fn a_fallback_moves_one_unit_to_on_demand_and_back() {
    let scene = Scene::new();
    scene.fall_back();
    assert_eq!((scene.net(), scene.sizes()), ((-1, 1), (2, 1)));
    scene.expect_return();
    assert_eq!(scene.calls(), ["launch spot", "launch on-demand", "remove X", "launch spot", "remove on-demand"]);
}

#[test]
fn at_min_size_x_goes_with_no_decrement_and_what_fills_its_slot_is_adopted() {
    let scene = Scene::of(spot_group(3, 3, 30));
    scene.fall_back();
    assert_eq!((scene.net(), scene.sizes()), ((0, 1), (3, 1)));
    scene.wait(30 * 60);
    scene.expect_return();
    assert_eq!(scene.calls(), ["launch spot", "launch on-demand", "terminate X", "remove on-demand"]);
}

#[test]
fn at_max_size_spot_is_skipped() {
    let scene = Scene::of(spot_group(0, 3, 3));
    scene.warn(&scene.x);
    scene.until_outcome(Outcome::OnFallback);
    assert!(matches!(scene.why_it_fell_back(), Reason::AtMaxSize { max: 3, .. }));
    scene.expect_return();
    assert_eq!(scene.calls(), ["launch on-demand", "remove X", "launch spot", "remove on-demand"]);
}

#[test]
fn with_min_equal_to_max_the_spot_group_is_never_resized() {
    for notice in [Scene::warn, Scene::recommend] {
        let scene = Scene::of(spot_group(3, 3, 3));
        scene.sell_out(Market::Spot);
        notice(&scene, &scene.x);
        scene.until_outcome(Outcome::OnFallback);
        scene.expect_return();
        assert_eq!(scene.calls(), ["launch on-demand", "terminate X", "remove on-demand"]);
    }
}

#[test]
fn a_raise_that_yields_nothing_stays_as_our_slot() {
    let scene = Scene::of(old_style_group());
    scene.sell_out(Market::Spot);
    scene.recommend(&scene.x);
    scene.until_outcome(Outcome::OnFallback);
    assert_eq!((scene.net(), scene.sizes()), ((0, 1), (3, 1)));
    scene.expect_return();
    assert_eq!(scene.calls(), ["set spot to 4", "launch on-demand", "remove X", "remove on-demand"]);
}

#[test]
fn with_capacity_rebalancing_we_only_drain_and_adopt() {
    for notice in [Scene::warn, Scene::recommend] {
        let scene = rebalancing();
        notice(&scene, &scene.x);
        scene.expect_replacement();
        assert_eq!(scene.calls(), [""; 0]);
        assert_eq!(scene.last_closed().members[0].instance.as_str(), scene.newest(SPOT));
    }
}

#[test]
fn with_capacity_rebalancing_the_fallback_comes_only_after_a_warning() {
    let scene = rebalancing();
    scene.sell_out(Market::Spot);
    scene.recommend(&scene.x);
    scene.wait(20 * 60);
    assert_eq!(scene.world().changes, []);
    scene.fall_back();
    crate::scene::assert_within(scene.first("launch", ON_DEMAND) - 20 * 60, 0..=38);
    scene.expect_return();
    assert_eq!(scene.calls(), ["launch on-demand", "remove on-demand"]);
}

#[test]
fn when_neither_can_launch_a_warned_x_is_drained_and_its_slot_stays_ours() {
    for (spot, removal) in [(spot_group(0, 3, 30), "terminate X"), (old_style_group(), "remove X")] {
        for first_back in [Market::Spot, Market::OnDemand] {
            let scene = Scene::of(spot.clone());
            scene.sell_out(Market::Spot);
            scene.sell_out(Market::OnDemand);
            scene.warn(&scene.x);
            scene.wait(10 * 60);
            assert!(scene.calls().contains(&removal.into()) && scene.first("evict", "web") < 3);
            assert_eq!((scene.sizes(), scene.record().status.outcome), ((3, 0), Outcome::NoCapacity));
            scene.restock(first_back);
            if first_back == Market::Spot {
                scene.expect_replacement();
            } else {
                scene.until_outcome(Outcome::OnFallback);
                scene.expect_return();
            }
        }
    }
}

/// X is protected, so Capacity Rebalancing can't end it, and the successor that it has launched never joins.
fn stuck_in_an_overlap() -> Scene {
    let scene = rebalancing();
    scene.act(Act::Protect(Target::Id(scene.x.clone())));
    scene.world().broken.insert(SPOT.into());
    scene.recommend(&scene.x);
    scene.until_it_says("leaving it to AWS");
    scene
}

#[test]
fn a_removal_that_waits_for_an_overlap_to_end_looks_once_a_minute() {
    let scene = stuck_in_an_overlap();
    let looks = || scene.world().states["RemoveInstance"];
    let before = looks();
    scene.wait(10 * 60);
    crate::scene::assert_within((looks() - before).cast_signed(), 5..=11);
}

#[test]
fn a_recommendation_stands_for_as_long_as_its_node_has_been_taken_off_the_group() {
    let scene = stuck_in_an_overlap();
    scene.sell_out(Market::Spot);
    scene.act(Act::Kill(Target::Id(scene.spot[1].clone()), StateReason::SpotReclaim));
    scene.until(|world| world.desired(SPOT) == 2);
    scene.wait(2 * 3600);
    scene.world().broken.clear();
    scene.world().change_cloud(|cloud| cloud.set_instance_protection(SPOT, &[&scene.x], false)).unwrap();
    scene.restock(Market::Spot);
    scene.settle();
    scene.expect_sizes_as_before();
}

#[test]
fn a_heavy_instance_that_fills_the_slots_of_two_records_ends_both() {
    let weighing = |name, weight| vec![InstanceType::new(name, Some(weight))];
    let scene = Scene::of(GroupSpec { instance_types: weighing("m5.large", 1), ..spot_group(3, 3, 30) });
    scene.sell_out(Market::Spot);
    scene.spot[..2].iter().for_each(|instance| scene.warn(instance));
    scene.wait(10 * 60);
    assert_eq!((scene.sizes(), scene.live(SPOT).len()), ((3, 2), 1));
    scene.edit_group(SPOT, |spec| spec.instance_types.extend(weighing("m5.xlarge", 2)));
    scene.world().change_cloud(|cloud| cloud.update_group(SPOT, |spec| spec.instance_types.swap(0, 1))).unwrap();
    scene.restock(Market::Spot);
    scene.settle();
    assert_eq!(scene.live(SPOT).len(), 2);
    scene.expect_sizes_as_before();
}
