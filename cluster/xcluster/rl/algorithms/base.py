"""What the training loop asks of an algorithm, and what it offers one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, SupportsFloat

import numpy as np

from xcluster import InputError
from xcluster.rl.algorithms import attributes
from xcluster.rl.algorithms.replay import ReplayBuffer
from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.config.parsers import Schedule
from xcluster.rl.config.schema import Config, Layer
from xcluster.rl.envs.actions import Decoder
from xcluster.rl.models.blueprint import Blueprint, Network
from xcluster.rl.models.distributions import Kind
from xcluster.rl.models.filters import Moments, scale_rewards
from xcluster.rl.notes import note
from xcluster.rl.sampling.rollouts import Rollout, by_environment, starts_of

if TYPE_CHECKING:
    from torch import Tensor, nn

    from xcluster.rl.models.device import Device


class Scores(NamedTuple):
    """By the present weights, as (time, environment), with gradients."""

    log_probs: Tensor  # of the actions that were taken
    entropy: Tensor
    values: Tensor


class Algorithm(ABC):
    """Learns from rollouts. A subclass gives `update`, and may extend `Settings` and `build`.

    Samplers act with the weights of `self.module`. Checkpoints hold those, and every public attribute that is a torch
    module, a torch optimizer, a tensor, an array or a number. Only the thread that trains may call it.
    """

    class Settings(Config):
        """A subclass adds its own as `name = default`, and reads them from `self.config`."""

        if TYPE_CHECKING:  # To a type checker, `self.config` does not have the subclass's type.

            def __getattr__(self, name: str) -> Any: ...

    defaults: ClassVar[Layer] = {}  # where it departs from the defaults of `Settings`
    presets: ClassVar[dict[str, Layer]] = {}  # by one of `Description.tasks`
    policy_kind: ClassVar[Kind] = "stochastic"
    is_asynchronous: ClassVar[bool] = False  # samplers go on during an update
    needs_cuts: ClassVar[bool] = False  # in its rollouts
    replays: ClassVar[bool] = False  # then it gets observations unfiltered
    # Every run imports the modules of all built-in algorithms, so those leave importing torch to their methods.
    uses_torch: ClassVar[bool] = True

    network: Network
    module: nn.Module
    device: Device | None = None
    replay: ReplayBuffer | None = None

    def __init__(self, config: Config, blueprint: Blueprint, step: int = 0) -> None:
        self.config, self.blueprint = config, blueprint
        self.random = np.random.default_rng([config.seed, step])
        # The loop keeps these four up to date.
        self.step = step  # environment steps before the rollouts in hand
        self.total_steps = config.total_steps or 1  # an estimate where only time or episodes are limited
        self.observation_moments: Moments | None = None
        self.return_moments: Moments | None = None
        self._make_network()
        self._not_state = {*vars(self), "replay"}
        self.build()
        for value in self._state_attributes().values():
            if self.device and attributes.is_module(value):
                self.device.place(value)
        self._built = {name for name, value in vars(self).items() if value is not None}

    def _make_network(self) -> None:
        from xcluster.rl.models.device import Device, has_bfloat16
        from xcluster.rl.models.networks import TorchNetwork

        self.device = self._device = Device.choose(self.config.device)
        if self.config.precision == "bfloat16" and not has_bfloat16(self.device.name):
            note("this processor has no bfloat16, so the learner uses float32")
        self.network = self._torch = TorchNetwork(self.blueprint, self.config.seed, self.device)
        self.module = self._torch.module

    def build(self) -> None:  # noqa: B027
        """Make the state of a new run, such as an optimizer. On resuming, the checkpoint's is then put into it."""

    @abstractmethod
    def update(self, rollouts: list[Rollout]) -> Mapping[str, SupportsFloat] | None:
        """Learn from new rollouts, and give numbers for the metrics."""

    @classmethod
    def refusal(cls, actions: Decoder) -> str | None:
        """What it would need in place of these actions, if it cannot learn them."""
        return None

    def random_share(self) -> float:
        """Of the next rollouts' actions, how many are drawn uniformly. Not for a stochastic policy."""
        return 0.0

    def scheduled(self, schedule: Schedule) -> float:
        """The present value of a setting that may be a schedule."""
        if isinstance(schedule, dict):
            return schedule["start"] + (schedule["end"] - schedule["start"]) * min(self.step / self.total_steps, 1.0)
        if isinstance(schedule, list):
            steps, values = zip(*schedule, strict=True)
            return float(np.interp(self.step, steps, values))
        return schedule

    def scaled(self, rewards: Array) -> Array:
        """Through the reward filter, if that is on."""
        return rewards if self.return_moments is None else scale_rewards(rewards, self.return_moments)

    def tensor(self, array: Array) -> Tensor:
        """On the learner's device."""
        return self._device.put(array)

    def score(self, rollout: Rollout) -> Scores:
        """What the present weights make of a rollout, with its masks and an LSTM's memory."""
        network, (time, envs) = self._torch, rollout.ends.shape

        def rows(array: Array) -> Tensor:
            return self.tensor(by_environment(array))

        starts, length = by_environment(starts_of(rollout.ends)), time // len(rollout.memories)
        observations = {key: rows(array) for key, array in rollout.observations.items()}
        segments = network.segments(starts, length) if self.config.lstm else None
        with network.learning() as module:
            outputs, values, _ = module(observations, rows(rollout.memories), segments)
            masks = None if rollout.masks is None else rows(rollout.masks)
            columns = (*network.score(outputs, rows(rollout.actions), masks), values)
            return Scores(*(column.reshape(envs, time).T for column in columns))

    def state(self) -> Arrays:
        """What a checkpoint holds of it, besides the network's weights and the replay buffer."""
        return attributes.read(self._state_attributes(), self.device)

    def restore(self, state: Arrays) -> None:
        vars(self).update(attributes.restored(self._state_attributes(), state, self.device))

    def _parameters(self) -> list[Tensor]:
        """The network's, and those that `build` has added, since a loss may depend on them too."""
        return [*self.module.parameters(), *attributes.parameters(self._state_attributes())]

    def _refuse_late_parts(self) -> None:
        for name, value in self._state_attributes().items():
            if name not in self._built and attributes.must_be_built(value):
                raise InputError(f"{self.config.algo_name} must make its {name} in `build`, to train and resume it")

    def _unsaved(self) -> Iterator[str]:
        """The attributes that resuming would start afresh, unless the class saves them itself."""
        if type(self).state is Algorithm.state:
            yield from attributes.unsaved(self._state_attributes())

    def _state_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._not_state and name[0] != "_"}
