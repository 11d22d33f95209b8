"""The device boundary. No other module turns an array into a tensor, or a tensor into an array."""

from __future__ import annotations

import functools
import warnings

import torch

from xcluster.host.capacity import cpu_has_bfloat16
from xcluster.rl.arrays import Array


@functools.cache
def has_bfloat16(device: str) -> bool:
    """In hardware. Without that, it is far slower than float32."""
    return torch.cuda.is_bf16_supported() if device == "cuda" else cpu_has_bfloat16()


class Device:
    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def choose(cls, wanted: str) -> Device:
        if wanted != "cpu" and torch.cuda.is_available():
            return cls("cuda")
        if wanted == "cuda":
            warnings.warn("a GPU was asked for, but torch finds none; the learner runs on the CPU", stacklevel=2)
        return cls("cpu")

    def place(self, module: torch.nn.Module) -> None:
        module.to(self.name)

    def put(self, array: Array) -> torch.Tensor:
        """On the CPU, the tensor shares the array's memory, unless that is read-only."""
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.name)

    def fetch(self, tensor: torch.Tensor) -> Array:
        return tensor.detach().cpu().numpy().copy()
