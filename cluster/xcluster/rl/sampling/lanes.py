"""Running a sampler's episodes in the lanes of one vector environment."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xcluster.rl.arrays import Array
from xcluster.rl.envs.own_vector import Vector

FEWEST_SLOTS = 32  # With fewer, numpy's cost for each call eats up the gain.
LANES_PER_SLOT = 2


class Moved(NamedTuple):
    """One row for each slot that had a lane."""

    slots: Array
    observations: Array
    rewards: Array
    info: dict[str, Any]  # of all lanes


class Ended(NamedTuple):
    slot: int
    total: float
    length: int
    is_terminated: bool


class Lanes:
    """Owns a vector environment, and lends each of its lanes to a sampler's slot for one whole episode.

    A lane spends a step on its reset, which would leave a hole in a rollout. So there are spare lanes, which play
    episodes that nobody sees, and a slot goes on in whichever lane has just been reset.
    """

    def __init__(self, vector: Vector, seed: int) -> None:
        self.vector, count = vector, vector.num_envs
        vector.action_space.seed(seed)
        self._actions = np.array(vector.action_space.sample())  # a spare lane repeats its last
        self._observations = vector.reset(seed=seed)[0]
        self._slots = np.full(count, -1)  # of each lane
        self._totals, self._lengths = np.zeros(count), np.zeros(count, int)
        self._resets_next = np.zeros(0, int)
        self._fresh: list[int] = []
        self.lent_count = 0

    def lend(self, slot: int) -> Any:
        """The first observation of the slot's next episode, or None if no lane begins one now."""
        if not self.lent_count:  # as when all episodes have one length, and so no lane is ever a step ahead
            self._observations = self.vector.reset()[0]
            self._fresh, self._resets_next = list(range(len(self._slots))), self._resets_next[:0]
        if not self._fresh:
            return None
        self.lent_count += 1
        lane = self._fresh.pop()
        self._slots[lane], self._totals[lane], self._lengths[lane] = slot, 0, 0
        return self._observations[lane]

    def lent(self) -> list[int]:
        """The slots that have a lane."""
        slots: list[int] = self._slots[self._slots >= 0].tolist()
        return slots

    def step(self, actions: Array) -> tuple[Moved, list[Ended]]:
        """`actions` has a row for every slot. A slot whose episode ends has no lane afterwards."""
        lanes = np.flatnonzero(self._slots >= 0)
        slots = self._slots[lanes]
        self._actions[lanes] = actions[slots]
        self._observations, rewards, terminated, truncated, info = self.vector.step(self._actions.copy())
        self._totals += rewards
        self._lengths += 1
        self._fresh, self._resets_next = self._resets_next.tolist(), np.flatnonzero(terminated | truncated)
        over = self._resets_next[self._slots[self._resets_next] >= 0]
        columns = (column[over].tolist() for column in (self._slots, self._totals, self._lengths, terminated))
        ended = list(map(Ended, *columns))
        self._slots[over] = -1
        self.lent_count -= len(over)
        return Moved(slots, self._observations[lanes], rewards[lanes], info), ended
