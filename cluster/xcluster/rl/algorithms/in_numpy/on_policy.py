"""PPO, A2C and APPO."""

from __future__ import annotations

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from xcluster.rl.algorithms.a2c import A2C
from xcluster.rl.algorithms.appo import APPO
from xcluster.rl.algorithms.in_numpy.base import InNumpy
from xcluster.rl.algorithms.on_policy import Batch, OnPolicy
from xcluster.rl.algorithms.optimizer import NumpyOptimizer
from xcluster.rl.algorithms.ppo import PPO
from xcluster.rl.arrays import Array
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.models import masks


class _Gain(NamedTuple):
    """For each step: what the policy maximizes, and its derivative by the log-probability."""

    value: Array
    by_log_prob: Array
    clip: float  # 0 where nothing is clipped


class _OnPolicy(InNumpy, OnPolicy):
    def _make_optimizer(self) -> NumpyOptimizer:
        return NumpyOptimizer(self.config.optimizer, self.config.max_grad_norm, self._parameters())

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
        norm = self.optimizer.descend(gradient, lr)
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


class NumpyPPO(PPO, _OnPolicy):
    def gain(self, log_probs: Array, ratio: Array, advantages: Array) -> _Gain:
        clip, unclipped = self.scheduled(self.config.clip), advantages * ratio
        gain = np.minimum(unclipped, advantages * np.minimum(np.maximum(ratio, 1 - clip), 1 + clip))
        return _Gain(gain, unclipped * (gain == unclipped), clip)  # a clipped step has no gradient


class NumpyAPPO(APPO, NumpyPPO):
    pass


class NumpyA2C(A2C, _OnPolicy):
    def gain(self, log_probs: Array, ratio: Array, advantages: Array) -> _Gain:
        return _Gain(advantages * log_probs, advantages, 0)
