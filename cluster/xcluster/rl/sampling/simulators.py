"""The single-agent environments of one sampler: stepping them, and what each shows now."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from xcluster import InputError
from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.envs import wrapper_statistics
from xcluster.rl.envs.atari import LIFE_LOST
from xcluster.rl.envs.observations import MASK, VECTOR
from xcluster.rl.envs.own_vector import Unfit, is_known, own_vector
from xcluster.rl.envs.recipes import reset, step
from xcluster.rl.envs.steps import BadStep, checked_reward
from xcluster.rl.results import Episode
from xcluster.rl.sampling.copies import Copies
from xcluster.rl.sampling.lanes import FEWEST_SLOTS, LANES_PER_SLOT, Lanes
from xcluster.rl.sampling.rollouts import EnvCall, Plan
from xcluster.rl.sampling.watchdog import Watchdog


class Outcome(NamedTuple):
    """Of a step that ended something."""

    episode: Episode | None  # None where only a life was lost
    was_cut_off: bool  # then `Simulators.final` holds the last observation


class Simulators(Copies):
    """Owns some environments and their running episodes, for the actor's thread. Arrays have one row for each."""

    def __init__(self, plan: Plan, index: int, seeds: np.random.SeedSequence, watchdog: Watchdog) -> None:
        super().__init__(plan, index, seeds, watchdog)
        blueprint, count = plan.blueprint, plan.blueprint.config.envs_each
        self._encoder, self._reads_info_masks = blueprint.encoder, blueprint.masks.may_be_in_info
        # What each shows now, and what it showed when its last episode ended.
        self.current, self.final = self._encoder.allocate(count), self._encoder.allocate(count)
        self.info_masks: Array | None = None  # until one comes
        self.final_info_masks: Array | None = None
        self._taps: dict[int, wrapper_statistics.RewardTap | None] = {}
        self._totals = [0.0] * count
        self._lanes: Lanes | None = None
        self.single = set(range(count))  # the slots whose episodes run in their own environments, and not in lanes

    def open(self, seeds: list[int], statistics: Arrays, calls: Sequence[EnvCall]) -> None:
        super().open(seeds, statistics, calls)
        self._encoder.check_finite(self.current)
        config = self._plan.blueprint.config
        if config.vectorize or (config.fast_path and len(seeds) >= FEWEST_SLOTS and is_known(self._plan.recipe.find())):
            try:
                self._open_lanes(has_had_calls=bool(calls))
            except Unfit as reason:
                if config.vectorize:
                    self.remarks["lanes"] = f"the vector class of {self._name} is not used: {reason}"

    def _open_lanes(self, has_had_calls: bool) -> None:
        plan, config = self._plan, self._plan.blueprint.config
        is_one_array = isinstance(plan.blueprint.observation_space, Box) and not self._encoder.images
        obstacles = {
            "observations other than one Box of numbers need": not is_one_array,
            "on_episode, log_info and a mask in info need": plan.send_info or self.info or self.info_masks is not None,
            "on_env_error=restart needs": self.restarts,
            "APPO needs": plan.is_paced,
            "call_envs needs": has_had_calls,
            "a run that xcluster 0.1.0 began needs": config.legacy,
        }
        if obstacle := next((text for text, is_there in obstacles.items() if is_there), None):
            raise Unfit(f"{obstacle} single environments")
        with self._watchdog.making():
            vector = own_vector(plan.recipe.find(), LANES_PER_SLOT * config.envs_each)
            self._lanes = Lanes(vector, self._new_seed())
        self.remarks["lanes"] = f"episodes run in {type(vector).__name__}, the vector class of {self._name}"

    def _begin_next(self, slot: int) -> None:
        if self._lanes and (observation := self._lanes.lend(slot)) is not None:
            self.current[VECTOR][slot] = observation.ravel()
            self.single.discard(slot)
        else:
            self.single.add(slot)
            super()._begin_next(slot)

    def step_lanes(self, actions: Any, rewards: Array) -> list[tuple[int, Outcome]]:
        """Step the slots that are not single, and write their rewards. Gives those whose episodes ended."""
        if self._lanes is None or not self._lanes.lent_count:
            return []
        self._watchdog.calls += 1
        moved, endings = self._lanes.step(np.asarray(actions))
        if self._reads_info_masks and (MASK in moved.info or self.info_masks is not None):
            raise InputError(f"{self._name} gives an {MASK} in its info, which needs vectorize=false")
        self.current[VECTOR][moved.slots] = moved.observations.reshape(-1, self._encoder.width)
        self._encoder.check_finite(self.current)
        rewards[moved.slots] = moved.rewards
        if not np.isfinite(rewards).all():
            raise self.fault(int(np.isfinite(rewards).argmin()), "the reward is not a finite number")
        outcomes = []
        for slot, total, self._lengths[slot], is_terminated in endings:
            self.final[VECTOR][slot] = self.current[VECTOR][slot]
            outcomes.append((slot, Outcome(self._finish_episode(slot, total, {}), not is_terminated)))
            self._begin_next(slot)
        return outcomes

    def leave_lanes(self) -> list[int]:
        """For good. Gives the slots that gave up an episode for it, and have begun another."""
        lanes, self._lanes = self._lanes, None
        if lanes is None:
            return []
        lanes.vector.close()
        for slot in lanes.lent():
            self._begin_next(slot)
        return lanes.lent()

    def close(self) -> None:
        if self._lanes:
            self._lanes.vector.close()
        super().close()

    def _begin(self, slot: int, seed: int | None) -> None:
        env, self._totals[slot] = self._envs[slot], 0.0
        if seed is not None:  # it is a new one
            self._taps[slot] = None if self._plan.blueprint.config.legacy else wrapper_statistics.RewardTap.of(env)
        self._show(slot, *reset(env, self._name, seed))

    def step(self, slot: int, action: Any) -> tuple[float, Outcome | None]:
        """Gives the reward. After an episode's end, the next has begun."""
        self._watchdog.calls += 1
        observation, reward, terminated, truncated, info = step(self._envs[slot], self._name, action)
        self._lengths[slot] += 1
        try:
            reward = checked_reward(reward)
        except BadStep as error:
            raise self.fault(slot, str(error)) from None
        self._totals[slot] += tap.take() if (tap := self._taps[slot]) else reward
        if self.info and info:
            self.info.add(slot, info)
        if not (terminated or truncated):
            self._show(slot, observation, info)
            return reward, Outcome(None, False) if info and info.get(LIFE_LOST) else None
        self._encoder.write(observation, self.final, slot)
        self._encoder.check_finite(self.final, slot)
        if self.info_masks is not None and not terminated:
            self._read_mask(slot, info.get(MASK) if info else None)
            self.final_info_masks = self.info_masks.copy()
        outcome = Outcome(self._finish_episode(slot, self._totals[slot], info), not terminated)
        self._begin_next(slot)
        return reward, outcome

    def _show(self, slot: int, observation: Any, info: dict[str, Any]) -> None:
        self._encoder.write(observation, self.current, slot)
        if self.restarts:  # else the sampler checks all rows at once, which is faster
            self._encoder.check_finite(self.current, slot)
        if self._reads_info_masks and (self.info_masks is not None or (info and MASK in info)):
            self._read_mask(slot, info.get(MASK) if info else None)

    def _read_mask(self, slot: int, mask: Any) -> None:
        masks, flags = self._plan.blueprint.masks, self._parsed_mask(mask)
        if flags is not None and self.info_masks is None:
            self.info_masks = np.ones((len(self._totals), masks.width), bool)
        if self.info_masks is not None:
            self.info_masks[slot] = True if flags is None else flags
