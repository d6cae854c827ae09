"""An execution is stopped while it waits, and the sweeper has the work finished.

Each function here holds the story in one Wait state, yields, and then lets it go on.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from scenario import Scenario
from scripts.observe.executions import Execution
from scripts.paths import ROOT
from sweeping import sweep_until
from waiting import eventually


def group_has_yet_to_launch(scenario: Scenario) -> Iterator[None]:
    scenario.update_group(scenario.spot, CapacityRebalance=True)
    scenario.set_capacity(spot=False)
    scenario.recommend()
    yield
    scenario.set_capacity(spot=True)


def launch_hook_holds_the_instance(scenario: Scenario) -> Iterator[None]:
    autoscaling = scenario.stack.aws("autoscaling")
    hook = {"AutoScalingGroupName": scenario.spot, "LifecycleHookName": "hold"}
    autoscaling.put_lifecycle_hook(**hook, LifecycleTransition="autoscaling:EC2_INSTANCE_LAUNCHING")
    scenario.configure(joinTimeout="10m")
    scenario.recommend()
    yield
    (held,) = scenario.launched(scenario.spot)
    autoscaling.complete_lifecycle_action(**hook, InstanceId=held, LifecycleActionResult="CONTINUE")


def node_does_not_join(scenario: Scenario) -> Iterator[None]:
    scenario.stack.testbed("joins", "off", scenario.spot)
    scenario.configure(joinTimeout="10m")
    scenario.recommend()
    yield
    scenario.stack.testbed("joins", "on", scenario.spot)
    scenario.configure()


def budget_holds_a_forced_drain(scenario: Scenario) -> Iterator[None]:
    scenario.set_budget(0)
    scenario.warn()
    yield
    scenario.set_budget(2)


def spot_is_short(scenario: Scenario) -> Iterator[None]:
    scenario.set_capacity(spot=False)
    scenario.warn()
    yield
    scenario.set_capacity(spot=True)


def spot_has_yet_to_prove_itself(scenario: Scenario) -> Iterator[None]:
    scenario.configure(stabilityPeriod="1h")
    scenario.set_capacity(spot=False)
    scenario.warn()
    scenario.wait_for_status("on-fallback")
    scenario.set_capacity(spot=True)
    yield
    scenario.configure()


def nothing_can_launch(scenario: Scenario) -> Iterator[None]:
    scenario.set_capacity(spot=False, on_demand=False)
    scenario.recommend()
    yield
    scenario.set_capacity(spot=True, on_demand=False)


def instance_is_protected(scenario: Scenario) -> Iterator[None]:
    protect = scenario.stack.aws("autoscaling").set_instance_protection
    target = {"AutoScalingGroupName": scenario.spot, "InstanceIds": [scenario.doomed.instance]}
    protect(**target, ProtectedFromScaleIn=True)
    scenario.recommend()
    yield
    protect(**target, ProtectedFromScaleIn=False)


HOLDS: dict[str, Callable[[Scenario], Iterator[None]]] = {
    "WaitForInstance": group_has_yet_to_launch,
    "WaitForInService": launch_hook_holds_the_instance,
    "WaitForNodeReady": node_does_not_join,
    "WaitForDrain": budget_holds_a_forced_drain,
    "WaitForPods": budget_holds_a_forced_drain,
    "WaitForSpot": spot_is_short,
    "WaitForStability": spot_has_yet_to_prove_itself,
    "WaitForCapacity": nothing_can_launch,
    "WaitWhileBlocked": instance_is_protected,
}


def last_wait(execution: Execution) -> str | None:
    waits = [step.state for step in execution.steps() if step.state.startswith("Wait")]
    return waits[-1] if waits else None


@pytest.mark.lengthy
@pytest.mark.parametrize("state", HOLDS)
def test_an_execution_stopped_while_it_waits_is_adopted_and_finishes(
    scenario: Scenario, state: str
) -> None:
    with contextmanager(HOLDS[state])(scenario):
        (victim,) = eventually(
            f"an execution to reach {state}",
            lambda: [each for each in scenario.executions() if last_wait(each) == state],
        )
        known = scenario.executions()
        scenario.stop(victim)

        sweep_until(
            scenario.stack,
            f"another execution to take up {state}",
            lambda: [e for e in scenario.executions() if e not in known and last_wait(e) == state],
        )
        assert (victim.status(), last_wait(victim)) == ("ABORTED", state)

    scenario.assert_back_on_spot()
    never_joined = state == "WaitForNodeReady"
    assert len(scenario.launched(scenario.spot)) == 1 + never_joined
    assert len(scenario.launched(scenario.on_demand)) <= 1
    assert scenario.deletions() == []


def test_every_wait_that_has_a_record_to_adopt_is_covered() -> None:
    states = json.loads((ROOT / "statemachines" / "spot-guard.asl.json").read_text())["States"]
    waits = {name for name, state in states.items() if state["Type"] == "Wait"}

    # One waits because the record could not be written, and a launch hook has none.
    assert waits - {"WaitForTable", "WaitForNodeToJoin"} == set(HOLDS)
