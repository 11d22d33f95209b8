"""The torch modules: features (a CNN for images, or the user's module), then LSTM and MLP, and the heads."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from xcluster import InputError
from xcluster.rl.arrays import Array, Arrays
from xcluster.rl.config import user_code
from xcluster.rl.envs.observations import VECTOR
from xcluster.rl.models.blueprint import Blueprint, Inference
from xcluster.rl.models.device import Device, has_bfloat16
from xcluster.rl.models.distributions import HALF_LOG_2PI, Distribution, Gaussian, Mixed
from xcluster.rl.models.mlp import HEAD_GAINS, HIDDEN_GAIN, initial_critics, initial_weights

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU, "gelu": nn.GELU}
_ACTIVATIONS |= {"leaky_relu": nn.LeakyReLU, "sigmoid": nn.Sigmoid, "linear": nn.Identity}

# Held to seed torch's generator and draw from it, since runs in other threads share it.
seeding = threading.RLock()


class Segments(NamedTuple):
    """Sequences cut where episodes begin, and padded, so that one LSTM call runs them all."""

    rows: Tensor  # (time, segment): the row to read; the padding reads row 0
    places: Tensor  # for each row, its place in the flattened (time, segment) result
    sequences: Tensor  # for each segment, the sequence that it is part of
    continues: Tensor  # (segment, 1): 1 where it goes on from the stored memory, 0 where it starts afresh


def _initialized(layer: nn.Linear | nn.Conv2d, gain: float = HIDDEN_GAIN) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)  # type: ignore[arg-type, unused-ignore]
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def _cnn(channels: int, height: int, width: int) -> nn.Module:
    """The network of the DQN paper, or a smaller one for images that are too small for it."""
    large = min(height, width) >= 36
    layers: list[nn.Module] = []
    for filters, kernel, stride in [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 3, 1), (32, 3, 2)]:
        layers += [_initialized(nn.Conv2d(channels, filters, kernel, stride)), nn.ReLU(inplace=True)]
        channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
    features = _initialized(nn.Linear(channels * height * width, 512 if large else 128))
    return nn.Sequential(*layers, nn.Flatten(), features, nn.ReLU())


class Features(nn.Module):
    """The vector, joined with what a CNN makes of each image."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.cnns = nn.ModuleDict({key: _cnn(*image.shape) for key, image in blueprint.encoder.images.items()})

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        if not self.cnns:
            return observations[VECTOR]
        return torch.cat([observations[VECTOR], *(cnn(observations[key]) for key, cnn in self.cnns.items())], 1)


class CustomFeatures(nn.Module):
    """Hands the user's module its observations in the structure of their space."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        assert blueprint.custom is not None
        self._parts = blueprint.encoder.parts
        self.module = blueprint.custom(blueprint.observation_space, blueprint.action_space)
        if not isinstance(self.module, nn.Module):
            raise TypeError(f"it gave a {type(self.module).__name__}, not a torch.nn.Module")

    def forward(self, observations: dict[str, Tensor]) -> Any:
        tree: dict[Any, Any] = {}  # the observation goes under None, so that a bare Box has a place too
        for part in self._parts:
            if part.key == VECTOR:
                columns = observations[VECTOR][:, part.columns]
                value = columns if part.one_hot else columns.reshape(-1, *part.shape)
            else:
                value = observations[part.key]
            *branches, leaf = (None, *part.path)
            node = tree
            for branch in branches:
                node = node.setdefault(branch, {})
            node[leaf] = value
        return self.module(tree[None])


class Body(nn.Module):
    """The LSTM, if any, and the hidden layers."""

    def __init__(self, blueprint: Blueprint, width: int, hidden: list[int] | None = None) -> None:
        super().__init__()
        size, self._lstm_is_last = blueprint.lstm_size, blueprint.lstm_is_last
        widths = [size if size and not self._lstm_is_last else width, *(hidden or blueprint.hidden)]
        self.lstm = nn.LSTM(widths[-1] if self._lstm_is_last else width, size) if size else None
        self.layers = nn.ModuleList(_initialized(nn.Linear(*pair)) for pair in itertools.pairwise(widths))
        self.activation = _ACTIVATIONS[blueprint.config.activation]()
        self.width = size if size and self._lstm_is_last else widths[-1]

    def forward(self, features: Tensor, memory: Tensor, segments: Segments | None) -> tuple[Tensor, Tensor]:
        """With no segments, each row is one step from its own memory, and the memory after it is returned."""
        if self._lstm_is_last:
            return self._remembering(self.hidden(features), memory, segments)
        features, memory = self._remembering(features, memory, segments)
        return self.hidden(features), memory

    def _remembering(self, features: Tensor, memory: Tensor, segments: Segments | None) -> tuple[Tensor, Tensor]:
        if self.lstm is not None:
            if segments is not None:
                memory = memory[segments.sequences] * segments.continues
            state = tuple(half[None].contiguous() for half in memory.chunk(2, 1))
            steps, state = self.lstm(features[None] if segments is None else features[segments.rows], state)
            features = steps[0] if segments is None else steps.flatten(0, 1)[segments.places]
            memory = torch.cat(state, 2)[0]
        return features, memory

    def hidden(self, features: Tensor) -> Tensor:
        for layer in self.layers:
            features = self.activation(layer(features))
        return features


class Reader(nn.Module):
    """The start of a network: from observations to features."""

    def read_with(self, blueprint: Blueprint) -> Any:
        """Make the modules for that. Gives their result for two blank observations."""
        self._images, self._is_lowered = blueprint.encoder.images, blueprint.config.precision == "bfloat16"
        # Convolutions on a CPU are much faster with the channels last, but a user's module may rely on the usual order.
        self._has_channels_last = blueprint.custom is None
        try:
            self.features = (CustomFeatures if blueprint.custom else Features)(blueprint)
            with torch.no_grad():
                blank = blueprint.encoder.allocate(2)
                return self.eval().read({key: Device("cpu").put(array) for key, array in blank.items()})
        except Exception as error:
            if blueprint.custom is None:
                raise
            raise InputError(f"cannot use custom_model: {user_code.describe(error)}") from error

    def read(self, observations: dict[str, Tensor]) -> Any:
        scaled = {key: self._scaled(observations[key], image.white) for key, image in self._images.items()}
        if not (self._is_lowered and self.training and has_bfloat16(kind := observations[VECTOR].device.type)):
            return self.features(observations | scaled)
        # What follows stays in float32, since values and probability ratios need more than three digits.
        with torch.autocast(kind, torch.bfloat16):
            result = self.features(observations | scaled)
        return tuple(part.float() for part in result) if isinstance(result, tuple) else result.float()

    def _scaled(self, images: Tensor, white: int) -> Tensor:
        if self._has_channels_last:
            images = images.contiguous(memory_format=torch.channels_last)
        return images / white if images.is_floating_point() else images.float().div_(white)


class ActorCritic(Reader):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        head_width, deviations = blueprint.distribution.head_width, blueprint.deviations
        self.log_std = nn.Parameter(torch.full((deviations,), blueprint.config.log_std)) if deviations else None
        sample = self.read_with(blueprint)
        self.has_own_heads, self._has_values = isinstance(sample, tuple), blueprint.has_values
        _check_custom(sample, blueprint)
        if self.has_own_heads:
            return
        self.policy_body = Body(blueprint, sample.shape[1])
        self.policy_head = _initialized(nn.Linear(self.policy_body.width, head_width), HEAD_GAINS["policy"])
        if self._has_values:
            self.value_body = None if blueprint.config.share_layers else Body(blueprint, sample.shape[1])
            self.value_head = _initialized(nn.Linear(self.policy_body.width, 1), HEAD_GAINS["value"])

    def outputs(self, observations: dict[str, Tensor]) -> Tensor:
        """Of a network with no value function and no memory."""
        return self.policy_head(self.policy_body.hidden(self.read(observations)))  # type: ignore[no-any-return]

    def forward(
        self, observations: dict[str, Tensor], memory: Tensor, segments: Segments | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        if not self._has_values:
            outputs = self.outputs(observations)
            return outputs, torch.zeros_like(outputs[:, 0]), memory
        features = self.read(observations)
        if self.has_own_heads:
            outputs, values = features
        elif self.value_body is None:
            shared, memory = self.policy_body(features, memory, segments)
            outputs, values = self.policy_head(shared), self.value_head(shared)
        else:
            half = memory.shape[1] // 2
            policy, policy_memory = self.policy_body(features, memory[:, :half], segments)
            value, value_memory = self.value_body(features, memory[:, half:], segments)
            outputs, values = self.policy_head(policy), self.value_head(value)
            memory = torch.cat([policy_memory, value_memory], 1)
        if self.log_std is not None:
            outputs = torch.cat([outputs, self.log_std.expand(outputs.shape[0], -1)], 1)
        return outputs, values.reshape(-1), memory


class TwinCritics(Reader):
    """Two estimates of a continuous action's value, as (2, rows). They share features, but none with the policy."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        width = self.read_with(blueprint).shape[1] + blueprint.distribution.size
        self.bodies = nn.ModuleList(Body(blueprint, width, blueprint.critic_hidden) for _ in range(2))
        self.heads = nn.ModuleList(nn.Linear(blueprint.critic_hidden[-1], 1) for _ in range(2))
        if blueprint.is_plain_mlp:
            weights = initial_critics(blueprint, blueprint.config.seed)
            self.load_state_dict({name: Device("cpu").put(array) for name, array in weights.items()})

    def forward(self, observations: dict[str, Tensor], actions: Tensor) -> Tensor:
        both = torch.cat([self.read(observations), actions], 1)
        towers: Any = zip(self.bodies, self.heads, strict=True)
        return torch.stack([head(body.hidden(both))[:, 0] for body, head in towers])


def _check_custom(sample: Any, blueprint: Blueprint) -> None:
    width = blueprint.distribution.head_width
    results = sample if isinstance(sample, tuple) else (sample,)
    shapes = [tuple(result.shape) if isinstance(result, Tensor) else () for result in results]
    if not isinstance(sample, tuple):
        fits = len(shapes[0]) == 2 and shapes[0][0] == 2
    elif not blueprint.has_values:
        raise InputError(
            f"for {blueprint.config.algo}, custom_model must return features; ppo can use its own (outputs, values)"
        )
    elif blueprint.lstm_size or blueprint.hidden:
        raise InputError("a custom_model that returns its own (outputs, values) cannot be given lstm or hidden")
    else:
        fits = len(shapes) == 2 and shapes[0] == (2, width) and math.prod(shapes[1]) == 2
    if not fits:
        raise InputError(
            f"for 2 observations, custom_model must return features of shape (2, N), or outputs of shape (2, {width}) "
            f"and values of shape (2,); it returned {' and '.join(map(str, shapes))}"
        )


class TorchNetwork:
    """A `Network` on any device, whose `module` an algorithm trains."""

    def __init__(self, blueprint: Blueprint, seed: int = 0, device: Device | None = None) -> None:
        self.device, self._distribution = device or Device("cpu"), blueprint.distribution
        with seeding, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.module = ActorCritic(blueprint).eval()
        self.device.place(self.module)
        self.has_own_heads = self.module.has_own_heads
        if blueprint.is_plain_mlp:
            self.load_named_weights(initial_weights(blueprint, seed))

    def segments(self, starts: Array, length: int) -> Segments:
        """For rows in sequences of this length, where `starts` marks the first steps of episodes."""
        row = np.arange(len(starts))
        opens = starts | (row % length == 0)
        first_rows, segment = np.flatnonzero(opens), np.cumsum(opens) - 1
        time = row - first_rows[segment]
        rows = np.zeros((time.max() + 1, len(first_rows)), np.int64)
        rows[time, segment] = row
        continues = (~starts[first_rows, None]).astype(np.float32)
        places, put = time * len(first_rows) + segment, self.device.put
        return Segments(put(rows), put(places), put(first_rows // length), put(continues))

    def infer(self, observations: Arrays, memory: Array) -> Inference:
        put, fetch = self.device.put, self.device.fetch
        module = self.module.eval() if self.module.training else self.module
        with torch.no_grad():
            outputs, values, after = module({key: put(rows) for key, rows in observations.items()}, put(memory))
        return Inference(fetch(outputs), fetch(values), fetch(after))

    @contextmanager
    def learning(self) -> Iterator[ActorCritic]:
        """The module in training mode, with gradients on. `infer` switches back, since a switch takes a while."""
        with torch.enable_grad():  # type: ignore[no-untyped-call, unused-ignore]
            yield self.module if self.module.training else self.module.train()

    def score(self, outputs: Tensor, actions: Tensor, masks: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each row's log-probability and entropy."""
        if masks is not None:
            logits, rest = outputs[:, : masks.shape[1]], outputs[:, masks.shape[1] :]
            outputs = torch.cat([logits.masked_fill(~masks, -math.inf), rest], 1)
        return _score(self._distribution, outputs, actions)

    def flat_weights(self) -> Array:
        tensors = self.module.state_dict().values()
        return self.device.fetch(torch.cat([tensor.reshape(-1).float() for tensor in tensors]))

    def load_flat_weights(self, weights: Array) -> None:
        tensors = list(self.module.state_dict().values())
        for tensor, piece in zip(tensors, shaped_like(self.device.put(weights), tensors), strict=True):
            tensor.copy_(piece)

    def named_weights(self) -> Arrays:
        return {name: self.device.fetch(tensor) for name, tensor in self.module.state_dict().items()}

    def load_named_weights(self, weights: Arrays) -> None:
        self.module.load_state_dict({name: self.device.put(array) for name, array in weights.items()})


def _score(distribution: Distribution, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    if isinstance(distribution, Mixed):
        edge, count = distribution.choices.head_width, distribution.choices.size
        first = _score(distribution.choices, outputs[:, :edge], actions[:, :count].long())
        second = _score(distribution.values, outputs[:, edge:], actions[:, count:])
        return first[0] + second[0], first[1] + second[1]
    if isinstance(distribution, Gaussian):
        means, log_stds = outputs.chunk(2, 1)
        log_probs = -0.5 * ((actions - means) / log_stds.exp()).square() - log_stds - HALF_LOG_2PI
        return log_probs.sum(1), (log_stds + 0.5 + HALF_LOG_2PI).sum(1)
    logs = [outputs[:, group].clamp(min=-1e30).log_softmax(1) for group in distribution.groups]
    chosen = torch.cat([log.gather(1, actions[:, index, None]) for index, log in enumerate(logs)], 1)
    every = torch.cat(logs, 1)
    return chosen.sum(1), -(every.exp() * every).sum(1)


def shaped_like(flat: Tensor, like: list[Tensor]) -> list[Tensor]:
    pieces = torch.split(flat, [tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]
