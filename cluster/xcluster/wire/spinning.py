"""Watching a socket for a moment before sleeping on it. Waking an idle core takes longer than a small call."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from time import perf_counter

from xcluster.host import capacity

SPIN_SECONDS = 200e-6
MAX_SKIPS = 255

_MAX_LOOKS = 1000  # in one spin, since a library for tests may have stopped the clock
_TRUST_SECONDS = 0.005  # in one look at the machine's load

Events = list[tuple[int, int]]

_cores = functools.cache(capacity.cpu_capacity)


class Backoff:
    """Counts how many chances to skip: after each failure in a row, twice as many."""

    __slots__ = ("penalty", "skips")

    def __init__(self) -> None:
        self.penalty = self.skips = 0

    def fail(self) -> None:
        self.skips = self.penalty = min(2 * self.penalty + 1, MAX_SKIPS)


def has_spare_core() -> bool:
    """Whether every thread that could run now has a core, this one and its peer among them."""
    return _cores() > 1 and capacity.runnable_threads() <= _cores()


class Spinner(Backoff):
    """For one waiting thread. It spins only while that has been ending its waits, and a core is spare."""

    __slots__ = ("_look", "_may_spin", "_trusted_until")

    def __init__(self, look: Callable[[], Events], may_spin: Callable[[], bool] = has_spare_core) -> None:
        """`look` gives what is ready, and does not wait."""
        super().__init__()
        _cores()  # now, while a file can surely be opened
        self._look, self._may_spin, self._trusted_until = look, may_spin, 0.0

    def spin(self) -> Events | None:
        """What is ready, or None: then the caller sleeps as it would have."""
        if self.skips:
            self.skips -= 1
            return None
        now = perf_counter()
        if now > self._trusted_until:
            if not self._may_spin():
                self.fail()
                return None
            self._trusted_until = now + _TRUST_SECONDS
        look, deadline = self._look, now + SPIN_SECONDS
        for _ in range(_MAX_LOOKS):
            if ready := look():
                self.penalty = 0
                return ready
            if perf_counter() > deadline:
                break
            os.sched_yield()  # The peer may be waiting for this very core.
        self.fail()
        return None
