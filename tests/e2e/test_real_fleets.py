"""Groups that refuse LaunchInstances, sit at their limits, are shared, or lose every node."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import workloads
from scenario import SIZE, Scenario
from scripts.observe import fleet
from scripts.observe.connection import command
from waiting import eventually

STORM = 20


def fall_back(scenario: Scenario) -> fleet.Node:
    """Returns the on-demand node, once it carries the lost node's pods."""
    scenario.set_capacity(spot=False)
    scenario.warn()
    scenario.wait_until_doomed_is_gone()
    scenario.wait_for_status("on-fallback")
    pods = scenario.wait_until_serving()
    (stand_in,) = scenario.new_nodes()
    assert stand_in.group == scenario.on_demand
    assert stand_in.name in {pod.node for pod in pods}
    return stand_in


def changes_to(scenario: Scenario, group: str) -> list[str]:
    instances = {each["id"] for each in scenario.instances() if each["group"] == group}
    calls = scenario.fleet_changes()
    return [
        call["action"] for call in calls if {group, *instances} & set(call["parameters"].values())
    ]


@pytest.mark.lengthy
def test_groups_with_launch_configurations_fall_back_and_return_by_desired_capacity(
    scenario: Scenario,
) -> None:
    scenario.update_group(scenario.spot, LaunchConfigurationName="spot")
    scenario.update_group(scenario.on_demand, LaunchConfigurationName="on-demand")

    stand_in = fall_back(scenario)
    scenario.set_capacity(spot=True)

    assert scenario.assert_back_on_spot()["status"]["outcome"] == "returned"
    assert scenario.launched(scenario.on_demand) == [stand_in.instance]
    assert len(scenario.launched(scenario.spot)) == 1
    for group in scenario.groups:
        assert "SetDesiredCapacity" in changes_to(scenario, group)
    assert [call for call in scenario.fleet_changes() if call["error"]] == []


def test_a_group_of_fixed_size_falls_back_and_refills_by_itself(scenario: Scenario) -> None:
    scenario.update_group(scenario.spot, MinSize=SIZE, MaxSize=SIZE)

    fall_back(scenario)
    assert scenario.sizes() == (SIZE, 1)
    scenario.set_capacity(spot=True)

    record = scenario.assert_back_on_spot()
    assert record["fallback"]["why"]["code"] == "at-max-size"
    assert len(scenario.launched(scenario.spot)) == 1
    assert changes_to(scenario, scenario.spot) == ["TerminateInstanceInAutoScalingGroup"]


def test_with_capacity_rebalancing_the_groups_own_replacement_is_adopted(
    scenario: Scenario,
) -> None:
    scenario.update_group(scenario.spot, CapacityRebalance=True)
    # Or the group would have finished before the first step looked.
    scenario.set_capacity(spot=False)
    scenario.recommend()
    scenario.wait_for_status("awaiting-instance")

    scenario.set_capacity(spot=True)

    record = scenario.assert_back_on_spot()
    assert [member["instance"] for member in record["members"]] == scenario.launched(scenario.spot)
    assert scenario.fleet_changes() == []


def test_with_capacity_rebalancing_only_the_fallback_is_ours(scenario: Scenario) -> None:
    scenario.update_group(scenario.spot, CapacityRebalance=True)
    scenario.set_capacity(spot=False)

    scenario.warn()

    eventually("the fallback", lambda: any(each["fallback"] for each in scenario.open_records()))
    eventually("the drain", lambda: scenario.evicted() == scenario.doomed_pods)
    (stand_in,) = scenario.new_nodes()
    assert stand_in.name in {pod.node for pod in scenario.wait_until_serving()}

    scenario.set_capacity(spot=True)
    assert scenario.assert_back_on_spot()["status"]["outcome"] == "returned"
    assert len(scenario.launched(scenario.spot)) == len(scenario.launched(scenario.on_demand)) == 1
    assert changes_to(scenario, scenario.spot) == []


def test_a_return_waits_for_a_pod_that_fits_nowhere_else(scenario: Scenario) -> None:
    stand_in = fall_back(scenario)
    scenario.stack.apply(workloads.small(scenario.name, "picky", [scenario.on_demand]))
    (picky,) = scenario.wait_until_serving("picky", 1)

    scenario.set_capacity(spot=True)

    reason = scenario.wait_for_step("blocked", picky.name).reason
    assert "fits on no other node" in reason
    eventually("`bailiff status` to say why", lambda: picky.name in str(scenario.status()))
    assert stand_in in scenario.nodes()
    assert scenario.evicted() == scenario.doomed_pods
    assert scenario.sizes() == (SIZE, 1)

    command("kubectl", "delete", "deployment", "picky", f"--namespace={scenario.name}")

    assert scenario.assert_back_on_spot()["status"]["outcome"] == "returned"


@pytest.mark.alone
@pytest.mark.parametrize("scenario", [STORM], indirect=True)
def test_twenty_warnings_at_once_get_twenty_replacements(scenario: Scenario) -> None:
    doomed = {node.instance for node in scenario.first_nodes}
    scenario.stack.testbed("throttle", "10")
    try:
        with ThreadPoolExecutor(STORM) as senders:
            list(senders.map(lambda instance: scenario.deliver("warn", instance), doomed))

        eventually("every record to close", lambda: len(scenario.closed_records()) == STORM, 3)
        assert set(scenario.wait_until_ended()) == {"SUCCEEDED"}
    finally:
        scenario.stack.testbed("throttle", "off")

    launched = scenario.launched(scenario.spot)
    assert (len(launched), scenario.launched(scenario.on_demand)) == (STORM, [])
    assert fleet.group(scenario.stack, scenario.spot) == fleet.Group(STORM, frozenset(launched))
    assert {record["status"]["outcome"] for record in scenario.closed_records()} == {"replaced"}
    assert scenario.evicted() == {pod.name for pod in scenario.first_pods}
    assert scenario.deletions() == []
    hosts = {pod.node for pod in scenario.wait_until_serving()}
    assert hosts == {node.name for node in scenario.new_nodes()}
