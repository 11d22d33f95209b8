"""Choosing between an algorithm and its numpy twin."""

from __future__ import annotations

from xcluster.rl.algorithms.a2c import A2C
from xcluster.rl.algorithms.appo import APPO
from xcluster.rl.algorithms.base import Algorithm
from xcluster.rl.algorithms.dqn import DQN
from xcluster.rl.algorithms.in_numpy.dqn import NumpyDQN
from xcluster.rl.algorithms.in_numpy.on_policy import NumpyA2C, NumpyAPPO, NumpyPPO
from xcluster.rl.algorithms.in_numpy.sac import NumpySAC
from xcluster.rl.algorithms.ppo import PPO
from xcluster.rl.algorithms.sac import SAC
from xcluster.rl.models.blueprint import SMALL, Blueprint
from xcluster.rl.models.mlp import MLP

# By the exact class: a subclass may change anything, so it runs in torch.
_IN_NUMPY: dict[type[Algorithm], type[Algorithm]] = {
    PPO: NumpyPPO,
    A2C: NumpyA2C,
    APPO: NumpyAPPO,
    DQN: NumpyDQN,
    SAC: NumpySAC,
}


def fastest(algorithm: type[Algorithm], blueprint: Blueprint) -> type[Algorithm]:
    """The class to build: the algorithm's numpy twin where that suits the network and the device, else itself."""
    if not blueprint.runs_in_numpy or blueprint.config.device == "cuda":
        return algorithm
    if blueprint.config.device == "auto" and MLP(blueprint).weights.flat.size > SMALL:
        return algorithm
    return _IN_NUMPY.get(algorithm, algorithm)
