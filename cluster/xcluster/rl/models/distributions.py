"""Action distributions over a network's outputs, in numpy, with their derivatives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from xcluster.rl.arrays import Array
from xcluster.rl.envs.actions import Decoder

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
LOG_STD_RANGE = (-20.0, 2.0)  # of a squashed policy, whose network could else give any

# How a network's outputs become actions. Only a stochastic policy comes with a value function.
Kind = Literal["stochastic", "greedy", "squashed"]


class Score(NamedTuple):
    """Of each row's action. `backward` turns a loss's derivatives by the two into its derivative by the outputs."""

    log_probs: Array
    entropy: Callable[[], Array]  # most gradient steps never ask
    backward: Callable[[Array, float], Array]


class Draw(NamedTuple):
    """`backward` turns a loss's derivatives by the actions and by the log-probabilities into that by the outputs."""

    actions: Array
    log_probs: Array
    backward: Callable[[Array, float], Array]


class Categorical:
    """One softmax for each component of a Discrete, MultiDiscrete or MultiBinary action."""

    dtype = np.int64

    def __init__(self, components: list[range]) -> None:
        edges = [0, *itertools.accumulate(map(len, components))]
        self.groups = [slice(low, high) for low, high in itertools.pairwise(edges)]
        self.size = len(components)
        self.head_width = self.output_width = edges[-1]

    def noise(self, random: np.random.Generator, *leading: int) -> Array:
        return random.gumbel(size=(*leading, self.head_width)).astype(np.float32)

    def choose(self, outputs: Array, noise: Array | float) -> Array:
        """A sample, given Gumbel noise. With a noise of 0, the likeliest action."""
        scores = outputs + noise
        if self.size == 1:
            best: Array = scores.argmax(1)
            return best[:, None]
        return np.stack([scores[:, group].argmax(1) for group in self.groups], 1)

    def score(self, outputs: Array, actions: Array) -> Score:
        rows = np.arange(len(outputs))
        log_prob = np.zeros(len(outputs), np.float32)
        kept = []
        for group, chosen in zip(self.groups, actions.T, strict=True):
            # The floor keeps the products finite where an action is masked with -inf.
            logs = np.maximum(outputs[:, group] - outputs[:, group].max(1, keepdims=True), -1e30)
            probs = np.exp(logs)
            total = probs.sum(1, keepdims=True)
            probs /= total
            logs -= np.log(total)
            log_prob += logs[rows, chosen]
            kept.append((group, chosen, probs, logs))

        def entropy() -> Array:
            return np.asarray(sum(-(probs * logs).sum(1) for _, _, probs, logs in kept))

        def backward(by_log_prob: Array, by_entropy: float) -> Array:
            gradient = np.empty_like(outputs)
            for group, chosen, probs, logs in kept:
                part = np.multiply(probs, -by_log_prob[:, None], out=gradient[:, group])
                part[rows, chosen] += by_log_prob
                if by_entropy:
                    part -= by_entropy * probs * (logs - (probs * logs).sum(1, keepdims=True))
            return gradient

        return Score(log_prob, entropy, backward)


class Gaussian:
    """Independent normal distributions. The outputs are the means, then the logs of the deviations."""

    dtype = np.float32

    def __init__(self, size: int) -> None:
        self.size = self.head_width = size
        self.output_width = 2 * self.size

    def noise(self, random: np.random.Generator, *leading: int) -> Array:
        return random.standard_normal((*leading, self.size), np.float32)

    def choose(self, outputs: Array, noise: Array | float) -> Array:
        actions: Array = outputs[:, : self.size] + np.exp(outputs[:, self.size :]) * noise
        return actions

    def score(self, outputs: Array, actions: Array) -> Score:
        means, log_stds = outputs[:, : self.size], outputs[:, self.size :]
        precision = np.exp(-log_stds)
        distance = (actions - means) * precision
        squared = distance * distance
        log_volume = log_stds.sum(1) + self.size * HALF_LOG_2PI

        def backward(by_log_prob: Array, by_entropy: float) -> Array:
            weight = by_log_prob[:, None]
            return np.concatenate([weight * distance * precision, weight * (squared - 1) + by_entropy], 1)

        return Score(-0.5 * squared.sum(1) - log_volume, lambda: log_volume + 0.5 * self.size, backward)


class Mixed:
    """Choices and continuous values, independent of each other. In outputs and actions, the choices come first."""

    dtype = np.float32

    def __init__(self, choices: Categorical, values: Gaussian) -> None:
        self.choices, self.values = choices, values
        self.size, self.head_width = choices.size + values.size, choices.head_width + values.head_width
        self.output_width = choices.output_width + values.output_width

    def noise(self, random: np.random.Generator, *leading: int) -> Array:
        return np.concatenate([self.choices.noise(random, *leading), self.values.noise(random, *leading)], -1)

    def choose(self, outputs: Array, noise: Array | float) -> Array:
        edge, noise = self.choices.head_width, np.broadcast_to(noise, (len(outputs), self.head_width))
        chosen = self.choices.choose(outputs[:, :edge], noise[:, :edge])
        return np.concatenate([chosen, self.values.choose(outputs[:, edge:], noise[:, edge:])], 1, dtype=self.dtype)

    def score(self, outputs: Array, actions: Array) -> Score:
        edge, count = self.choices.head_width, self.choices.size
        first = self.choices.score(outputs[:, :edge], actions[:, :count].astype(np.int64))
        second = self.values.score(outputs[:, edge:], actions[:, count:])
        return Score(
            first.log_probs + second.log_probs,
            lambda: first.entropy() + second.entropy(),
            lambda *derivatives: np.concatenate([first.backward(*derivatives), second.backward(*derivatives)], 1),
        )


class Greedy(Categorical):
    """The outputs are the actions' values, and the highest is taken."""

    def noise(self, random: np.random.Generator, *leading: int) -> Array:
        return np.zeros((*leading, self.head_width), np.float32)

    def uniform(self, outputs: Array, random: np.random.Generator) -> Array:
        """Any action that is not masked."""
        return self.choose(np.where(np.isneginf(outputs), -np.inf, 0), super().noise(random, len(outputs)))


class Squashed(Gaussian):
    """The tanh of a normal draw. The network gives the deviations too, so they depend on the observation."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.head_width = self.output_width

    def choose(self, outputs: Array, noise: Array | float) -> Array:
        deviations = np.exp(outputs[:, self.size :].clip(*LOG_STD_RANGE))
        actions: Array = np.tanh(outputs[:, : self.size] + deviations * noise)
        return actions

    def draw(self, outputs: Array, noise: Array) -> Draw:
        """What `choose` gives, for learning."""
        given = outputs[:, self.size :]
        log_stds = given.clip(*LOG_STD_RANGE)
        spread = np.exp(log_stds) * noise
        drawn = outputs[:, : self.size] + spread
        actions = np.tanh(drawn)
        log_slope = 2 * (math.log(2) - drawn - np.logaddexp(0, -2 * drawn))  # of tanh, in a form that stays finite

        def backward(by_action: Array, by_log_prob: float) -> Array:
            by_drawn = by_action * (1 - actions * actions) + 2 * by_log_prob * actions
            return np.concatenate([by_drawn, (by_drawn * spread - by_log_prob) * (log_stds == given)], 1)

        return Draw(actions, (-0.5 * noise * noise - log_stds - HALF_LOG_2PI - log_slope).sum(1), backward)

    def uniform(self, outputs: Array, random: np.random.Generator) -> Array:
        return random.uniform(-1, 1, (len(outputs), self.size))


Distribution = Categorical | Gaussian | Mixed


def distribution_for(decoder: Decoder, kind: Kind = "stochastic") -> Distribution:
    components = [component for part in decoder.choices.values() for component in part.components]
    if kind != "stochastic":
        return Greedy(components) if kind == "greedy" else Squashed(decoder.width)
    choices = Categorical(components)
    values = Gaussian(decoder.width - choices.size)
    return Mixed(choices, values) if choices.size and values.size else choices if choices.size else values
