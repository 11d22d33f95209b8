"""Adam and RMSprop on one flat vector, which may be a numpy array or a tensor on any device.

Building a `torch.optim` optimizer imports torch's compiler, which takes longer than a short run.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from xcluster.rl.arrays import Array, Arrays

if TYPE_CHECKING:
    from xcluster.rl.models.device import Device

_EPSILON = 1e-5
# The averages of a unit that has died shrink for ever, and processors are slow with the very smallest floats.
_NEGLIGIBLE, _FLUSH_EVERY = 1e-30, 64


class Optimizer:
    """Owns the running averages of the gradient and of its square, which are on `device`, or in numpy without one."""

    def __init__(self, kind: str, max_norm: float | None, zeros: Any, device: Device | None = None) -> None:
        self._adam, self._max_norm, self._device = kind == "adam", max_norm, device
        self.updates, self.mean, self.square = 0, zeros, zeros + 0

    def state(self) -> Arrays:
        fetch = self._device.fetch if self._device else np.copy
        return {"updates": np.array(self.updates), "mean": fetch(self.mean), "square": fetch(self.square)}

    def restore(self, state: Arrays) -> None:
        if len(state["mean"]) != len(self.mean):
            raise ValueError("other parameters are frozen now")
        put = self._device.put if self._device else np.copy
        self.updates, self.mean[:], self.square[:] = int(state["updates"]), put(state["mean"]), put(state["square"])

    def step(self, gradient: Any, lr: float) -> tuple[Any, float]:
        """What to subtract from the parameters, and the gradient's norm before clipping. Uses up `gradient`."""
        norm = math.sqrt(float(gradient @ gradient))
        if self._max_norm and norm + 1e-6 > self._max_norm:
            gradient *= self._max_norm / (norm + 1e-6)
        self.updates += 1
        if self.updates % _FLUSH_EVERY == 0:
            for average in (self.mean, self.square):
                average *= abs(average) > _NEGLIGIBLE
        # One new vector serves for all that follows, since getting memory costs as much as the arithmetic.
        decay = 0.999 if self._adam else 0.99
        scratch = gradient * (1 - decay)
        scratch *= gradient
        self.square *= decay
        self.square += scratch
        scratch[:] = self.square
        scratch **= 0.5
        if self._adam:
            correction = math.sqrt(1 - decay**self.updates)
            gradient *= 0.1
            self.mean *= 0.9
            self.mean += gradient
            gradient[:] = self.mean
            lr *= correction / (1 - 0.9**self.updates)
        scratch += _EPSILON * correction if self._adam else _EPSILON
        gradient *= lr
        gradient /= scratch
        return gradient, norm


class NumpyOptimizer(Optimizer):
    """Changes a flat array of weights in place."""

    def __init__(self, kind: str, max_norm: float | None, weights: Array) -> None:
        super().__init__(kind, max_norm, np.zeros_like(weights))
        self._weights = weights

    def descend(self, gradient: Array, lr: float) -> float:
        """One step, which uses up the gradient. Gives its norm before clipping."""
        change, norm = self.step(gradient, lr)
        self._weights -= change
        return norm
