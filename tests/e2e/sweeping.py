"""Running the sweeper by hand. Tests share it, so any test's pass may do another's work."""

from collections.abc import Callable
from typing import TypeVar

from scripts.observe.connection import Connection
from waiting import eventually

T = TypeVar("T")

# A pass reads every group and record, and many tests ask for one at once.
PAUSE_SECONDS = 4


def sweep(stack: Connection) -> None:
    """One whole pass, begun after this call."""
    eventually("a turn to sweep", lambda: not stack.testbed("tick", "sweeper")["skipped"])


def sweep_until(stack: Connection, what: str, look: Callable[[], T | None]) -> T:
    def swept() -> T | None:
        stack.testbed("tick", "sweeper")
        return look()

    return eventually(what, swept, PAUSE_SECONDS)
