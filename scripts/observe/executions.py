"""Spot Guard's executions, and the steps in their histories."""

import json
from dataclasses import dataclass
from datetime import datetime

from scripts.observe.connection import Connection, Json

# The history events that carry a step's answer, and where.
TELLING = {
    "TaskStateExited": ("stateExitedEventDetails", "output"),
    "WaitStateEntered": ("stateEnteredEventDetails", "input"),
}


@dataclass(frozen=True)
class Step:
    execution: str
    at: datetime
    state: str
    outcome: str
    reason: str


@dataclass(frozen=True)
class Execution:
    stack: Connection
    arn: str

    @property
    def name(self) -> str:
        return self.arn.rpartition(":")[2]

    def status(self) -> str:
        return str(
            self.stack.aws("stepfunctions").describe_execution(executionArn=self.arn)["status"]
        )

    def input(self) -> Json:
        described = self.stack.aws("stepfunctions").describe_execution(executionArn=self.arn)
        return dict(json.loads(described["input"]))

    def history(self) -> list[Json]:
        return self.stack.pages(
            "stepfunctions", "get_execution_history", "events", executionArn=self.arn
        )

    def steps(self) -> list[Step]:
        """The Tasks that have finished and the Waits that have begun, in order."""
        return [self._step(event) for event in self.history() if event["type"] in TELLING]

    def _step(self, event: Json) -> Step:
        key, field = TELLING[event["type"]]
        text = event[key][field]
        answer = json.loads(text)
        # A Task that was caught has an error in place of an outcome.
        outcome, reason = answer.get("outcome", "error"), answer.get("reason", text)
        return Step(self.name, event["timestamp"], event[key]["name"], outcome, reason)


def started_by(stack: Connection, delivery: Json) -> list[Execution]:
    """The executions in the answer of `testbed warn`, `rebalance` or `send`."""
    arns = (target["execution"] for target in delivery["started"])
    return [Execution(stack, arn) for arn in arns if arn]


def started_since(stack: Connection, time: datetime) -> list[Execution]:
    machine = stack.outputs["SpotGuardArn"]
    listed = stack.pages("stepfunctions", "list_executions", "executions", stateMachineArn=machine)
    return [Execution(stack, each["executionArn"]) for each in listed if each["startDate"] >= time]


def named_after(stack: Connection, *instances: str) -> list[Execution]:
    """The executions that the steps started for these instances."""
    machine = stack.outputs["SpotGuardArn"]
    listed = stack.pages("stepfunctions", "list_executions", "executions", stateMachineArn=machine)
    named = (each for each in listed if each["name"].startswith(instances))
    return [Execution(stack, each["executionArn"]) for each in named]


def story(executions: list[Execution]) -> list[Step]:
    return sorted((step for each in executions for step in each.steps()), key=lambda step: step.at)
