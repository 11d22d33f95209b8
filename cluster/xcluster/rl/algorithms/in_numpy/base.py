"""What the numpy algorithms share."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from xcluster.rl.algorithms.base import Algorithm
from xcluster.rl.algorithms.off_policy import OffPolicy
from xcluster.rl.algorithms.optimizer import NumpyOptimizer
from xcluster.rl.arrays import Array
from xcluster.rl.models import mlp


class InNumpy(Algorithm):
    uses_torch = False

    def _make_network(self) -> None:
        self.network = self._mlp = mlp.MLP(self.blueprint)
        self._mlp.load_named_weights(mlp.initial_weights(self.blueprint, self.config.seed))

    def _parameters(self) -> Any:
        return self._mlp.weights.flat


class Replaying(InNumpy, OffPolicy):
    """Its `Transitions` hold arrays."""

    def tensor(self, array: Array) -> Any:
        return array

    def make_optimizer(self, parameters: Any) -> Any:
        return NumpyOptimizer("adam", self.config.max_grad_norm, parameters)

    def _learning(self) -> AbstractContextManager[Any]:
        return nullcontext()
