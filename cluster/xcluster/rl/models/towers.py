"""Stacks of linear layers in numpy, with their backward pass written out."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from xcluster.rl.arrays import Array, Arrays

Shapes = dict[str, tuple[int, ...]]  # in the order of torch's `parameters()`, which an optimizer's saved state follows


def layer_shapes(names: list[str], widths: list[int]) -> Shapes:
    shapes: Shapes = {}
    for name, (columns, rows) in zip(names, itertools.pairwise(widths), strict=True):
        shapes |= {f"{name}.weight": (rows, columns), f"{name}.bias": (rows,)}
    return shapes


def orthogonal(shape: tuple[int, ...], gain: float, random: np.random.Generator) -> Array:
    q, r = np.linalg.qr(random.standard_normal((max(shape), min(shape))))
    signed = q * np.sign(np.diag(r))
    weight: Array = (gain * (signed if shape[0] >= shape[1] else signed.T)).astype(np.float32)
    return weight


class _Layer(NamedTuple):
    weight: Array
    bias: Array


class Weights:
    """One flat vector, and views of it under the names that a torch module would have for them."""

    def __init__(self, shapes: Shapes) -> None:
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        self.flat = np.zeros(ends[-1], np.float32)
        pieces = np.split(self.flat, ends[:-1])
        self.named = {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}

    def layers(self, prefixes: tuple[str, ...]) -> list[_Layer]:
        own = [view for name, view in self.named.items() if name.startswith(prefixes)]
        return [_Layer(weight, bias[:, None]) for weight, bias in zip(own[::2], own[1::2], strict=True)]

    def state(self) -> Arrays:
        return {name: view.copy() for name, view in self.named.items()}

    def restore(self, state: Arrays) -> None:
        for name, view in self.named.items():
            view[...] = state[name]


@functools.lru_cache(8)
def _ones(rows: int) -> Array:
    return np.ones((rows, 1), np.float32)


@functools.lru_cache(8)
def _zeros(rows: int) -> Array:
    """`np.maximum` is twice as fast with these as with a plain 0."""
    return np.zeros(rows, np.float32)


class Tower:
    """The layers whose names have these prefixes.

    Activations are (features, rows), so that sums over a few features run along long rows.
    """

    def __init__(self, weights: Weights, gradient: Weights, activation: str, *prefixes: str) -> None:
        self._layers, self._gradient = weights.layers(prefixes), gradient.layers(prefixes)
        self._tanh = activation == "tanh"

    def forward(self, inputs: Array) -> list[Array]:
        """The activations, from the input to the output."""
        activations, zeros = [inputs], _zeros(inputs.shape[1])
        for weight, bias in self._layers:
            if len(activations) > 1:
                np.tanh(inputs, out=inputs) if self._tanh else np.maximum(inputs, zeros, out=inputs)
            inputs = weight.dot(inputs)
            inputs += bias
            activations.append(inputs)
        return activations

    def backward(self, activations: list[Array], by_output: Array) -> None:
        """Write the tower's part of the gradient. Uses up the activations."""
        ones = _ones(by_output.shape[1])
        for index in reversed(range(len(self._layers))):
            np.dot(by_output, activations[index].T, out=self._gradient[index].weight)
            np.dot(by_output, ones, out=self._gradient[index].bias)
            by_output = self._back_through(index, activations[index], by_output) if index else by_output

    def by_input(self, activations: list[Array], by_output: Array) -> Array:
        """The derivative by the input, and not by the weights. Uses up the activations."""
        for index in reversed(range(len(self._layers))):
            by_output = self._back_through(index, activations[index], by_output)
        return by_output

    def _back_through(self, index: int, inputs: Array, by_output: Array) -> Array:
        by_input: Array = self._layers[index].weight.T.dot(by_output)
        if index:  # The activations are not needed again, so the slope is computed in their memory.
            by_input *= np.subtract(1, np.square(inputs, out=inputs), out=inputs) if self._tanh else inputs > 0
        return by_input
