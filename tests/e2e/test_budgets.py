"""A PodDisruptionBudget that allows nothing."""

from datetime import timedelta

import trails
from scenario import SIZE, Scenario
from scripts.observe import executions
from waiting import eventually

BUDGET = "web-budget"


def assert_held_and_explained(scenario: Scenario, node: str) -> None:
    """The drain gives up and uncordons, and everything an operator reads names the budget."""
    pods = scenario.wait_until_serving()
    evicted = scenario.evicted()

    scenario.wait_for_step("blocked", BUDGET)
    eventually("the record to say why", lambda: BUDGET in str(scenario.open_records()))
    eventually(
        "`bailiff status` to say why",
        lambda: BUDGET in str(scenario.status()),
    )
    eventually(
        "a Warning on the node",
        lambda: any(
            e["type"] == "Warning" and BUDGET in e["message"] for e in scenario.events(node)
        ),
    )
    eventually("the uncordon", lambda: not any(each.cordoned for each in scenario.nodes()))

    assert scenario.pods() == pods
    assert node in {pod.node for pod in pods}
    assert (scenario.evicted(), scenario.deletions()) == (evicted, [])


def test_a_recommendation_waits_for_the_budget_and_says_why(scenario: Scenario) -> None:
    scenario.set_budget(0)

    scenario.recommend()

    assert_held_and_explained(scenario, scenario.doomed.name)
    assert scenario.sizes() == (SIZE + 1, 0)

    scenario.set_budget(2)

    scenario.assert_back_on_spot()
    assert (scenario.evicted(), scenario.deletions()) == (scenario.doomed_pods, [])


def test_a_return_waits_for_the_budget_and_says_why(scenario: Scenario) -> None:
    scenario.set_capacity(spot=False)
    scenario.warn()
    scenario.wait_until_doomed_is_gone()
    scenario.wait_until_serving()
    (stand_in,) = scenario.new_nodes()
    scenario.set_budget(0)

    scenario.set_capacity(spot=True)

    assert_held_and_explained(scenario, stand_in.name)
    assert scenario.sizes() == (SIZE, 1)

    scenario.set_budget(2)

    assert scenario.assert_back_on_spot()["status"]["outcome"] == "returned"
    assert scenario.deletions() == []


def test_a_warning_deletes_a_held_pod_before_the_deadline(scenario: Scenario) -> None:
    scenario.set_budget(0)

    delivery = scenario.stack.testbed("warn", scenario.doomed.instance, "--age", "80s")
    scenario.delivered += executions.started_by(scenario.stack, delivery)

    scenario.assert_back_on_spot()
    deadline = trails.timestamp(delivery["event"]["time"]) + timedelta(seconds=120)
    deletions = scenario.deletions()
    assert {each.name for each in deletions} == scenario.doomed_pods
    assert scenario.evicted() == set()
    for deletion in deletions:
        assert (deletion.function, deletion.code) == ("drain", 200)
        assert deletion.at < deadline
        asked = [each for each in scenario.cluster_changes() if each.name == deletion.name]
        assert (asked[0].resource, asked[0].code) == ("pods/eviction", 429)
