"""What a network is made from, and what the learner and the samplers ask of one."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, Protocol

from gymnasium import Space

from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.config import user_code
from xcluster.rl.config.schema import Config
from xcluster.rl.envs.actions import Decoder
from xcluster.rl.envs.observations import Encoder
from xcluster.rl.models.distributions import Kind, distribution_for
from xcluster.rl.models.masks import Masks

# Up to this many weights, launching a GPU's kernels or waking threads would take longer than the arithmetic.
SMALL = 250_000


class Blueprint:
    """All that it takes to build a run's network, in any process. It never changes once built."""

    def __init__(
        self, config: Config, observation_space: Space[Any], action_space: Space[Any], kind: Kind = "stochastic"
    ) -> None:
        self.config, self.kind, self.has_values = config.without_user_code(), kind, kind == "stochastic"
        self.observation_space, self.action_space = observation_space, action_space
        self.encoder, self.decoder = Encoder(observation_space, config), Decoder(action_space)
        self.distribution = distribution_for(self.decoder, kind)
        self.masks = Masks(self.encoder, self.decoder, config.masks_actions)
        self.custom = None
        if config.custom_model is not None:
            factory = user_code.resolve(config.custom_model, "custom_model")
            self.custom = functools.partial(factory, **config.custom_model_kwargs)
        is_wide = config.layout == "rllib" or not self.has_values
        default = [] if self.custom or self.encoder.images else [256, 256] if is_wide else [64, 64]
        self.lstm_is_last = config.layout == "rllib"
        self.hidden = default if config.hidden is None else config.hidden
        # With no hidden layer, a critic's value could only rise or fall with the action.
        self.critic_hidden = self.hidden or [256]
        self.lstm_size = config.lstm_size if config.lstm else 0
        self.memory_width = 2 * self.lstm_size * (1 if config.share_layers else 2)
        special = self.custom or config.lstm or config.share_layers or self.encoder.images
        self.is_plain_mlp = not special and config.activation in ("tanh", "relu")
        self.runs_in_numpy = config.fast_path and self.is_plain_mlp

    @property
    def deviations(self) -> int:
        """How many of the outputs are logs of deviations, which are weights of their own."""
        return self.distribution.output_width - self.distribution.head_width

    def scales_actions(self, network: Network) -> bool:
        """A model that gives its own means gives them in the environment's units, unless the setting says not."""
        chosen = self.config.scale_actions
        return not (self.config.legacy or network.has_own_heads) if chosen is None else chosen


class Inference(NamedTuple):
    """One step for each row."""

    outputs: Array  # the action distribution's parameters
    values: Array  # zeros from a network without a value function
    memory: Array  # for the next step


class Network(Protocol):
    """Owns the weights of a policy and a value function, for one thread. Only numpy arrays go in and come out."""

    has_own_heads: bool  # a custom model gives the outputs and the values

    def infer(self, observations: Arrays, memory: Array) -> Inference: ...

    def flat_weights(self) -> Array: ...

    def load_flat_weights(self, weights: Array) -> None: ...

    def named_weights(self) -> Arrays: ...

    def load_named_weights(self, weights: Arrays) -> None: ...
