"""Each scenario's own part of the one configuration document."""

import fcntl
import json

import yaml

from scripts.environment import CLUSTER
from scripts.observe.connection import Connection, command

PARAMETER = f"/bailiff/{CLUSTER}/config"


def document(stack: Connection) -> str:
    return str(stack.aws("ssm").get_parameter(Name=PARAMETER)["Parameter"]["Value"])


def apply(text: str) -> None:
    command("bailiff", "config", "apply", "--allow-unknown-groups", "-", stdin=text)


def set_for_group(stack: Connection, group: str, keys: dict[str, str]) -> None:
    with (stack.state.data / "settings.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        spot = yaml.safe_load(document(stack))["spot"]
        groups = spot.pop("groups", {}) | {group: keys}
        if kept := {name: own for name, own in groups.items() if own}:
            spot["groups"] = kept
        apply(json.dumps({"spot": spot}))
