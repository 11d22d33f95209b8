"""The copies of the environment in one sampler: making them, and replacing one that fails."""

from __future__ import annotations

import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xcluster import XClusterError
from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.config import user_code
from xcluster.rl.envs import wrapper_statistics
from xcluster.rl.envs.arguments import Place
from xcluster.rl.envs.observations import BadObservation
from xcluster.rl.envs.wrapping import Env, layers
from xcluster.rl.results import Episode
from xcluster.rl.sampling.env_calls import EnvCalls
from xcluster.rl.sampling.info import InfoTally
from xcluster.rl.sampling.rollouts import EnvCall, Plan
from xcluster.rl.sampling.watchdog import Watchdog

MAX_FAILURES = 20  # of copies in a row, none of which ended an episode or took `WORKING_STEPS`
WORKING_STEPS = 100
_TRIES_TO_MAKE = 3
ONE_PER_PROCESS = "if a process can hold only one copy of it, set envs_per_sampler=1, and samplers for more copies"

Failure = (Exception, SystemExit)


class NeedsNewProcess(XClusterError):
    """The environment cannot be made again in this process."""


class GaveUp(XClusterError):
    """Replacing the environment does not help."""


class Copies(ABC):
    """Owns some environments, each in a numbered slot, for the actor's thread. A subclass steps them."""

    def __init__(self, plan: Plan, index: int, seeds: np.random.SeedSequence, watchdog: Watchdog) -> None:
        self._plan, self._index, self._seeds, self._watchdog = plan, index, seeds, watchdog
        config, self._name = plan.blueprint.config, plan.recipe.name
        self.restarts = config.on_env_error == "restart"
        self.info = InfoTally(config.log_info, config.envs_each) if config.log_info else None
        self.steps = 0  # for messages
        self.failures: list[str] = []
        self.remarks: dict[str, str] = {}  # by subject
        self._envs: dict[int, Env] = {}
        self._statistics: Arrays = {}
        self._holders: dict[str, wrapper_statistics.Holder] = {}
        self._lengths, self._failures_in_a_row = [0] * config.envs_each, [0] * config.envs_each

    def open(self, seeds: list[int], statistics: Arrays, calls: Sequence[EnvCall]) -> None:
        self._statistics, self._calls = statistics, EnvCalls(self._name, calls)
        for slot, seed in enumerate(seeds):
            try:
                self._open(slot, seed)
            except Failure as error:
                if self.restarts:
                    self.replace(slot, error)
                elif slot and not isinstance(error, BadObservation):
                    raise XClusterError(self._with_hint(slot, self._described(slot, error))) from None
                else:
                    raise
            inner = layers(self._envs[slot])[-1]
            if slot and inner is layers(self._envs[0])[-1]:
                raise XClusterError(
                    f"{self._name} gives the same object each time that it is made\n  {ONE_PER_PROCESS}"
                )

    def _open(self, slot: int, seed: int) -> None:
        place = Place(self._index + 1, slot, self._plan.blueprint.config.samplers)
        with self._watchdog.making():  # with the first reset, in which many simulators start
            self._envs[slot] = env = self._plan.recipe.make(place)
            holders = wrapper_statistics.holders(env)
            wrapper_statistics.restore(holders, self._statistics)
            if slot == 0:
                self._holders = holders
            env.action_space.seed(seed)
            if self._calls.history:  # The first time, too, they came after a reset.
                self._begin(slot, seed)
                self._calls.repeat(env)
            self._begin(slot, seed)

    @abstractmethod
    def _begin(self, slot: int, seed: int | None) -> None:
        """Start an episode, and forget the one before."""

    def _begin_next(self, slot: int) -> None:
        try:
            self._watchdog.calls += 1
            self._begin(slot, None)
        except Failure as error:
            self.replace(slot, error)

    def _parsed_mask(self, mask: Any) -> Array | None:
        try:
            return None if mask is None else self._plan.blueprint.masks.parse(mask)
        except ValueError as error:
            self.remarks["mask"] = f"{error}, so it is not applied"
            return None

    def call(self, call: EnvCall) -> list[Any]:
        return self._calls.make(call, [env for _, env in sorted(self._envs.items())])

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def wrapper_statistics(self) -> Arrays:
        self._statistics = wrapper_statistics.read(self._holders)
        return self._statistics

    def _finish_episode(self, slot: int, total: float, info: dict[str, Any]) -> Episode:
        wanted = info if info and self._plan.send_info else {}
        sent = {key: value for key, value in wanted.items() if _is_picklable(value)}
        episode = Episode(total, self._lengths[slot], self._index, sent)
        self._lengths[slot] = self._failures_in_a_row[slot] = 0
        if self.info:
            self.info.end_episode(slot)
        return episode

    def replace(self, slot: int, error: BaseException) -> None:
        """Put a new environment in the place of one that failed, or raise the error where the run stops at one."""
        if not self.restarts or isinstance(error, GaveUp | NeedsNewProcess):
            raise error
        cause = self._described(slot, error)
        worked = self._lengths[slot] >= WORKING_STEPS
        self._failures_in_a_row[slot] = 1 if worked else self._failures_in_a_row[slot] + 1
        if self._failures_in_a_row[slot] >= MAX_FAILURES:
            raise GaveUp(f"{MAX_FAILURES} copies in a row failed before the end of an episode; the last: {cause}")
        self.failures.append(cause)
        self._lengths[slot] = 0
        if self.info:
            self.info.end_episode(slot, is_whole=False)
        for _ in range(_TRIES_TO_MAKE):
            self._watchdog.calls += 1
            with suppress(*Failure):
                self._envs.pop(slot).close()
            try:
                return self._open(slot, self._new_seed())
            except Failure as again:
                refusal = self._described(slot, again)
        both = cause if refusal == cause else f"{cause}\n  and on making it again: {refusal}"
        raise NeedsNewProcess(self._with_hint(slot, both))

    def _new_seed(self) -> int:
        return int(self._seeds.spawn(1)[0].generate_state(1)[0])

    def _with_hint(self, slot: int, cause: str) -> str:
        is_another_copy = slot and not self.steps
        return f"{cause}\n  its first copy in that process started; {ONE_PER_PROCESS}" if is_another_copy else cause

    def _described(self, slot: int, error: BaseException) -> str:
        if isinstance(error, XClusterError):
            return str(error)
        return str(self.fault(slot, str(error) if isinstance(error, BadObservation) else user_code.describe(error)))

    def fault(self, slot: int, problem: str) -> XClusterError:
        moment = f"step {self._lengths[slot]} of its episode" if self._lengths[slot] else "just after a reset"
        where = f"environment {slot} of sampler {self._index}, step {self.steps} ({moment})"
        return XClusterError(f"{self._name}, {where}: {problem}")


def _is_picklable(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True
