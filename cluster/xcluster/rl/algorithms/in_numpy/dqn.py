"""DQN. Its public attributes are saved under the names that the torch class uses."""

from __future__ import annotations

from typing import Any

import numpy as np

from xcluster.rl.algorithms.dqn import DQN
from xcluster.rl.algorithms.in_numpy.base import Replaying
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.models import mlp


class NumpyDQN(Replaying, DQN):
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
