"""An algorithm's attributes as named arrays and back, so that its author writes nothing for checkpoints."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from xcluster import InputError
from xcluster.rl.algorithms.optimizer import Optimizer
from xcluster.rl.arrays import Arrays, under
from xcluster.rl.models.towers import Weights

if TYPE_CHECKING:
    from xcluster.rl.models.device import Device

_NUMBER, _ARRAY, _TENSOR = "number", "array", "tensor"


def is_module(value: object) -> bool:
    return _kind(value) == "module"


def must_be_built(value: Any) -> bool:
    """Whether it has to exist before an optimizer is made, or a checkpoint is put into it."""
    kind = _kind(value)
    return kind in ("module", "optimizer") or (kind == _TENSOR and value.requires_grad and value.is_leaf)


def parameters(values: dict[str, Any]) -> Iterator[Any]:
    """Of those that are modules, or are parameters themselves."""
    for value in values.values():
        yield from value.parameters() if is_module(value) else [value] if _kind(value) == _TENSOR else []


def unsaved(values: dict[str, Any]) -> list[str]:
    constant = (str, tuple, type(None))
    return [name for name, value in values.items() if not (_kind(value) or callable(value) or type(value) in constant)]


def _kind(value: object) -> str | None:
    kinds: dict[Any, str] = {Optimizer | Weights: "flat", int | float | np.generic: _NUMBER, np.ndarray: _ARRAY}
    if torch := sys.modules.get("torch"):
        kinds |= {torch.nn.Module: "module", torch.optim.Optimizer: "optimizer", torch.Tensor: _TENSOR}
    return next((kind for types, kind in kinds.items() if isinstance(value, types)), None)


def read(values: dict[str, Any], device: Device | None) -> Arrays:
    parts = ((name, _arrays(value, device)) for name, value in values.items())
    return {f"{name}/{key}": array for name, arrays in parts for key, array in arrays.items()}


def _arrays(value: Any, device: Any) -> Arrays:
    match kind := _kind(value):
        case "flat":
            return dict(value.state())
        case "module":
            return {key: device.fetch(tensor) for key, tensor in value.state_dict().items()}
        case "optimizer":
            states = value.state_dict()["state"].items()
            held = {f"{index}/{key}": part for index, state in states for key, part in state.items()}
            return {key: device.fetch(part) for key, part in held.items() if _kind(part) == _TENSOR}
        case "tensor":
            return {_TENSOR: device.fetch(value)}
    return {kind: np.array(value, order="C")} if kind else {}


def restored(values: dict[str, Any], state: Arrays, device: Device | None) -> dict[str, Any]:
    """Fills the values that can be filled in place, and gives each that the state has, by its name."""
    found = {}
    for name in dict.fromkeys(key.partition("/")[0] for key in state):
        try:
            found[name] = _filled(values.get(name), under(name, state), device)
        except (LookupError, RuntimeError, ValueError) as error:
            raise InputError(f"the checkpoint does not fit the algorithm's {name}: {error}") from None
    return found


def _filled(value: Any, saved: Arrays, device: Any) -> Any:
    match _kind(value):
        case "flat":
            value.restore(saved)
        case "module":
            value.load_state_dict({key: device.put(array) for key, array in saved.items()})
        case "optimizer":
            indices = {key.partition("/")[0] for key in saved}
            state = {int(at): {key: device.put(part) for key, part in under(at, saved).items()} for at in indices}
            value.load_state_dict(value.state_dict() | {"state": state})
        case "tensor" if value.requires_grad:  # an optimizer may hold this very one
            value.data.copy_(device.put(saved[_TENSOR]))
        case _ if _TENSOR in saved:
            return device.put(saved[_TENSOR])
        case _ if saved.keys() & {_NUMBER, _ARRAY}:
            return saved[_NUMBER].item() if _NUMBER in saved else saved[_ARRAY]
        case _:
            raise LookupError("`build` does not make it")
    return value
