"""Events that call for nothing."""

import json
from datetime import datetime, timezone
from pathlib import Path

from scenario import EVENTS, Scenario


def test_another_clusters_instance_is_left_alone(scenario: Scenario) -> None:
    scenario.tag(scenario.spot, "bailiff/cluster", "another")

    scenario.warn()

    assert scenario.wait_until_ended() == ["SUCCEEDED"]
    (step,) = scenario.story()
    assert step.outcome == "not-ours"
    assert f"{scenario.spot} is gone, or is not tagged bailiff/cluster=demo" in step.reason
    scenario.assert_untouched()


def test_an_instance_that_is_already_gone_changes_nothing(
    scenario: Scenario, tmp_path: Path
) -> None:
    scenario.stack.aws("autoscaling").terminate_instance_in_auto_scaling_group(
        InstanceId=scenario.doomed.instance, ShouldDecrementDesiredCapacity=True
    )
    scenario.wait_until_doomed_is_gone()
    sizes = scenario.sizes()
    event = json.loads((EVENTS / "spot-warning.json").read_text())
    event["detail"]["instance-id"] = scenario.doomed.instance
    event["time"] = f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    (tmp_path / "late.json").write_text(json.dumps(event))

    scenario.deliver("send", str(tmp_path / "late.json"))

    assert scenario.wait_until_ended() == ["SUCCEEDED"]
    (step,) = scenario.story()
    assert step.outcome == "already-gone"
    assert scenario.doomed.instance in step.reason
    assert scenario.fleet_changes() == []
    assert scenario.open_records() + scenario.closed_records() == []
    assert scenario.sizes() == sizes


def test_an_instance_that_ec2_has_forgotten_changes_nothing(scenario: Scenario) -> None:
    scenario.deliver("send", str(EVENTS / "spot-warning.json"))
    scenario.deliver("send", str(EVENTS / "rebalance-recommendation.json"))

    assert scenario.wait_until_ended() == ["SUCCEEDED"] * 2
    assert [step.outcome for step in scenario.story()] == ["already-gone"] * 2
    scenario.assert_untouched()


def test_a_malformed_event_fails_its_execution_and_names_the_fault(scenario: Scenario) -> None:
    scenario.deliver("send", str(EVENTS / "malformed-warning.json"))

    assert scenario.wait_until_ended() == ["FAILED"]
    (step,) = scenario.story()
    assert step.outcome == "malformed"
    assert "instance-id" in step.reason
    scenario.assert_untouched()
