"""Making an environment on any machine, and calling it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import TimeLimit

from xcluster import InputError, XClusterError
from xcluster.rl.config import user_code
from xcluster.rl.envs import arguments, atari, games, old_gym, wrapping
from xcluster.rl.envs.arguments import Place
from xcluster.rl.envs.wrapping import Env, Wrapping

OF_THE_DRIVER = Place()


class Maker(Protocol):
    """A recipe, or the names from which a worker finds one."""

    @property
    def name(self) -> str: ...

    def make(self, place: Place = OF_THE_DRIVER, **extra: Any) -> Env: ...

    def find(self) -> Recipe: ...


@dataclass(frozen=True)
class Recipe:
    """How to make one environment. It travels to the samplers."""

    name: str
    source: EnvSpec | Callable[..., Any]
    kwargs: dict[str, Any]
    max_episode_steps: int | None
    wrappers: tuple[Wrapping, ...]
    frame_stack: int | None
    legacy: bool
    # Never read: being in a sampler's arguments makes these modules travel, and the checker see them.
    modules: tuple[ModuleType, ...]

    @property
    def defining_module(self) -> str:
        entry = self.source.entry_point if isinstance(self.source, EnvSpec) else self.source
        return entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", None) or ""

    def find(self) -> Recipe:
        return self

    def make(self, place: Place = OF_THE_DRIVER, **extra: Any) -> Env:
        try:
            env, frames = self._construct(self.kwargs | extra, place)
        except XClusterError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot make {self.name}: {user_code.describe(error)}") from error
        try:
            wrapped = with_wrappers(env, self.name, self.wrappers, self.max_episode_steps)
            is_one_frame = len(wrapped.observation_space.shape or ()) == 2
            return wrapping.stack_frames(wrapped, self.frame_stack or (frames if is_one_frame else None))
        except BaseException:
            with suppress(Exception):
                env.close()
            raise

    def make_as_written(self, place: Place) -> Env:
        """What `gymnasium.make` or the factory gives, with no preprocessing."""
        try:
            if isinstance(self.source, EnvSpec):
                return self._make_registered(self.source, {}, place)
            return adapted(arguments.make(self.source, self.kwargs, place, is_registered=True), self.name)
        except XClusterError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot make {self.name}: {user_code.describe(error)}") from error

    def _construct(self, kwargs: dict[str, Any], place: Place) -> tuple[Env, int | None]:
        """The environment before the `wrappers`, and the frames to stack after them unless a setting says."""
        # Samplers check every observation themselves, and say more than gymnasium's checker would.
        options: dict[str, Any] = {"max_episode_steps": self.max_episode_steps, "disable_env_checker": True, **kwargs}
        source, limit = self.source, self.max_episode_steps
        brings_its_own = any("atari" in user_code.name_of(wrapper).lower() for wrapper, _ in self.wrappers)
        if not isinstance(source, EnvSpec):
            if games.is_pettingzoo(env := self._call(source, kwargs, place)):
                return env, None
        elif not self.defining_module.startswith("ale_py"):
            env, limit = self._make_registered(source, options, place), None
        elif (source.kwargs | kwargs).get("obs_type") == "ram":
            return gymnasium.make(source, **options), None
        elif brings_its_own:
            return gymnasium.make(source, **{"frameskip": 1, **options}), None
        else:
            frameskip = None if self.legacy else kwargs.get("frameskip")
            return _limited(atari.make(source, options | {"max_episode_steps": None}, frameskip), limit), atari.STACK
        if atari.shows_the_raw_screen(env) and not (self.legacy or brings_its_own):
            return _limited(atari.Lives(atari.Screens(env)), limit), atari.STACK
        return _limited(env, limit), None

    def _make_registered(self, spec: EnvSpec, options: dict[str, Any], place: Place) -> Env:
        entry = spec.entry_point
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
        assert creator, "it was registered without an entry point"
        through_us = dataclasses.replace(spec, entry_point=lambda **kwargs: self._call(creator, kwargs, place))
        env = gymnasium.make(through_us, **options)
        if made := env.unwrapped.spec:
            made.entry_point = entry
        return env

    def _call(self, creator: Callable[..., Any], kwargs: dict[str, Any], place: Place) -> Env:
        if old_gym.is_old_class(creator) and not old_gym.takes(creator, "render_mode"):
            kwargs = {key: value for key, value in kwargs.items() if key != "render_mode"}
        return adapted(arguments.make(creator, kwargs, place, isinstance(self.source, EnvSpec)), self.name)


def _limited(env: Env, steps: int | None) -> Env:
    return TimeLimit(env, steps) if steps else env


def with_wrappers(env: Env, name: str, wrappers: Sequence[Wrapping], limit: int | None) -> Env:
    """A PettingZoo environment gets its time limit only here, since its wrappers must see its own interface."""
    wrapped = wrapping.wrap(env, wrappers)
    if games.is_pettingzoo(wrapped):
        return games.game_of(wrapped, name, limit)
    return _limited(adapted(wrapped, name), limit) if games.is_pettingzoo(env) else wrapped


def adapted(env: Any, name: str) -> Env:
    """As a gymnasium environment, if it is one environment for one agent. One of PettingZoo's stays as it is."""
    if games.is_pettingzoo(env):
        return env  # type: ignore[no-any-return]
    kind, bases = type(env).__name__, [f"{base.__module__}.{base.__name__}" for base in type(env).__mro__]
    if any(base.endswith(".MultiAgentEnv") for base in bases) or (
        hasattr(env, "possible_agents") and not isinstance(env, gymnasium.Env)
    ):
        raise InputError(
            f"{name} is a multi-agent environment that lacks PettingZoo's interface\n"
            "  give it that of a ParallelEnv or an AECEnv, or wrap it in a gymnasium environment that plays the others"
        )
    inner = getattr(env, "unwrapped", env)  # some of gym's wrappers have `num_envs` around one environment too
    if any(base.endswith((".VectorEnv", ".VecEnv")) for base in bases) or (
        hasattr(inner, "num_envs") and not isinstance(inner, gymnasium.Env)
    ):
        raise InputError(
            f"{name} gave a vector environment ({kind}); give one environment, and set `envs` for the number of copies"
        )
    if not all(hasattr(env, part) for part in ("reset", "step", "observation_space", "action_space")):
        raise InputError(f"{name} gave a {kind}, which is not a gymnasium environment")
    if not isinstance(env, gymnasium.Env):
        return old_gym.OldGym(env)
    if old_gym.takes(env.unwrapped.reset, "seed"):
        return env
    if env is not env.unwrapped:
        raise _half_converted(name)
    return old_gym.OldGym(env)


def _half_converted(name: str) -> InputError:
    return InputError(
        f"{name} mixes gymnasium with the old gym interface. To finish converting it:\n"
        "  reset(self, *, seed=None, options=None) calls super().reset(seed=seed) and returns (observation, info)\n"
        "  step(self, action) returns (observation, reward, terminated, truncated, info)"
    )


def reset(env: Env, name: str, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
    return checked_reset(env.reset(seed=seed), name)


def checked_reset(result: Any, name: str) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise _half_converted(name)
    return result


def step(env: Env, name: str, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
    try:
        observation, reward, terminated, truncated, info = env.step(action)
    except ValueError as error:
        if "(expected 5, got 4)" in str(error):  # raised here, or in any wrapper on the way
            raise _half_converted(name) from None
        raise
    return observation, reward, terminated, truncated, info
