"""Telling the user what is being done, how long it took, and why it failed."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HEARTBEAT_SECONDS = 15
TAIL_LINES = 25


class StackError(Exception):
    """A failure whose message is all that the user needs."""


def with_log(message: str, log: Path) -> StackError:
    tail = log.read_text(errors="replace").splitlines()[-TAIL_LINES:]
    return StackError("\n".join([f"{message}. The end of {log}:", *(f"  {line}" for line in tail)]))


@contextmanager
def stage(title: str) -> Iterator[None]:
    """Announces a piece of work, and keeps showing life while it lasts."""
    started = time.monotonic()
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            print(f"    still working, {time.monotonic() - started:.0f} s", flush=True)

    print(f"==> {title}", flush=True)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    print(f"    done in {time.monotonic() - started:.1f} s", flush=True)
