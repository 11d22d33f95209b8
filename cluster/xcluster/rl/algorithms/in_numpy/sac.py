"""SAC. Its public attributes are saved under the names that the torch class uses."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from xcluster.host.capacity import cpu_capacity
from xcluster.rl.algorithms.in_numpy.base import Replaying
from xcluster.rl.algorithms.sac import SAC
from xcluster.rl.arrays import Array
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.models import mlp
from xcluster.rl.models.distributions import Draw, Squashed
from xcluster.rl.models.towers import Weights

_WORTH_A_THREAD = 2 * 10**7  # the critics' weights times a minibatch's rows


class NumpySAC(Replaying, SAC):
    """The work comes in pairs, which two threads share out better than BLAS shares out one small product."""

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
        is_large = self.critics.flat.size * self.config.minibatch_size >= _WORTH_A_THREAD
        self._uses_helper = is_large and self.config.threads is None and cpu_capacity() > 1

    @contextmanager
    def _learning(self) -> Iterator[None]:
        with ThreadPoolExecutor(1, "xcluster-sac", functools.partial(np.seterr, "ignore")) as self._helper:
            yield

    def _both(self, first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
        other = self._helper.submit(second).result if self._uses_helper else second
        return first(), other()

    def _twice(self, work: Callable[[int], Any]) -> tuple[Any, Any]:
        return self._both(lambda: work(0), lambda: work(1))

    def learn(self, steps: Any, lr: float) -> dict[str, Any]:
        given, vectors, twins = self.config.temperature, steps.observations[VECTOR], self._critics.twins
        temperature = math.exp(self.log_temperature.flat[0]) if given is None else self.scheduled(given)
        next_noise, noise = self.blueprint.distribution.noise(self.random, 2, len(vectors))
        taken = mlp.Critics.inputs(vectors, steps.actions)
        targets, (activations, (forward, drawn)) = self._both(
            lambda: self._target_values(steps, next_noise, temperature),
            lambda: ([twin.forward(taken) for twin in twins], self._draw_actions(vectors, noise)),
        )

        values = np.concatenate([each[-1] for each in activations])
        errors = values - targets
        self._twice(lambda twin: twins[twin].backward(activations[twin], errors[twin, None] * (2 / errors.size)))
        norm = self.critic_optimizer.descend(self._critics.gradient.flat, lr)

        lower, by_action = self._lower_values(vectors, drawn.actions)
        by_output = drawn.backward(by_action / -len(vectors), temperature / len(vectors))
        self._both(lambda: self.optimizer.descend(self._mlp.backward(forward, by_output), lr), self._follow)

        entropy = -float(drawn.log_probs.mean())
        if given is None:
            self.temperature_optimizer.descend(np.array([entropy - self._wanted_entropy()], np.float32), lr)
        losses = {"q_loss": np.square(errors).mean(), "q_value": values.mean()}
        losses["policy_loss"] = -temperature * entropy - lower.mean()
        return {**losses, "entropy": entropy, "temperature": temperature, "grad_norm": norm}

    def _draw_actions(self, vectors: Array, noise: Array) -> tuple[mlp.Forward, Draw]:
        forward, distribution = self._mlp.forward(vectors), self.blueprint.distribution
        assert isinstance(distribution, Squashed)
        return forward, distribution.draw(forward.outputs, noise)

    def _target_values(self, steps: Any, noise: Array, temperature: float) -> Any:
        _, drawn = self._draw_actions(steps.next_observations[VECTOR], noise)
        inputs = mlp.Critics.inputs(steps.next_observations[VECTOR], drawn.actions)
        lower = np.minimum(*(twin.forward(inputs)[-1][0] for twin in self._targets.twins))
        return steps.rewards + steps.discounts * (lower - temperature * drawn.log_probs)

    def _lower_values(self, vectors: Array, actions: Array) -> tuple[Array, Array]:
        """By the critic that gives less for each row, with their derivatives by the actions."""
        twins, inputs, by_action = self._critics.twins, mlp.Critics.inputs(vectors, actions), np.empty_like(actions)
        activations = self._twice(lambda twin: twins[twin].forward(inputs))
        values = np.concatenate([each[-1] for each in activations])
        lower = values.argmin(0)

        def derive(twin: int) -> None:
            rows = np.flatnonzero(lower == twin)
            own, ones = [each.take(rows, 1) for each in activations[twin]], np.ones((1, len(rows)), np.float32)
            by_action[rows] = twins[twin].by_input(own, ones)[vectors.shape[1] :].T

        self._twice(derive)
        return values.min(0), by_action

    def _follow(self) -> None:
        way = self.critics.flat - self.target_critics.flat
        way *= self.config.tau
        self.target_critics.flat += way
