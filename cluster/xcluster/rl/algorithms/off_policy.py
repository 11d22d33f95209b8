"""What DQN and SAC share: a replay buffer, gradient steps on minibatches from it, and target networks."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, SupportsFloat

import numpy as np

from xcluster import InputError
from xcluster.rl.algorithms.base import Algorithm
from xcluster.rl.algorithms.measures import means, numbers
from xcluster.rl.algorithms.replay import ReplayBuffer
from xcluster.rl.arrays import Arrays
from xcluster.rl.config.parsers import Schedule, number, optional, schedule, whole
from xcluster.rl.config.schema import Layer, setting
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.machine import require_memory
from xcluster.rl.models.filters import observation_filter
from xcluster.rl.sampling.rollouts import Rollout

if TYPE_CHECKING:
    from torch import Tensor

    from xcluster.rl.algorithms.torch_optimizer import TorchOptimizer

# A replayed step has no memory, and these policies have no value function and no deviations of their own.
_UNUSED = ("lstm", "lstm_size", "sequence_length", "share_layers", "log_std", "scale_actions")


class Transitions(NamedTuple):
    """One row for each step, through the filters as they are now."""

    observations: dict[str, Tensor]
    actions: Tensor
    rewards: Tensor
    discounts: Tensor  # 0 after a true ending, and else gamma: a time limit bootstraps
    next_observations: dict[str, Tensor]
    next_masks: Tensor


class OffPolicy(Algorithm):
    """A subclass gives `learn`."""

    class Settings(Algorithm.Settings):
        unused = _UNUSED

        buffer_size: int = setting(1_000_000, whole(1, 10**10))
        learning_starts: int = setting(1000, whole(0))
        minibatch_size: int = setting(256, whole(1, 10**6))
        updates_per_step: float = setting(1.0, number(1e-6, 10**4))
        lr: Schedule = setting(3e-4, schedule)
        max_grad_norm: float | None = setting(None, optional(number(0)))

    config: Settings
    replay: ReplayBuffer
    needs_cuts = replays = True
    defaults: ClassVar[Layer] = {"activation": "relu", "envs": 4, "batch_size": 64}

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        config = self.config
        steps = min(config.buffer_size, (config.total_steps or config.buffer_size) + config.steps_per_iteration)
        needed = ReplayBuffer.bytes_for(self.blueprint, steps)
        require_memory(needed, f"a replay buffer of {steps:,} steps", "lower buffer_size")
        self.replay = ReplayBuffer(self.blueprint, config.buffer_size)
        self.updates_owed = 0.0

    @abstractmethod
    def learn(self, steps: Transitions, lr: float) -> Mapping[str, SupportsFloat]:
        """One gradient step. The numbers' means over an iteration are reported."""

    def make_optimizer(self, parameters: Iterable[Tensor]) -> TorchOptimizer:
        from xcluster.rl.algorithms.torch_optimizer import TorchOptimizer

        return TorchOptimizer("adam", self.config.max_grad_norm, parameters, self._device)

    def outputs(self, observations: dict[str, Tensor]) -> Tensor:
        """The network's, by the present weights."""
        return self._torch.module.outputs(observations)

    def random_share(self) -> float:
        return float(self.step < self.config.learning_starts)

    def update(self, rollouts: list[Rollout]) -> dict[str, float]:
        config, lr = self.config, self.scheduled(self.config.lr)
        for rollout in rollouts:
            self.replay.add(rollout)
        # Extra rows take a part of a full buffer's room, and never more than half.
        if (held := len(self.replay)) >= min(config.learning_starts, config.buffer_size // 2):
            self.updates_owed += config.updates_per_step * sum(rollout.ends.size for rollout in rollouts)
        count, self.updates_owed = divmod(self.updates_owed, 1)
        self._filter = observation_filter(self.observation_moments, self.blueprint.encoder.continuous)
        with self._learning():
            measured = [numbers(self.learn(self._draw(), lr)) for _ in range(int(count))]
        return {"lr": lr, "replay_steps": held, **means(measured)}

    def _learning(self) -> AbstractContextManager[Any]:
        return self._torch.learning()

    def _draw(self) -> Transitions:
        drawn, put = self.replay.draw(self.config.minibatch_size, self.random), self.tensor
        return Transitions(
            self._filtered(drawn.observations),
            put(drawn.actions),
            put(self.scaled(drawn.rewards)),
            put(drawn.goes_on * np.float32(self.config.gamma)),
            self._filtered(drawn.next_observations),
            put(drawn.next_masks),
        )

    def _filtered(self, raw: Arrays) -> dict[str, Tensor]:
        return {key: self.tensor(self._filter(rows) if key == VECTOR else rows) for key, rows in raw.items()}


def fixed(targets: Callable[..., Tensor], steps: Transitions, *more: float) -> Tensor:
    """What `targets` gives, without gradients. A subclass's could else be learned from the wrong end, or broadcast."""
    import torch

    with torch.no_grad():
        values = targets(steps, *more)
    if values.shape != steps.rewards.shape:
        raise InputError(f"`targets` must have the shape {tuple(steps.rewards.shape)}, not {tuple(values.shape)}")
    return values


def frozen_copy(module: Any) -> Any:
    return copy.deepcopy(module).requires_grad_(False).eval()


def follow(target: Any, module: Any, share: float) -> None:
    """Move a frozen copy this share of the way to the module."""
    for old, new in zip(target.parameters(), module.parameters(), strict=True):
        old.lerp_(new.detach(), share)
    for old, new in zip(target.buffers(), module.buffers(), strict=True):
        old.copy_(new)
