"""What every sampler actor does. It imports no torch; `torch_actors` has the subclasses that do."""

from __future__ import annotations

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from xcluster import XClusterError
from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.envs.observations import VECTOR, BadObservation
from xcluster.rl.models import masks
from xcluster.rl.models.blueprint import Inference, Network
from xcluster.rl.models.distributions import Greedy, Squashed
from xcluster.rl.models.filters import Moments, observation_filter
from xcluster.rl.models.mlp import MLP
from xcluster.rl.sampling.copies import Copies
from xcluster.rl.sampling.rollouts import Cuts, Ending, EnvCall, Plan, Rollout
from xcluster.rl.sampling.watchdog import Watchdog

C = TypeVar("C", bound=Copies)


class Cut(NamedTuple):
    """One row of `Cuts`."""

    time: int
    slot: int
    observation: Arrays  # of one row, unfiltered
    mask: Array | None


class Steps(NamedTuple):
    """The parts of a `Rollout` that depend on how it was collected."""

    observations: Arrays  # unfiltered
    masks: Array | None
    actions: Array
    log_probs: Array
    values: Array
    rewards: Array
    next_values: Array
    ends: Array
    memories: Array
    episodes: list[Ending]
    discounted_returns: Array | None  # so far in each step's episode, for the reward filter
    cuts: list[Cut]


class Collector(ABC, Generic[C]):
    """Owns some environments and a copy of the network. An actor calls it from one thread.

    Errors that need no traceback are returned, and the others raised.
    """

    _copies_class: type[C]

    def __init__(self, plan: Plan, index: int, entropy: tuple[int, ...]) -> None:
        self._plan, self._blueprint, self._config = plan, plan.blueprint, plan.blueprint.config
        self._seeds = np.random.SeedSequence(entropy, spawn_key=(index,))
        self._watchdog = Watchdog(self._config, f"sampler {index} of {plan.recipe.name}")
        self._copies = self._copies_class(plan, index, self._seeds, self._watchdog)

    def _make_network(self, seed: int) -> Network:
        return MLP(self._blueprint)

    def start(
        self, wrapper_statistics: Arrays, pause: float = 0, calls: Sequence[EnvCall] = ()
    ) -> XClusterError | None:
        time.sleep(pause)
        process_seed, *seeds = self._seeds.generate_state(1 + self._config.envs_each).tolist()
        self._random = np.random.default_rng(self._seeds.spawn(1)[0])
        # Many environments draw from the global generators.
        random.seed(process_seed)
        np.random.seed(process_seed)
        try:
            self._network = self._make_network(process_seed)
            self._is_scaled = self._blueprint.scales_actions(self._network)
            with self._watchdog:
                self._copies.open(seeds, wrapper_statistics, calls)
        except BadObservation as error:
            return self._copies.fault(error.row, str(error))
        except XClusterError as error:
            return error
        return None

    def close(self) -> None:
        self._copies.close()

    def call(self, call: EnvCall) -> list[Any] | XClusterError:
        try:
            with self._watchdog, self._watchdog.making():
                return self._call(call)
        except XClusterError as error:
            return error

    def _call(self, call: EnvCall) -> list[Any]:
        return self._copies.call(call)

    def sample(self, weights: Array, moments: Moments | None, random_share: float = 0) -> Rollout | XClusterError:
        """Act with these weights and this observation filter, both fixed for the whole rollout.

        `random_share` of the actions of a policy that is not stochastic are drawn uniformly.
        """
        self._random_share = random_share
        self._network.load_flat_weights(weights)
        self._filter = observation_filter(moments, self._blueprint.encoder.continuous)
        try:
            steps = self._collect()
        except BadObservation as error:
            return self._copies.fault(error.row, str(error))
        except XClusterError as error:
            return error
        return self._rollout(steps, has_filter=moments is not None)

    @abstractmethod
    def _collect(self) -> Steps:
        """The steps of one rollout. It enters the watchdog while it calls environments."""

    def _infer(self, raw: Arrays, memory: Array) -> Inference:
        return self._network.infer(raw | {VECTOR: self._filter(raw[VECTOR])}, memory)

    def _draw(self, outputs: Array, allowed: Array | None, noise: Array) -> Array:
        """One action for each row. The mask is applied to `outputs` in place."""
        distribution = self._blueprint.distribution
        if allowed is not None:
            masks.apply(outputs, allowed)
        chosen = distribution.choose(outputs, noise)
        if self._random_share and isinstance(distribution, Greedy | Squashed):
            explores = self._random.random(len(chosen)) < self._random_share
            chosen[explores] = distribution.uniform(outputs[explores], self._random)
        return chosen

    def _log_probs(self, outputs: Array, actions: Array) -> Array:
        if not self._blueprint.has_values:
            return np.zeros(len(outputs), np.float32)
        return self._blueprint.distribution.score(outputs, actions).log_probs

    def _clipped(self, rewards: Array) -> Array:
        if not (limit := self._config.clip_rewards):
            return rewards
        clipped: Array = np.sign(rewards) if limit is True else np.clip(rewards, -limit, limit)
        return clipped

    def _rollout(self, steps: Steps, has_filter: bool) -> Rollout:
        copies, vectors, returns = self._copies, steps.observations[VECTOR], steps.discounted_returns
        failures, copies.failures = copies.failures, []
        return Rollout(
            observations=self._as_sent(steps.observations),
            masks=steps.masks,
            actions=steps.actions,
            log_probs=steps.log_probs,
            values=steps.values,
            rewards=steps.rewards,
            next_values=steps.next_values,
            ends=steps.ends,
            memories=steps.memories,
            wrapper_statistics=copies.wrapper_statistics(),
            episodes=steps.episodes,
            observation_moments=Moments.of(vectors.reshape(steps.ends.size, vectors.shape[2])) if has_filter else None,
            return_moments=None if returns is None else Moments.of(returns.reshape(-1, 1)),
            info=copies.info.take() if copies.info else None,
            failures=failures,
            remarks=list(copies.remarks.values()),
            cuts=self._joined(steps.cuts) if self._plan.keeps_cuts else None,
        )

    def _joined(self, cuts: list[Cut]) -> Cuts:
        reader = self._blueprint.masks
        shown, flags = self._blueprint.encoder.allocate(len(cuts)), np.ones((len(cuts), reader.width), bool)
        for row, cut in enumerate(cuts):
            for key, rows in shown.items():
                rows[row] = cut.observation[key][0]
            if cut.mask is not None:
                flags[row] = reader.usable(cut.mask[None])[0]
        times, slots = np.array([(cut.time, cut.slot) for cut in cuts], int).reshape(-1, 2).T
        return Cuts(times, slots, self._as_sent(shown), flags)

    def _as_sent(self, raw: Arrays) -> Arrays:
        return raw if self._plan.keeps_raw_observations else raw | {VECTOR: self._filter(raw[VECTOR])}
