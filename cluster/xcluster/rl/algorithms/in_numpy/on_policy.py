"""PPO, A2C and APPO for the built-in MLP, in numpy, with the derivatives of their losses written out.

At this size a torch call costs more than its arithmetic. Tests hold these to the results of the plain algorithms.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from xcluster.rl.algorithms.a2c import A2C
from xcluster.rl.algorithms.appo import APPO
from xcluster.rl.algorithms.base import Algorithm
from xcluster.rl.algorithms.on_policy import Batch, OnPolicy
from xcluster.rl.algorithms.optimizer import Optimizer
from xcluster.rl.algorithms.ppo import PPO
from xcluster.rl.arrays import Array
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.models import masks, mlp
from xcluster.rl.models.blueprint import SMALL, Blueprint


class _Gain(NamedTuple):
    """For each step: what the policy maximizes, and its derivative by the log-probability."""

    value: Array
    by_log_prob: Array
    clip: float  # 0 where nothing is clipped


class _InNumpy(OnPolicy):
    uses_torch = False

    def _make_network(self) -> None:
        self.network = self._mlp = mlp.MLP(self.blueprint)
        self._mlp.load_named_weights(mlp.initial_weights(self.blueprint, self.config.seed))

    def _make_optimizer(self) -> Optimizer:
        return Optimizer(self.config.optimizer, self.config.max_grad_norm, np.zeros_like(self._mlp.parameters.flat))

    @abstractmethod
    def gain(self, log_probs: Array, ratio: Array, advantages: Array) -> _Gain: ...

    def begin(self, batch: Batch) -> None:
        self._batch = batch

    def descend(self, rows: Array, lr: float, measure: bool) -> dict[str, float]:
        batch, share = self._batch, 1 / len(rows)
        forward = self._mlp.forward(batch.observations[VECTOR].take(rows, 0))
        if batch.masks is not None:
            masks.apply(forward.outputs, batch.masks.take(rows, 0))
        score = self.blueprint.distribution.score(forward.outputs, batch.actions.take(rows, 0))
        log_ratio = score.log_probs - batch.log_probs.take(rows)
        ratio = np.exp(log_ratio)
        gain = self.gain(score.log_probs, ratio, batch.advantages.take(rows))
        errors = forward.value[-1] - batch.returns.take(rows)

        entropy_coef = self.scheduled(self.config.entropy_coef)
        by_output = score.backward(-share * gain.by_log_prob, -share * entropy_coef)
        gradient = self._mlp.backward(forward, by_output, 2 * share * self.config.value_coef * errors)
        change, norm = self.optimizer.step(gradient, lr)
        self._mlp.parameters.flat -= change
        if not measure:
            return {}
        return {
            "policy_loss": -share * float(gain.value.sum()),
            "value_loss": share * float(np.square(errors).sum()),
            "clip_fraction": share * float((abs(ratio - 1) > gain.clip).sum()) if gain.clip else 0.0,
            "entropy": share * float(score.entropy().sum()),
            "kl": share * float((ratio - 1 - log_ratio).sum()),
            "grad_norm": norm,
        }


class _NumpyPPO(PPO, _InNumpy):
    def gain(self, log_probs: Array, ratio: Array, advantages: Array) -> _Gain:
        clip, unclipped = self.scheduled(self.config.clip), advantages * ratio
        gain = np.minimum(unclipped, advantages * np.minimum(np.maximum(ratio, 1 - clip), 1 + clip))
        return _Gain(gain, unclipped * (gain == unclipped), clip)  # a clipped step has no gradient


class _NumpyAPPO(APPO, _NumpyPPO):
    pass


class _NumpyA2C(A2C, _InNumpy):
    def gain(self, log_probs: Array, ratio: Array, advantages: Array) -> _Gain:
        return _Gain(advantages * log_probs, advantages, 0)


# By the exact class: a subclass may change anything, so it runs in torch.
_IN_NUMPY: dict[type[Algorithm], type[Algorithm]] = {PPO: _NumpyPPO, A2C: _NumpyA2C, APPO: _NumpyAPPO}


def fastest(algorithm: type[Algorithm], blueprint: Blueprint) -> type[Algorithm]:
    """The class to build: the algorithm's numpy twin where that suits the network and the device, else itself."""
    if not blueprint.runs_in_numpy or blueprint.config.device == "cuda":
        return algorithm
    if blueprint.config.device == "auto" and mlp.MLP(blueprint).parameters.flat.size > SMALL:
        return algorithm
    return _IN_NUMPY.get(algorithm, algorithm)
