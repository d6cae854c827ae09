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

    (execution,) = scenario.deliver("send", str(tmp_path / "late.json"))

    assert set(scenario.wait_until_ended()) == {"SUCCEEDED"}
    (step,) = execution.steps()
    assert step.outcome == "already-gone"
    assert scenario.doomed.instance in step.reason
    assert scenario.fleet_changes() == []
    # The termination's own state change has a record if it found the Node still there.
    records = scenario.open_records() + scenario.closed_records()
    assert {record["cause"]["code"] for record in records} <= {"stopped"}
    assert scenario.sizes() == sizes


def test_an_instance_that_ec2_has_forgotten_changes_nothing(scenario: Scenario) -> None:
    for sample in ("spot-warning", "rebalance-recommendation", "terminate-hook", "launch-hook"):
        scenario.deliver("send", str(EVENTS / f"{sample}.json"))

    assert scenario.wait_until_ended() == ["SUCCEEDED"] * 4
    assert [step.outcome for step in scenario.story()] == ["already-gone"] * 4
    scenario.assert_untouched()


def test_a_malformed_event_fails_its_execution_and_names_the_fault(scenario: Scenario) -> None:
    scenario.deliver("send", str(EVENTS / "malformed-warning.json"))

    assert scenario.wait_until_ended() == ["FAILED"]
    (step,) = scenario.story()
    assert step.outcome == "malformed"
    assert "instance-id" in step.reason
    scenario.assert_untouched()
