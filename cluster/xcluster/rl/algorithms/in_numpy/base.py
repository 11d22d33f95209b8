"""What the numpy algorithms share."""

from __future__ import annotations

from typing import Any

from xcluster.rl.algorithms.base import Algorithm
from xcluster.rl.models import mlp


class InNumpy(Algorithm):
    uses_torch = False

    def _make_network(self) -> None:
        self.network = self._mlp = mlp.MLP(self.blueprint)
        self._mlp.load_named_weights(mlp.initial_weights(self.blueprint, self.config.seed))

    def _parameters(self) -> Any:
        return self._mlp.weights.flat
