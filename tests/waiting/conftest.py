import time

import pytest

from loopwright.core.runtime.primitives import Runtime
from loopwright.store import open_store


class Clock:
    """The wall clock, which a test may put forward."""

    def __init__(self):
        self._real, self._ahead = time.time, 0.0

    def __call__(self):
        return self._real() + self._ahead

    def advance(self, seconds):
        self._ahead += seconds


@pytest.fixture
def runs(location):
    with open_store(location) as store:
        yield store


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", clock)
    monkeypatch.setattr(Runtime, "wall_time", staticmethod(clock))
    return clock
