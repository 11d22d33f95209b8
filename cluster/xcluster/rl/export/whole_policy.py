"""`Agent.act` in torch, from raw observations to the environment's actions, so that all of it can be exported."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xcluster.rl.envs.actions import Choices, Values
from xcluster.rl.envs.observations import VECTOR, Part
from xcluster.rl.export.ports import Ports
from xcluster.rl.models.blueprint import Blueprint
from xcluster.rl.models.device import Device
from xcluster.rl.models.filters import Moments, filter_terms
from xcluster.rl.models.networks import TorchNetwork


class WholePolicy(nn.Module):
    """Takes and gives one tensor for each of its ports. It computes in 32 bits wherever the spaces allow."""

    def __init__(self, blueprint: Blueprint, network: TorchNetwork, moments: Moments | None, ports: Ports) -> None:
        super().__init__()
        self.network = network.module
        self._blueprint, self._ports, self._is_scaled = blueprint, ports, blueprint.scales_actions(network)
        self._filter = None if moments is None else filter_terms(moments, blueprint.encoder.continuous)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        ports, decoder = self._ports, self._blueprint.decoder
        given = dict(zip((port.name for port in ports.inputs), tensors, strict=True))
        encoded = self._encoded(tensors[: len(ports.observations)])
        vector = encoded[VECTOR]
        memory = given[ports.state.name] if ports.state else vector[:, :0]
        outputs, _, memory = self.network(encoded | {VECTOR: self._filtered(vector)}, memory)

        allowed = given[ports.mask.name] if ports.mask else None
        if self._blueprint.masks.is_in_observations:
            allowed = vector[:, _constant(self._blueprint.masks.columns)] > 0
        actions, start = {}, 0
        for path, choices in decoder.choices.items():
            columns = slice(start, start := start + sum(map(len, choices.components)))
            actions[path] = _chosen(choices, outputs[:, columns], None if allowed is None else allowed[:, columns])
        is_squashed = self._blueprint.kind == "squashed"
        for path, values in decoder.values.items():
            means = outputs[:, start : (start := start + math.prod(values.space.shape))]
            actions[path] = _valued(values, means.tanh() if is_squashed else means, self._is_scaled)
        results = [actions[port.path].reshape(-1, *port.shape).type(_torch_type(port.dtype)) for port in ports.actions]
        return (*results, memory) if ports.state else tuple(results)

    def _encoded(self, observations: tuple[Tensor, ...]) -> dict[str, Tensor]:
        encoder, columns, encoded = self._blueprint.encoder, [], {}
        for part, value in zip(encoder.parts, observations, strict=True):
            if part.key != VECTOR:
                ordered = value.permute(0, *(axis + 1 for axis in part.axes)) if part.axes else value
                # In the order of memory that training gives them, since a user's module may `view` them.
                encoded[part.key] = ordered.float().reshape(-1, *encoder.images[part.key].shape).contiguous()
            elif width := math.prod(part.shape):
                flat = value.reshape(-1, width)
                columns.append(_one_hot(part, flat) if part.one_hot else flat.float())
        return {VECTOR: torch.cat(columns, 1) if columns else torch.zeros(observations[0].shape[0], 0), **encoded}

    def _filtered(self, vector: Tensor) -> Tensor:
        if self._filter is None or not self._blueprint.encoder.width:
            return vector
        mean, scale, limit = self._filter
        rounded = mean.astype(np.float32)  # What rounding takes off a large mean may be much of a small deviation.
        centred = vector - _floats(rounded) - _floats(mean - rounded)
        return _clipped(centred * _floats(scale), _floats(-limit), _floats(limit))


def _one_hot(part: Part, flat: Tensor) -> Tensor:
    components = _constant([index for index, values in enumerate(part.one_hot) for _ in values])
    return (flat[:, components] == _constant([value for values in part.one_hot for value in values])).float()


def _chosen(choices: Choices, logits: Tensor, allowed: Tensor | None) -> Tensor:
    chosen, start = [], 0
    for values in choices.components:
        columns = slice(start, start := start + len(values))
        scores = logits[:, columns]
        if allowed is not None:  # A component in which nothing is allowed is not restricted.
            scores = scores.masked_fill(~allowed[:, columns] & allowed[:, columns].any(1, keepdim=True), -math.inf)
        chosen.append(scores.argmax(1) + values.start)
    return torch.stack(chosen, 1)


def _valued(values: Values, means: Tensor, is_scaled: bool) -> Tensor:
    space = values.space
    dtype = np.float32 if space.dtype == np.float32 else np.float64
    middle, half, low, high = (_floats(each, dtype) for each in (values.middle, values.half, space.low, space.high))
    means = means.type(low.dtype)
    clipped = _clipped(middle + half * means if is_scaled and values.needs_scaling else means, low, high)
    return clipped if space.low.dtype.kind == "f" else clipped.round()


def _clipped(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.minimum(torch.maximum(values, low), high)


def _constant(values: Any) -> Tensor:
    return Device("cpu").put(np.array(values))


def _floats(array: Any, dtype: type[np.floating[Any]] = np.float32) -> Tensor:
    return _constant(np.array(array, dtype).ravel())


def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return _constant(np.zeros(0, dtype)).dtype
