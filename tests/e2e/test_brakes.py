"""Observing, pausing and cancelling."""

import pytest

from scenario import SIZE, Scenario
from scripts.observe import fleet
from sweeping import sweep
from waiting import eventually


def test_observing_records_what_it_would_do_and_writes_nothing_else(scenario: Scenario) -> None:
    scenario.configure(mode="observe")
    other = scenario.first_nodes[1]

    scenario.warn()
    scenario.deliver("rebalance", other.instance)

    assert set(scenario.wait_until_ended()) == {"SUCCEEDED"}
    sweep(scenario.stack)
    records = {record["id"]: record["status"] for record in scenario.closed_records()}
    assert set(records) == {scenario.doomed.instance, other.instance}
    assert {status["outcome"] for status in records.values()} == {"observed"}
    assert scenario.doomed.name in records[scenario.doomed.instance]["reason"]["would"]
    assert scenario.open_records() == []
    assert scenario.fleet_changes() == []
    assert scenario.cluster_changes() == []
    assert scenario.events(scenario.doomed.name) + scenario.events(other.name) == []
    assert (scenario.sizes(), scenario.pods()) == ((SIZE, 0), scenario.first_pods)


@pytest.mark.alone
def test_a_pause_lets_forced_work_through_and_holds_the_return(scenario: Scenario) -> None:
    def paused() -> bool:
        return [each["waitingFor"]["code"] for each in scenario.status()] == ["paused"]

    bailiff = scenario.stack.bailiff
    scenario.set_capacity(spot=False)
    bailiff("pause", "--all")
    try:
        # Under this pause the drained instance stays until its deadline.
        scenario.warn("--age", "100s")

        scenario.wait_until_doomed_is_gone()
        eventually("the launch to be held", paused)
        assert scenario.evicted() == scenario.doomed_pods
        assert "LaunchInstances" not in {call["action"] for call in scenario.fleet_changes()}

        bailiff("pause")

        scenario.wait_until_serving()
        scenario.set_capacity(spot=True)
        eventually("the fallback", lambda: scenario.open_records()[0]["fallback"])
        eventually("the return to be held", paused)
        (stand_in,) = (node for node in scenario.nodes() if node.group == scenario.on_demand)
        assert not stand_in.cordoned
        assert scenario.evicted() == scenario.doomed_pods
    finally:
        bailiff("resume")

    assert scenario.assert_back_on_spot()["status"]["outcome"] == "returned"


def test_a_cancel_uncordons_says_what_stays_and_is_not_adopted(scenario: Scenario) -> None:
    scenario.configure(drainTimeout="1h")
    scenario.set_budget(0)
    scenario.recommend()
    eventually("the cordon", lambda: any(node.cordoned for node in scenario.nodes()))
    (replacement,) = scenario.new_nodes()

    answer = scenario.stack.bailiff("cancel", scenario.doomed.name)

    assert answer["outcome"] == "cancelled"
    assert scenario.doomed.name in str(answer["undone"])
    assert replacement.instance in str(answer["notUndone"])
    assert set(scenario.wait_until_ended()) == {"SUCCEEDED"}
    ended = scenario.executions()
    scenario.set_budget(2)
    sweep(scenario.stack)
    assert (scenario.open_records(), scenario.executions()) == ([], ended)
    assert set(scenario.nodes()) == {*scenario.first_nodes, replacement}
    assert scenario.pods() == scenario.first_pods
    assert len(fleet.group(scenario.stack, scenario.spot).instances) == SIZE + 1
