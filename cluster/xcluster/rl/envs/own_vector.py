"""An environment's own vector implementation, where it is seen to play as the single environment does."""

from __future__ import annotations

import copy
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from xcluster.rl.envs.recipes import Recipe

Vector = VectorEnv[Any, Any, Any]

_COMPARED_STEPS = 200
_SHORT_LIMIT = 3  # since a trial may never reach the real one


def own_vector(recipe: Recipe, lanes: int) -> Vector | None:
    """One that resets a lane in the step after its episode has ended, and whose `info` is empty."""
    spec = recipe.source
    if not (isinstance(spec, EnvSpec) and spec.vector_entry_point) or recipe.wrappers or recipe.frame_stack:
        return None
    # A changed copy of another package's entry may still name that package's vector class.
    if _package(spec.entry_point) != _package(spec.vector_entry_point) or _package(spec.entry_point) == "ale_py":
        return None
    limits = {"max_episode_steps": recipe.max_episode_steps} if recipe.max_episode_steps else {}
    options: dict[str, Any] = limits | recipe.kwargs
    try:
        for seed, trial in enumerate([options, options | {"max_episode_steps": _SHORT_LIMIT}]):
            with closing(gymnasium.make(spec, **trial)) as single, closing(_make(spec, 1, trial)) as vector:
                if not _play_alike(single, vector, seed):
                    return None
        return _make(spec, lanes, options)
    except Exception:  # The single environment will do, and it reports its own errors.
        return None


def _package(entry: Any) -> str:
    module = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
    return module.partition(".")[0]


def _make(spec: EnvSpec, lanes: int, options: dict[str, Any]) -> Vector:
    return gymnasium.make_vec(spec, lanes, "vector_entry_point", **options)


def _play_alike(single: gymnasium.Env[Any, Any], vector: Vector, seed: int) -> bool:
    """Over several episodes, with the same seeds and actions."""
    spaces = vector.single_observation_space, vector.single_action_space
    if spaces != (single.observation_space, single.action_space):
        return False
    actions, has_ended = copy.deepcopy(single.action_space), True
    actions.seed(seed)
    for step in range(_COMPARED_STEPS):
        if has_ended and not _are_alike(single.reset(seed=step), vector.reset(seed=step)):
            return False
        action = actions.sample()
        result = single.step(action)
        if not _are_alike(result, vector.step(np.array([action]))):
            return False
        if has_ended := result[2] or result[3]:
            _, *reward_and_endings, _ = vector.step(np.array([action]))
            if np.any(reward_and_endings):  # so it was a real step, and the reset came earlier or never comes
                return False
    return True


def _are_alike(single: tuple[Any, ...], vector: tuple[Any, ...]) -> bool:
    pairs = zip(single[:-1], vector[:-1], strict=True)
    return not (single[-1] or vector[-1]) and all(np.allclose(one, many[0], 1e-4, 1e-5) for one, many in pairs)
