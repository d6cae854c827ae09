"""Several events about one instance."""

from scenario import Scenario
from waiting import eventually


def test_the_same_warning_three_times_gets_one_replacement(scenario: Scenario) -> None:
    started = scenario.warn("--repeat", "3")

    scenario.assert_back_on_spot()
    assert len(scenario.launched(scenario.spot)) == 1
    assert scenario.launched(scenario.on_demand) == []
    assert len(started) == 3
    # Another test's sweep may get there first, and make all three duplicates.
    claims = [step.outcome for step in scenario.story() if step.state == "ClaimInstance"]
    assert claims.count("draining") == 1
    assert claims.count("duplicate") >= 2


def test_a_warning_after_a_recommendation_adds_a_deadline_and_no_second_replacement(
    scenario: Scenario,
) -> None:
    # The budget keeps the recommendation's work in progress until the warning comes.
    scenario.set_budget(0)
    scenario.recommend()
    eventually("the replacement", scenario.new_nodes)

    scenario.warn("--age", "85s")

    scenario.assert_back_on_spot()
    assert len(scenario.launched(scenario.spot)) == 1
    assert scenario.launched(scenario.on_demand) == []
    assert {each.name for each in scenario.deletions()} == scenario.doomed_pods
