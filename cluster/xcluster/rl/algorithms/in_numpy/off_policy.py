"""DQN and SAC. Their public attributes are saved under the names that the torch classes use."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from xcluster.rl.algorithms.dqn import DQN
from xcluster.rl.algorithms.in_numpy.base import InNumpy
from xcluster.rl.algorithms.off_policy import OffPolicy
from xcluster.rl.algorithms.optimizer import NumpyOptimizer
from xcluster.rl.algorithms.sac import SAC
from xcluster.rl.arrays import Array
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.models import mlp
from xcluster.rl.models.distributions import Draw, Squashed
from xcluster.rl.models.towers import Weights


class _Replaying(InNumpy, OffPolicy):
    """Its `Transitions` hold arrays."""

    def tensor(self, array: Array) -> Any:
        return array

    def make_optimizer(self, parameters: Any) -> Any:
        return NumpyOptimizer("adam", self.config.max_grad_norm, parameters)

    def _learning(self) -> AbstractContextManager[Any]:
        return nullcontext()


class NumpyDQN(_Replaying, DQN):
    config: DQN.Settings
    optimizer: Any

    def build(self) -> None:
        self._target = mlp.MLP(self.blueprint)
        self.target_network = self._target.weights
        self.target_network.flat[:] = self._mlp.weights.flat

    def learn(self, steps: Any, lr: float) -> dict[str, Any]:
        rows, taken = np.arange(len(steps.rewards)), steps.actions[:, 0]
        next_values = self._target.forward(steps.next_observations[VECTOR]).outputs
        ranked = self._mlp.forward(steps.next_observations[VECTOR]).outputs if self.config.double_q else next_values
        best = np.where(steps.next_masks, ranked, -np.inf).argmax(1)

        forward = self._mlp.forward(steps.observations[VECTOR])
        values = forward.outputs[rows, taken]
        errors = values - (steps.rewards + steps.discounts * next_values[rows, best])
        slopes = np.minimum(np.maximum(errors, -1), 1)  # of Huber's loss
        by_output = np.zeros_like(forward.outputs)
        by_output[rows, taken] = slopes / len(rows)
        norm = self.optimizer.descend(self._mlp.backward(forward, by_output), lr)
        if self.optimizer.updates % self.config.target_every == 0:
            self.target_network.flat[:] = self._mlp.weights.flat
        loss, value = slopes.dot(errors - slopes / 2) / len(rows), values.sum() / len(rows)
        return {"q_loss": loss, "q_value": value, "grad_norm": norm, "epsilon": self.random_share()}


class NumpySAC(_Replaying, SAC):
    config: SAC.Settings
    critics: Any
    log_temperature: Any
    optimizer: Any
    critic_optimizer: Any
    temperature_optimizer: Any

    def build(self) -> None:
        self._critics, self._targets = mlp.Critics(self.blueprint), mlp.Critics(self.blueprint)
        self.critics, self.target_critics = self._critics.weights, self._targets.weights
        self.critics.restore(mlp.initial_critics(self.blueprint, self.config.seed))
        self.target_critics.flat[:] = self.critics.flat
        self.log_temperature = Weights({"tensor": (1,)})  # the name under which a bare tensor is saved
        self.critic_optimizer = self.make_optimizer(self.critics.flat)
        self.optimizer = self.make_optimizer(self._parameters())
        self.temperature_optimizer = self.make_optimizer(self.log_temperature.flat)

    def learn(self, steps: Any, lr: float) -> dict[str, Any]:
        given = self.config.temperature
        temperature = math.exp(self.log_temperature.flat[0]) if given is None else self.scheduled(given)
        measured = self._fit_critics(steps, temperature, lr)

        vectors = steps.observations[VECTOR]
        forward, drawn = self._draw_actions(vectors)
        values, by_action = self._critics.lower(vectors, drawn.actions)
        by_output = drawn.backward(by_action / -len(vectors), temperature / len(vectors))
        self.optimizer.descend(self._mlp.backward(forward, by_output), lr)

        entropy = -float(drawn.log_probs.mean())
        if given is None:
            self.temperature_optimizer.descend(np.array([entropy - self._wanted_entropy()], np.float32), lr)
        policy_loss = -temperature * entropy - values.mean()
        return measured | {"policy_loss": policy_loss, "entropy": entropy, "temperature": temperature}

    def _fit_critics(self, steps: Any, temperature: float, lr: float) -> dict[str, Any]:
        following = steps.next_observations[VECTOR]
        _, drawn = self._draw_actions(following)
        next_values = self._targets.forward(following, drawn.actions)[0].min(0) - temperature * drawn.log_probs
        values, activations = self._critics.forward(steps.observations[VECTOR], steps.actions)
        errors = values - (steps.rewards + steps.discounts * next_values)
        norm = self.critic_optimizer.descend(self._critics.backward(activations, errors * (2 / errors.size)), lr)
        way = self.critics.flat - self.target_critics.flat
        way *= self.config.tau
        self.target_critics.flat += way
        return {"q_loss": np.square(errors).mean(), "q_value": values.mean(), "grad_norm": norm}

    def _draw_actions(self, vectors: Array) -> tuple[mlp.Forward, Draw]:
        forward, distribution = self._mlp.forward(vectors), self.blueprint.distribution
        assert isinstance(distribution, Squashed)
        return forward, distribution.draw(forward.outputs, distribution.noise(self.random, len(vectors)))
