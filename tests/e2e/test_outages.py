"""Kubernetes is away, or there is no capacity at all."""

import pytest

from scenario import SIZE, Scenario
from waiting import eventually


@pytest.mark.alone
def test_capacity_still_launches_while_kubernetes_is_unreachable(scenario: Scenario) -> None:
    scenario.stack.testbed("kubernetes", "unreachable")
    try:
        scenario.warn()

        (replacement,) = eventually("the replacement", scenario.new_nodes)
        assert replacement.group == scenario.spot
        assert [call["action"] for call in scenario.fleet_changes()] == ["LaunchInstances"]
        assert scenario.cluster_changes() == []
    finally:
        scenario.stack.testbed("kubernetes", "reachable")

    scenario.assert_back_on_spot()
    assert scenario.launched(scenario.spot) == [replacement.instance]
    assert scenario.evicted() == scenario.doomed_pods


def assert_record_blames_both_groups(scenario: Scenario) -> None:
    why = str(scenario.wait_for_status("no-capacity")["status"]["reason"])
    assert all(group in why for group in scenario.groups), why
    assert scenario.launched(scenario.spot) + scenario.launched(scenario.on_demand) == []


def test_with_no_capacity_anywhere_a_warning_still_drains_the_node(scenario: Scenario) -> None:
    scenario.set_capacity(spot=False, on_demand=False)

    scenario.warn()

    scenario.wait_until_doomed_is_gone()
    assert scenario.evicted() == scenario.doomed_pods
    assert_record_blames_both_groups(scenario)

    scenario.set_capacity(spot=True, on_demand=False)

    scenario.assert_back_on_spot()


def test_with_no_capacity_anywhere_a_recommendation_leaves_the_node_serving(
    scenario: Scenario,
) -> None:
    scenario.set_capacity(spot=False, on_demand=False)

    scenario.recommend()

    assert_record_blames_both_groups(scenario)
    eventually("a second round", lambda: scenario.open_records()[0]["search"]["failures"] >= 2)
    assert scenario.nodes() == scenario.first_nodes
    assert scenario.pods() == scenario.first_pods
    assert scenario.sizes() == (SIZE, 0)

    scenario.set_capacity(spot=True, on_demand=False)

    scenario.assert_back_on_spot()
