"""The tests share the stack that the environment points at, and run at the same time."""

import fcntl
from collections.abc import Iterator

import pytest

import trails
from scripts.observe.connection import Connection
from scripts.progress import StackError

pytest.register_assert_rewrite("scenario")

from scenario import Scenario  # noqa: E402


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # Last, so that the others aren't held up.
    items.sort(key=lambda item: item.get_closest_marker("alone") is not None)


@pytest.fixture(scope="session")
def connection() -> Connection:
    try:
        return Connection()
    except StackError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture
def stack(connection: Connection, request: pytest.FixtureRequest) -> Iterator[Connection]:
    alone = request.node.get_closest_marker("alone")
    with (connection.state.data / "tests.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield connection


@pytest.fixture
def scenario(stack: Connection) -> Iterator[Scenario]:
    scenario = Scenario(stack)
    try:
        scenario.create()
        yield scenario
        # pytest shows this when the test has failed.
        for step in scenario.story():
            print(f"{step.at:%T} {step.execution[-12:]} {step.state} {step.outcome}: {step.reason}")
        assert trails.refusals(stack, scenario.began) == []
    finally:
        scenario.destroy()
