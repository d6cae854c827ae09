"""The tests share the stack that the environment points at, and run at the same time."""

import fcntl
from collections.abc import Iterator
from itertools import zip_longest

import pytest

import trails
from scripts.observe.connection import Connection
from scripts.progress import StackError

pytest.register_assert_rewrite("scenario")

from scenario import SIZE, Scenario  # noqa: E402


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Lengthy tests first, and those that run alone last.

    A worker is dealt two tests to begin with, so each lengthy one is paired with another kind.
    """
    lengthy = [item for item in items if item.get_closest_marker("lengthy")]
    alone = [item for item in items if item.get_closest_marker("alone")]
    rest = [item for item in items if item not in lengthy + alone]
    rest.sort(key=lambda item: item.path.name != "test_template.py")
    paired = [item for pair in zip_longest(lengthy, rest) for item in pair if item]
    items[:] = paired + alone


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
def scenario(stack: Connection, request: pytest.FixtureRequest) -> Iterator[Scenario]:
    """Its parameter, if it has one, is the size of the spot group."""
    scenario = Scenario(stack, getattr(request, "param", SIZE))
    try:
        scenario.create()
        yield scenario
        # pytest shows this when the test has failed.
        for step in scenario.story():
            print(f"{step.at:%T} {step.execution[-12:]} {step.state} {step.outcome}: {step.reason}")
        assert trails.refusals(stack, scenario.began) == []
    finally:
        scenario.destroy()
