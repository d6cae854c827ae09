"""What the functions did, according to Kubernetes, the test bed and their own logs."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from scripts.environment import CLUSTER
from scripts.observe.connection import Connection, Json

FUNCTIONS = (
    "capacity",
    "drain",
    "sweeper",
    "filter",
    "shredder",
    "reaper",
    "cells",
    "agents",
    "upkeep",
)
PLATFORM_LINES = ("START RequestId", "END RequestId", "REPORT RequestId")


@dataclass(frozen=True)
class Request:
    """One line of the API server's audit log."""

    at: datetime
    # The function whose Kubernetes group made the request, if it was one of ours.
    function: str | None
    verb: str
    resource: str
    namespace: str | None
    name: str | None
    code: int
    # Its namespace was being deleted, which gets a 403 whatever the caller's rights.
    too_late: bool


def timestamp(text: str) -> datetime:
    return datetime.fromisoformat(text)


def _request(entry: Json) -> Request:
    ours = (group for group in entry["user"].get("groups", []) if group.startswith("bailiff:"))
    target, status = entry.get("objectRef", {}), entry.get("responseStatus", {})
    causes = status.get("details", {}).get("causes", [])
    return Request(
        at=timestamp(entry["requestReceivedTimestamp"]),
        function=next((group.removeprefix("bailiff:") for group in ours), None),
        # A dry run only asks.
        verb="get" if "dryRun=All" in entry["requestURI"] else entry["verb"],
        resource="/".join(target[key] for key in ("resource", "subresource") if key in target),
        namespace=target.get("namespace"),
        name=target.get("name"),
        code=status.get("code", 0),
        too_late=any(cause.get("reason") == "NamespaceTerminating" for cause in causes),
    )


@cache
class _AuditLog:
    """Parses each line once, because tests poll the log and it grows to many megabytes."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = 0
        self._requests: list[Request] = []

    def read(self) -> list[Request]:
        with self._file.open("rb") as log:
            log.seek(self._offset)
            # What follows the last newline is still being written.
            *lines, _ = log.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        self._requests += (_request(json.loads(line)) for line in lines)
        return list(self._requests)


def kubernetes_requests(stack: Connection) -> list[Request]:
    return _AuditLog(stack.state.audit_log).read()


def fleet_calls(stack: Connection, since: datetime) -> list[Json]:
    """The functions' calls to Auto Scaling, EC2 and EKS."""
    calls = stack.testbed("calls", "--since", since.isoformat())
    return [call for call in calls if call["role"] != "operator"]


def log_lines(stack: Connection, function: str, since: datetime) -> list[str]:
    events = stack.pages(
        "logs",
        "filter_log_events",
        "events",
        logGroupName=f"/aws/lambda/{stack.name}-{function}",
        startTime=int(since.timestamp() * 1000),
    )
    lines = (event["message"].strip() for event in events)
    return [line for line in lines if line and not line.startswith(PLATFORM_LINES)]


def logged(stack: Connection, function: str, since: datetime) -> list[Json]:
    """Fails on a line that is not JSON."""
    return [json.loads(line) for line in log_lines(stack, function, since)]


def metrics(lines: list[Json]) -> list[tuple[str, float]]:
    """What CloudWatch would extract, given that the alarms watch this namespace and dimension."""
    found = []
    for line in (line for line in lines if "_aws" in line):
        assert isinstance(line["_aws"]["Timestamp"], int)
        for directive in line["_aws"]["CloudWatchMetrics"]:
            assert directive["Namespace"] == "Bailiff"
            assert directive["Dimensions"] in (
                [["Cluster"]],
                [["Cluster", "Group"]],
                [["Cluster", "Fault"]],
            )
            assert line["Cluster"] == CLUSTER
            found += [(metric["Name"], line[metric["Name"]]) for metric in directive["Metrics"]]
    return found


def refusals(stack: Connection, since: datetime) -> list[object]:
    """What IAM or RBAC has refused a function. MiniStack's refusals show only in logs."""
    requests = (each for each in kubernetes_requests(stack) if each.at >= since)
    lines = (line for function in FUNCTIONS for line in log_lines(stack, function, since))
    return [
        *(call for call in fleet_calls(stack, since) if call["denied"]),
        *(each for each in requests if each.function and each.code == 403 and not each.too_late),
        *(line for line in lines if "AccessDenied" in line or "not authorized" in line),
    ]
