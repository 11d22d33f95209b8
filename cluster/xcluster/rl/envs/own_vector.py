"""An environment's own vector class, where it is seen to play as the single environment does."""

from __future__ import annotations

import copy
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from xcluster.rl.config import user_code
from xcluster.rl.envs.recipes import Recipe

Vector = VectorEnv[Any, Any, Any]

# No trial can show that two classes always agree. These do, and a test of ours checks it.
_KNOWN = "gymnasium.envs.classic_control."
_COMPARED_STEPS = 200
_SHORT_LIMIT = 3  # since a trial may never reach the real one


class Unfit(Exception):
    """Says why the vector class cannot be used."""


def is_known(recipe: Recipe) -> bool:
    spec = recipe.source
    entries = (spec.entry_point, spec.vector_entry_point) if isinstance(spec, EnvSpec) else (None,)
    return all(isinstance(entry, str) and entry.startswith(_KNOWN) for entry in entries)


def own_vector(recipe: Recipe, lanes: int) -> Vector:
    """One that resets a lane in the step after its episode has ended."""
    spec = recipe.source
    if not (isinstance(spec, EnvSpec) and spec.vector_entry_point):
        raise Unfit("it has no vector_entry_point in a gymnasium registration")
    if recipe.wrappers or recipe.frame_stack:
        raise Unfit("wrappers and frame_stack need single environments")
    limit = recipe.max_episode_steps or spec.max_episode_steps
    options: dict[str, Any] = ({"max_episode_steps": limit} if limit else {}) | recipe.kwargs
    try:
        _compare(spec, options)
        if limit:
            _compare(spec, options | {"max_episode_steps": _SHORT_LIMIT})
        _check_independence(spec, lanes, options)
        return _make(spec, lanes, options)
    except Unfit:
        raise
    except Exception as error:
        raise Unfit(f"a trial of it raised {user_code.describe(error)}") from None


def _make(spec: EnvSpec, lanes: int, options: dict[str, Any]) -> Vector:
    return gymnasium.make_vec(spec, lanes, "vector_entry_point", **options)


def _compare(spec: EnvSpec, options: dict[str, Any]) -> None:
    """One lane with the single environment, over several episodes with the same seeds and actions."""
    with closing(gymnasium.make(spec, **options)) as single, closing(_make(spec, 1, options)) as vector:
        spaces = vector.single_observation_space, vector.single_action_space
        if spaces != (single.observation_space, single.action_space):
            raise Unfit("its spaces are not those of the single environment")
        actions, has_ended = copy.deepcopy(single.action_space), True
        actions.seed(0)
        for step in range(_COMPARED_STEPS):
            if has_ended and _difference(single.reset(seed=step), _first(vector.reset(seed=step))):
                raise Unfit("with the same seed, it begins another episode than the single environment does")
            action = actions.sample()
            result = single.step(action)
            if part := _difference(result, _first(vector.step(np.array([action])))):
                limit = options.get("max_episode_steps")
                raise Unfit(f"its {part} differed from the single environment's, with max_episode_steps={limit}")
            has_ended = result[2] or result[3]
            if has_ended and np.any(vector.step(np.array([action]))[1:4]):
                raise Unfit("it does not reset a copy in the step after its episode's end")


def _check_independence(spec: EnvSpec, lanes: int, options: dict[str, Any]) -> None:
    """The first lane's first step must not depend on what the others do."""
    results, own_action = [], None
    for seed in range(2):
        with closing(_make(spec, lanes, options)) as vector:
            vector.reset(seed=0)
            vector.action_space.seed(seed)
            actions = np.array(vector.action_space.sample())
            actions[0] = own_action = actions[0] if own_action is None else own_action
            results.append(copy.deepcopy(_first(vector.step(actions))))
    if part := _difference(*results):
        raise Unfit(f"the {part} of one copy depends on the actions of the others")


def _first(result: tuple[Any, ...]) -> tuple[Any, ...]:
    """The first lane's part of it."""
    return *(rows[0] for rows in result[:-1]), result[-1]


def _difference(one: tuple[Any, ...], other: tuple[Any, ...]) -> str | None:
    parts = zip(("observation", "reward", "termination", "truncation"), one[:-1], other[:-1], strict=False)
    return next((name for name, ours, theirs in parts if not np.allclose(ours, theirs, 1e-4, 1e-5)), None)
