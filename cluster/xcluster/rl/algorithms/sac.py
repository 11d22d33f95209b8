"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from xcluster import InputError
from xcluster.rl.algorithms.off_policy import OffPolicy, Transitions, fixed, follow, frozen_copy
from xcluster.rl.config.parsers import Schedule, number, optional, schedule
from xcluster.rl.config.schema import Layer, setting
from xcluster.rl.envs.actions import Decoder
from xcluster.rl.models.distributions import HALF_LOG_2PI, LOG_STD_RANGE

if TYPE_CHECKING:
    from torch import Tensor


class SAC(OffPolicy):
    """Learns continuous actions that earn much and stay varied."""

    class Settings(OffPolicy.Settings):
        tau: float = setting(0.005, number(0, 1))
        temperature: Schedule | None = setting(None, optional(schedule))  # None is learned
        target_entropy: float | None = setting(None, optional(number()))  # None is -1 for each of an action's values

    config: Settings
    policy_kind = "squashed"

    @classmethod
    def refusal(cls, actions: Decoder) -> str | None:
        is_bounded = all(part.is_bounded for part in actions.values.values())
        return None if is_bounded and not actions.choices else "Box actions with finite bounds"

    def build(self) -> None:
        from xcluster.rl.models.networks import TwinCritics

        if hasattr(self, "loss") and type(self).learn is SAC.learn:
            raise InputError("SAC has three losses, and would never call `loss`; override `targets` or `learn`")
        self.critics = TwinCritics(self.blueprint).train()
        self._device.place(self.critics)
        self.target_critics = frozen_copy(self.critics)
        self.log_temperature = self.tensor(np.zeros(1, np.float32)).requires_grad_()
        self.critic_optimizer = self.make_optimizer(self.critics.parameters())
        self.optimizer = self.make_optimizer(self.module.parameters())
        self.temperature_optimizer = self.make_optimizer([self.log_temperature])

    def draw_actions(self, observations: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Actions from -1 to 1 and their log-probabilities, both with gradients."""
        from torch.nn.functional import softplus

        means, log_stds = self.outputs(observations).chunk(2, 1)
        log_stds = log_stds.clamp(*LOG_STD_RANGE)
        noise = self.tensor(self.blueprint.distribution.noise(self.random, len(means)))
        drawn = means + log_stds.exp() * noise
        log_slope = 2 * (math.log(2) - drawn - softplus(-2 * drawn))  # of tanh, in a form that stays finite
        return drawn.tanh(), (-0.5 * noise.square() - log_stds - HALF_LOG_2PI - log_slope).sum(1)

    def targets(self, steps: Transitions, temperature: float) -> Tensor:
        """The reward, and the discounted value of the next action by the lower critic, with its entropy."""
        actions, log_probs = self.draw_actions(steps.next_observations)
        values: Tensor = self.target_critics(steps.next_observations, actions).amin(0)
        return steps.rewards + steps.discounts * (values - temperature * log_probs)

    def learn(self, steps: Transitions, lr: float) -> dict[str, Tensor | float]:
        config = self.config
        given = config.temperature
        temperature = math.exp(self.log_temperature.item()) if given is None else self.scheduled(given)

        values = self.critics(steps.observations, steps.actions)
        q_loss = (values - fixed(self.targets, steps, temperature)).square().mean()
        norm = self.critic_optimizer.minimize(q_loss, lr)
        follow(self.target_critics, self.critics, config.tau)

        actions, log_probs = self.draw_actions(steps.observations)
        policy_loss = (temperature * log_probs - self.critics(steps.observations, actions).amin(0)).mean()
        self.optimizer.minimize(policy_loss, lr)

        entropy = -log_probs.detach().mean()
        if given is None:
            self.temperature_optimizer.minimize(self.log_temperature.sum() * (entropy - self._wanted_entropy()), lr)
        losses = {"q_loss": q_loss, "q_value": values.mean(), "policy_loss": policy_loss}
        return {**losses, "entropy": entropy, "temperature": temperature, "grad_norm": norm}

    def _wanted_entropy(self) -> float:
        given = self.config.target_entropy
        return -self.blueprint.distribution.size if given is None else given

    presets: ClassVar[dict[str, Layer]] = {
        "Pendulum": {"steps": 20_000, "hidden": [64, 64], "lr": 1e-3},
        "mujoco": {"learning_starts": 10_000},
    }
