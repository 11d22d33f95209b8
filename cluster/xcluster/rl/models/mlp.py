"""The built-in MLP and SAC's critics in numpy.

`networks` has the plain versions, which have the same weights under the same names.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.models.blueprint import Blueprint, Inference
from xcluster.rl.models.towers import Shapes, Tower, Weights, layer_shapes, orthogonal

HIDDEN_GAIN = math.sqrt(2)
HEAD_GAINS = {"policy": 0.01, "value": 1.0}


class Forward(NamedTuple):
    """The distribution's parameters, and each tower's activations from its input to its output."""

    outputs: Array
    policy: list[Array]
    value: list[Array]


def _layer_names(body: str, hidden: list[int]) -> list[str]:
    return [f"{body}.layers.{index}" for index in range(len(hidden))]


def _weight_shapes(blueprint: Blueprint) -> Shapes:
    head_width, hidden = blueprint.distribution.head_width, blueprint.hidden
    shapes: Shapes = {"log_std": (blueprint.deviations,)} if blueprint.deviations else {}
    towers = {"policy": head_width, "value": 1} if blueprint.has_values else {"policy": head_width}
    for tower, outputs in towers.items():
        names = [*_layer_names(f"{tower}_body", hidden), f"{tower}_head"]
        shapes |= layer_shapes(names, [blueprint.encoder.width, *hidden, outputs])
    return shapes


def initial_weights(blueprint: Blueprint, seed: int) -> Arrays:
    random = np.random.default_rng(seed)
    return {
        name: orthogonal(shape, HEAD_GAINS.get(name.removesuffix("_head.weight"), HIDDEN_GAIN), random)
        if len(shape) > 1
        else np.full(shape, blueprint.config.log_std if name == "log_std" else 0, np.float32)
        for name, shape in _weight_shapes(blueprint).items()
    }


class MLP:
    """A `Network`, with a backward pass."""

    has_own_heads = False

    def __init__(self, blueprint: Blueprint) -> None:
        shapes, activation = _weight_shapes(blueprint), blueprint.config.activation
        self.weights, self._gradient = Weights(shapes), Weights(shapes)
        self._policy = Tower(self.weights, self._gradient, activation, "policy")
        self._value = Tower(self.weights, self._gradient, activation, "value")
        self._log_std, self._has_values = self.weights.named.get("log_std"), blueprint.has_values

    def forward(self, vectors: Array) -> Forward:
        policy, value = self._policy.forward(vectors.T), self._value.forward(vectors.T)
        outputs = policy[-1]
        if self._log_std is not None:
            outputs = np.concatenate([outputs, self._log_std[:, None].repeat(len(vectors), 1)])
        return Forward(outputs.T, policy, value)

    def backward(self, forward: Forward, by_output: Array, by_value: Array | None = None) -> Array:
        """The flat gradient, which the next call overwrites. Uses up `forward`."""
        by_output, head_width = by_output.T, len(forward.policy[-1])
        if self._log_std is not None:
            by_output[head_width:].sum(1, out=self._gradient.named["log_std"])
        self._policy.backward(forward.policy, by_output[:head_width])
        if by_value is not None:
            self._value.backward(forward.value, by_value)
        return self._gradient.flat

    def infer(self, observations: Arrays, memory: Array) -> Inference:
        forward = self.forward(observations[VECTOR])
        values = forward.value[-1][0] if self._has_values else np.zeros(len(forward.outputs), np.float32)
        return Inference(forward.outputs, values, memory)

    def flat_weights(self) -> Array:
        return self.weights.flat.copy()

    def load_flat_weights(self, weights: Array) -> None:
        self.weights.flat[:] = weights

    def named_weights(self) -> Arrays:
        return self.weights.state()

    def load_named_weights(self, weights: Arrays) -> None:
        self.weights.restore(weights)


def _critic_shapes(blueprint: Blueprint) -> Shapes:
    hidden = blueprint.critic_hidden
    widths = [blueprint.encoder.width + blueprint.distribution.size, *hidden]
    first, second = (layer_shapes(_layer_names(f"bodies.{twin}", hidden), widths) for twin in range(2))
    return first | second | layer_shapes(["heads.0"], [hidden[-1], 1]) | layer_shapes(["heads.1"], [hidden[-1], 1])


def initial_critics(blueprint: Blueprint, seed: int) -> Arrays:
    """The heads are drawn as torch draws a linear layer."""
    random, bound = np.random.default_rng([seed, 0, 1]), blueprint.critic_hidden[-1] ** -0.5
    weights = {}
    for name, shape in _critic_shapes(blueprint).items():
        if name.startswith("heads"):
            weights[name] = random.uniform(-bound, bound, shape).astype(np.float32)
        else:
            weights[name] = orthogonal(shape, HIDDEN_GAIN, random) if len(shape) > 1 else np.zeros(shape, np.float32)
    return weights


class Critics:
    """Two estimates of a continuous action's value. Each twin may be used by a thread of its own."""

    def __init__(self, blueprint: Blueprint) -> None:
        shapes, activation = _critic_shapes(blueprint), blueprint.config.activation
        self.weights, self.gradient = Weights(shapes), Weights(shapes)
        self.twins = [Tower(self.weights, self.gradient, activation, f"bodies.{n}", f"heads.{n}") for n in range(2)]

    @staticmethod
    def inputs(vectors: Array, actions: Array) -> Array:
        return np.concatenate([vectors, actions], 1).T
