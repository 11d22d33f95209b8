"""What PPO, A2C and APPO share: advantages, and epochs of minibatches over the newest rollouts."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xcluster import InputError
from xcluster.rl.algorithms.base import Algorithm
from xcluster.rl.algorithms.measures import Loss, means, numbers, split_loss
from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.config.parsers import Schedule, choice, flag, number, optional, schedule, whole
from xcluster.rl.config.schema import setting
from xcluster.rl.models.filters import Moments, scale_rewards
from xcluster.rl.sampling.rollouts import Rollout, by_environment, starts_of

if TYPE_CHECKING:
    from torch import Tensor

# Parts of presets. Most presets start from the hyperparameters that RL Baselines3 Zoo and CleanRL publish.
FILTERS = {"observation_filter": True, "reward_filter": True}
MEMORY = {"lstm": True, "lstm_size": 32, "sequence_length": 16, "hidden": [64], "activation": "relu", **FILTERS}
ATARI = {"steps": 10_000_000, "entropy_coef": 0.01, "clip_rewards": True}


def decay(start: float) -> Schedule:
    return {"start": start, "end": 0.0}


class Batch(NamedTuple):
    """One row for each step. The steps of a sequence are adjacent rows."""

    observations: Arrays
    actions: Array
    log_probs: Array
    values: Array
    advantages: Array
    returns: Array
    starts: Array  # true where an episode begins
    memories: Array  # one row for each sequence: the memory before its first step
    explained_variance: float  # of the returns, by the values at sampling
    masks: Array | None


class Minibatch(NamedTuple):
    """One row for each step. The first four come from the present weights, and carry gradients."""

    log_probs: Tensor
    entropy: Tensor
    values: Tensor
    outputs: Tensor  # the logits, or the means and then the logs of the deviations; before any mask
    old_log_probs: Tensor
    old_values: Tensor
    advantages: Tensor
    returns: Tensor
    observations: dict[str, Tensor]
    actions: Tensor


class OnPolicy(Algorithm):
    """A subclass gives the loss. One optimizer follows it, for the network and for modules that `build` adds."""

    class Settings(Algorithm.Settings):
        minibatch_size: int | None = setting(128, optional(whole()))
        epochs: int = setting(10, whole(1, 10**4))
        optimizer: str = setting("adam", choice("adam", "rmsprop"), fixed=True)
        lr: Schedule = setting(5e-4, schedule)
        entropy_coef: Schedule = setting(0.0, schedule)
        value_coef: float = setting(0.5, number(0))
        gae_lambda: float = setting(0.95, number(0, 1))
        max_grad_norm: float | None = setting(0.5, optional(number(0)))
        normalize_advantages: bool = setting(True, flag)

    config: Settings

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if hasattr(self, "optimizer"):
            raise InputError(f"{self.config.algo_name} follows its loss with `self.optimizer`; give yours another name")
        self.optimizer = self._make_optimizer()

    def _make_optimizer(self) -> Any:
        from xcluster.rl.algorithms.torch_optimizer import TorchOptimizer

        return TorchOptimizer(self.config.optimizer, self.config.max_grad_norm, self._parameters(), self._device)

    @abstractmethod
    def loss(self, steps: Minibatch) -> Loss | Tensor:
        """The total, alone or with scalars whose means over the last epoch are reported."""

    def batch_of(self, rollouts: list[Rollout]) -> Batch:
        return make_batch(rollouts, self.config, self.return_moments)

    def update(self, rollouts: list[Rollout]) -> dict[str, float]:
        config, lr = self.config, self.scheduled(self.config.lr)
        batch = self.batch_of(rollouts)
        self.begin(batch)
        for epoch in range(1, config.epochs + 1):
            measured = [
                self.descend(rows, lr, measure=epoch == config.epochs)
                for rows in minibatches(batch, config.minibatch_size, self.random)
            ]
        return {"lr": lr, **means(measured), "explained_variance": batch.explained_variance}

    def begin(self, batch: Batch) -> None:
        """Take the batch that `descend` learns from, and move it to the device."""
        put, self._batch = self.tensor, batch
        self._observations = {key: put(rows) for key, rows in batch.observations.items()}
        self._columns = list(map(put, (batch.actions, batch.log_probs, batch.values, batch.advantages, batch.returns)))
        self._memories = put(batch.memories)
        self._masks = None if batch.masks is None else put(batch.masks)

    def descend(self, rows: Array, lr: float, measure: bool) -> dict[str, float]:
        """One gradient step on some whole sequences of the batch. Gives metrics if asked to measure."""
        network, length = self._torch, len(self._batch.starts) // len(self._batch.memories)
        index = self.tensor(rows)
        observations = {key: every.index_select(0, index) for key, every in self._observations.items()}
        actions, old_log_probs, old_values, advantages, returns = (column[index] for column in self._columns)
        memory = self._memories[self.tensor(rows[::length] // length)] if self.config.lstm else self._memories
        segments = network.segments(self._batch.starts[rows], length) if self.config.lstm else None
        with network.learning() as module:
            outputs, values, _ = module(observations, memory, segments)
            log_probs, entropy = network.score(outputs, actions, None if self._masks is None else self._masks[index])
            sampled = old_log_probs, old_values, advantages, returns, observations, actions
            total, measured = split_loss(self.loss(Minibatch(log_probs, entropy, values, outputs, *sampled)))
        norm = self.optimizer.minimize(total, lr)
        if not measure:
            return {}
        log_ratio = log_probs.detach() - old_log_probs
        common = {"entropy": entropy.mean(), "kl": (log_ratio.exp() - 1 - log_ratio).mean(), "grad_norm": norm}
        return numbers(common) | numbers(measured)


def estimate_advantages(
    rewards: Array,
    values: Array,
    next_values: Array,
    ends: Array,
    gamma: float,
    gae_lambda: float,
    weights: Array | float = 1.0,
) -> Array:
    """Generalized advantage estimates. `next_values` allows for endings, so `ends` only has to stop the sum.

    With importance `weights` that are clipped at 1, these are V-trace's, and adding the values gives its targets.
    """
    advantages: Array = weights * (rewards + gamma * next_values - values)
    carried = weights * np.where(ends, 0, gamma * gae_lambda).astype(advantages.dtype)
    for time in reversed(range(len(rewards) - 1)):
        advantages[time] += carried[time] * advantages[time + 1]
    return advantages


def make_batch(
    rollouts: list[Rollout], config: OnPolicy.Settings, return_moments: Moments | None, weights: Array | float = 1.0
) -> Batch:
    def joined(field: str) -> Array:
        return np.concatenate([getattr(rollout, field) for rollout in rollouts], 1)

    rows = by_environment
    rewards, values, next_values, ends = map(joined, ("rewards", "values", "next_values", "ends"))
    if return_moments is not None:
        rewards = scale_rewards(rewards, return_moments)
    advantages = estimate_advantages(rewards, values, next_values, ends, config.gamma, config.gae_lambda, weights)
    returns = advantages + values
    spread = float(returns.var())
    explained = 1 - float(advantages.var()) / spread if spread else 0.0
    if config.normalize_advantages and advantages.size > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    return Batch(
        observations={key: rows(*(each.observations[key] for each in rollouts)) for key in rollouts[0].observations},
        actions=rows(joined("actions")),
        log_probs=rows(joined("log_probs")),
        values=rows(values),
        advantages=rows(advantages),
        returns=rows(returns),
        starts=rows(starts_of(ends)),
        memories=rows(joined("memories")),
        explained_variance=explained,
        masks=rows(*masks) if (masks := _masks(rollouts)) else None,
    )


def _masks(rollouts: list[Rollout]) -> list[Array]:
    """None of them, or one for each rollout: a sampler that has met no mask yet allows everything."""
    some = next((rollout.masks for rollout in rollouts if rollout.masks is not None), None)
    if some is None:
        return []
    return [np.ones((*each.ends.shape, some.shape[2]), bool) if each.masks is None else each.masks for each in rollouts]


def minibatches(batch: Batch, size: int | None, random: np.random.Generator) -> list[Array]:
    """The rows of one epoch, in whole sequences and in parts of nearly equal size."""
    steps, sequences = len(batch.starts), len(batch.memories)
    parts = min(max(1, round(steps / (size or steps))), sequences)
    if parts == 1:
        return [np.arange(steps)]
    rows = np.arange(steps).reshape(sequences, -1)[random.permutation(sequences)]
    return [rows[part * sequences // parts : (part + 1) * sequences // parts].ravel() for part in range(parts)]
