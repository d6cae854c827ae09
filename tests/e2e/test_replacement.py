"""Spot is available."""

from datetime import timedelta

import trails
import workloads
from scenario import SIZE, Scenario, in_order


def test_a_warning_gets_one_spot_replacement_and_sizes_end_as_before(scenario: Scenario) -> None:
    scenario.stack.apply(workloads.daemon(scenario.name, scenario.groups))
    scenario.wait_until_serving("daemon", SIZE)

    scenario.warn()

    record = scenario.assert_back_on_spot()
    (replacement,) = scenario.new_nodes()
    assert scenario.launched(scenario.spot) == [replacement.instance]
    assert scenario.launched(scenario.on_demand) == []
    assert replacement.zone == scenario.doomed.zone
    # Neither the DaemonSet's pod nor the other node's pods.
    assert scenario.evicted() == scenario.doomed_pods
    assert scenario.deletions() == []

    launch, removal = scenario.fleet_changes()
    assert (launch["action"], launch["role"]) == ("LaunchInstances", "CapacityRole")
    assert removal["action"] == "TerminateInstanceInAutoScalingGroup"
    assert removal["parameters"]["InstanceId"] == scenario.doomed.instance

    states = scenario.states()
    assert in_order(states, "ClaimInstance", "LaunchSpot", "CloseRecord")
    assert in_order(states, "ClaimInstance", "DrainNode", "RemoveInstance")
    assert "LaunchOnDemand" not in states
    assert (record["status"]["outcome"], record["fallback"]) == ("replaced", None)
    expiry = trails.timestamp(record["closed_at"]) + timedelta(days=90)
    assert abs(int(record["expires_at"]) - expiry.timestamp()) <= 1


def test_a_recommendation_drains_only_once_the_replacement_is_ready(scenario: Scenario) -> None:
    scenario.set_budget(1)

    scenario.recommend()

    scenario.assert_back_on_spot()
    (replacement,) = scenario.new_nodes()
    assert scenario.launched(scenario.spot) == [replacement.instance]
    assert scenario.evicted() == scenario.doomed_pods
    drain = [each for each in scenario.cluster_changes() if each.function == "drain"]
    assert (drain[0].verb, drain[0].name) == ("patch", scenario.doomed.name)
    assert scenario.registered_at(replacement) < drain[0].at
    assert in_order(scenario.states(), "LaunchSpot", "DrainNode", "RemoveInstance", "CloseRecord")


def test_a_pod_with_a_zonal_volume_keeps_the_replacement_in_its_zone(scenario: Scenario) -> None:
    zone = scenario.doomed.zone
    assert [node.zone for node in scenario.first_nodes].count(zone) == 1
    scenario.stack.apply(*workloads.database(scenario.name, scenario.groups, zone))
    scenario.wait_until_serving("database", 1)
    # Without the volume, a refusal would send the launch on to the other zones.
    scenario.set_capacity(spot=False)

    scenario.recommend()
    scenario.wait_until_doomed_is_gone()
    scenario.set_capacity(spot=True)

    scenario.assert_back_on_spot()
    launches = [call for call in scenario.fleet_changes() if call["action"] == "LaunchInstances"]
    assert {call["parameters"]["AvailabilityZones.member.1"] for call in launches} == {zone}
    (database,) = scenario.wait_until_serving("database", 1)
    assert [database.node] == [node.name for node in scenario.new_nodes()]
