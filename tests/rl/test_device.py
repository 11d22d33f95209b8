"""The device boundary, with a stand-in for a GPU's tensors and, where there is one, a real GPU."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

from rl import toys
from rl.helpers import SMALL, SMALL_REPLAY, flat, latest
from xcluster import rl
from xcluster.rl.models.device import Device

NETWORKS = {
    "dqn": {**SMALL_REPLAY, "algo": "dqn", "env_kwargs": {"observations": "image"}},
    "sac": {**SMALL_REPLAY, "algo": "sac", "env_kwargs": {"actions": "box"}, "updates_per_step": 0.1},
    "mlp": {**SMALL, "env_kwargs": {"actions": "box"}},
    "cnn-lstm": {**SMALL, "env_kwargs": {"observations": "dict", "actions": "multi"}, "lstm": True, "algo": "a2c"},
}


class Elsewhere(torch.Tensor):
    """Keeps a GPU tensor's two rules: it does not become an array, and does not mix with the host's tensors."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a device tensor to numpy")
        if name == "cpu":
            with torch._C.DisableTorchFunctionSubclass():
                return args[0].as_subclass(torch.Tensor).clone()
        for value in tree_leaves([args, kwargs]):
            if isinstance(value, np.ndarray) or (type(value) is torch.Tensor and value.ndim):
                raise RuntimeError(f"{name} got values on two devices")
        return super().__torch_function__(function, types, args, kwargs)

    def __deepcopy__(self, memo):
        return torch.nn.Parameter(self.detach().clone())


class Pretend(Device):
    def place(self, module):
        for part in module.modules():
            for name, parameter in list(part.named_parameters(recurse=False)):
                if not isinstance(parameter, Elsewhere):  # An optimizer may hold those that were placed before.
                    moved = parameter.detach().as_subclass(Elsewhere)
                    setattr(part, name, torch.nn.Parameter(moved, parameter.requires_grad))

    def put(self, array):
        return torch.tensor(array).as_subclass(Elsewhere)


def test_the_stand_in_refuses_what_a_gpu_refuses():
    tensor = Pretend("pretend").put(np.ones(3)) * 2
    for mistake in (tensor.numpy, lambda: np.asarray(tensor), lambda: tensor + torch.ones(3)):
        with pytest.raises((TypeError, RuntimeError)):
            mistake()


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_training_saving_and_resuming_never_cross_the_boundary(train, monkeypatch, network):
    def weights():
        settings = [network, {"fast_path": False, "max_episode_steps": 7, "observation_filter": True}]
        saved = latest(train(resume=train(toys.Cue, steps=64, config=settings).out, steps=128).out)
        return flat(saved.weights | saved.algorithm_state)

    on_host, chosen = weights(), []
    monkeypatch.setattr(Device, "choose", lambda wanted: chosen.append(wanted) or Pretend("pretend"))
    np.testing.assert_allclose(weights(), on_host, atol=1e-5)
    assert len(chosen) == 2


def test_only_one_module_converts_between_tensors_and_arrays():
    crossing = re.compile(r"\.numpy\(|from_numpy|as_tensor|torch\.tensor\(|\.cpu\(|\.cuda\b|\.to\(")
    assert [path.name for path in Path(rl.__file__).parent.rglob("*.py") if crossing.search(path.read_text())] == [
        "device.py"
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no CUDA GPU")
@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_a_run_on_a_gpu_matches_the_cpu_and_plays_there(train, network):
    runs = [train(toys.Cue, steps=64, device=device, config=network).out for device in ("cuda", "cpu")]
    np.testing.assert_allclose(flat(latest(runs[0]).weights), flat(latest(runs[1]).weights), atol=2e-2)
    assert rl.evaluate(runs[0]).episodes == 10
