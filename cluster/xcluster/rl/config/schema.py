"""The settings that every run has, each with its default and its parser."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from xcluster import InputError
from xcluster.rl.config import parsers, user_code
from xcluster.rl.config.parsers import Parser, choice, flag, number, optional, whole
from xcluster.rl.config.user_code import Reference

# Parsed settings from one place, such as a preset or a file, under their xcluster names.
Layer = dict[str, Any]

_REFERENCES = ("env", "algo", "custom_model", "on_episode", "on_iteration")
_KEYWORDS = ("env_kwargs", "custom_model_kwargs")
_ACTIVATIONS = ("tanh", "relu", "elu", "silu", "gelu", "leaky_relu", "sigmoid", "linear")
_UNSAVED = "<not saved: "  # opens the marker that a checkpoint holds in place of a live object


def setting(default: Any, parser: Parser, *, fixed: bool = False) -> Any:
    """A field of a `Config`. A `fixed` one cannot change on resuming, because what was saved depends on it."""
    return dataclasses.field(default_factory=lambda: copy.copy(default), metadata={"parser": parser, "fixed": fixed})


@dataclass(frozen=True)
class Config:
    """The settled settings of one run. Each algorithm adds its own in a subclass, which becomes a dataclass too."""

    unused: ClassVar[tuple[str, ...]] = ()  # of this class's settings, those that the algorithm has no use for

    env: Reference = setting("", parsers.reference)
    env_kwargs: dict[str, Any] = setting({}, parsers.keywords)
    imports: list[str] = setting([], parsers.names)
    files: list[str] = setting([], parsers.paths)
    max_episode_steps: int | None = setting(None, optional(whole()))
    wrappers: list[Any] = setting([], parsers.wrappers)
    frame_stack: int | None = setting(None, optional(whole(1, 1024)), fixed=True)
    algo: Reference = setting("ppo", parsers.reference, fixed=True)
    seed: int = setting(0, whole(0))

    steps: int | None = setting(1_000_000, optional(whole()))
    iterations: int | None = setting(None, optional(whole()))
    target_return: float | None = setting(None, optional(number()))
    max_episodes: int | None = setting(None, optional(whole()))
    max_seconds: float | None = setting(None, optional(number(0)))

    samplers: int = setting(2, whole(1, 4096))
    envs: int | None = setting(8, whole(1, 65536))
    envs_per_sampler: int | None = setting(None, whole(1, 4096))
    batch_size: int | None = setting(1024, whole(1, 10**8))
    rollout_steps: int | None = setting(None, whole(1, 10**7))
    on_env_error: str = setting("stop", choice("stop", "restart"))
    step_timeout: float | None = setting(None, optional(parsers.seconds))

    gamma: float = setting(0.99, number(0, 1))
    observation_filter: bool = setting(False, parsers.filter_switch, fixed=True)
    reward_filter: bool = setting(False, parsers.filter_switch, fixed=True)
    clip_rewards: bool | float | None = setting(None, optional(parsers.reward_clip))
    scale_actions: bool | None = setting(None, optional(flag), fixed=True)
    mask_actions: bool = setting(True, flag)

    hidden: list[int] | None = setting(None, optional(parsers.widths))
    activation: str = setting("tanh", choice(*_ACTIVATIONS, swish="silu", leakyrelu="leaky_relu"), fixed=True)
    layout: str = setting("xcluster", choice("xcluster", "rllib"), fixed=True)
    share_layers: bool = setting(False, flag, fixed=True)
    lstm: bool = setting(False, flag, fixed=True)
    lstm_size: int = setting(64, whole(1, 8192))
    sequence_length: int = setting(32, whole())
    log_std: float = setting(0.0, number(-20, 5))
    custom_model: Reference | None = setting(None, optional(parsers.reference))
    custom_model_kwargs: dict[str, Any] = setting({}, parsers.keywords)

    device: str = setting("auto", choice("auto", "cpu", "cuda", gpu="cuda"))
    precision: str = setting("float32", choice("float32", "bfloat16", fp32="float32", bf16="bfloat16"))
    threads: int | None = setting(None, optional(whole(1, 1024)))
    fast_path: bool = setting(True, flag)
    vectorize: bool = setting(False, flag)
    replay_check: bool = setting(True, flag)
    checkpoint_every: int | None = setting(None, optional(whole()))
    checkpoint_iterations: int | None = setting(None, optional(whole(0)))
    keep_checkpoints: int | None = setting(5, optional(whole()))
    eval_every: int | None = setting(None, optional(whole()))
    eval_iterations: int | None = setting(None, optional(whole(0)))
    eval_episodes: int = setting(10, whole(1, 10**6))
    log_info: bool | list[str] = setting([], parsers.info_keys)
    on_episode: Reference | None = setting(None, optional(parsers.reference))
    on_iteration: Reference | None = setting(None, optional(parsers.reference))
    legacy: bool = setting(False, flag, fixed=True)  # read environments and their spaces as 0.1.0 did

    def __init_subclass__(cls) -> None:
        """A setting may be written as `name = default`, with or without its type."""
        types = inspect.get_annotations(cls)
        inherited = {field.name: field.metadata for field in dataclasses.fields(cls)}
        for name, default in list(vars(cls).items()):
            if name in inherited and not isinstance(default, dataclasses.Field):
                parser, fixed = inherited[name]["parser"], inherited[name]["fixed"]
                setattr(cls, name, setting(parser(default), parser, fixed=fixed))
            elif name != "unused" and not name.startswith("_") and _is_plain(default):
                setattr(cls, name, setting(default, parsers.like(default, str(types.get(name)))))
        declared = [name for name, value in vars(cls).items() if isinstance(value, dataclasses.Field)]
        if lacking := sorted(types.keys() - {*declared, "unused"}):
            raise InputError(f"{cls.__qualname__}.{lacking[0]} needs a default: a number, flag, text, list or None")
        cls.__annotations__ = dict.fromkeys(declared, Any)
        dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        if not (self.steps or self.iterations or self.max_episodes) and self.max_seconds is None:
            raise InputError("a run needs a limit: steps, iterations, max_episodes or max_seconds")

    @classmethod
    def parsers(cls) -> dict[str, Parser]:
        fields = dataclasses.fields(cls)
        return {field.name: field.metadata["parser"] for field in fields if field.name not in cls.unused}

    @property
    def algo_name(self) -> str:
        return user_code.name_of(self.algo)

    def to_json(self) -> dict[str, Any]:
        """Classes and functions become their names, and live objects a marker."""
        data = {name: getattr(self, name) for name in self.parsers()}
        for name in _REFERENCES:
            data[name] = None if data[name] is None else user_code.name_of(data[name])
        for name in _KEYWORDS:
            data[name] = _plain_keywords(data[name])
        data["wrappers"] = [
            {user_code.name_of(wrapper): _plain_keywords(arguments)} if arguments else user_code.name_of(wrapper)
            for wrapper, arguments in self.wrapper_pairs
        ]
        return data

    def without_user_code(self) -> Config:
        """The settings of this class alone, with nothing that would take the user's code along to a sampler."""
        left_out = (*_REFERENCES, *_KEYWORDS, "wrappers")
        kept = {name: getattr(self, name) for name in Config.parsers() if name not in left_out}
        return Config(**kept, algo=self.algo_name)

    def require_saved(self, name: str) -> None:
        """Refuse keyword arguments that still hold a marker in place of a live object."""
        mappings = [arguments for _, arguments in self.wrapper_pairs] if name == "wrappers" else [getattr(self, name)]
        for key, value in (item for mapping in mappings for item in mapping.items()):
            if not is_saved(value):
                raise InputError(
                    f"{name}[{key!r}] was a live object ({value[len(_UNSAVED) : -1]}), which a checkpoint cannot hold; "
                    f"pass it again from Python in {name}"
                )

    @property
    def wrapper_pairs(self) -> list[tuple[Reference, dict[str, Any]]]:
        """Each wrapper with its arguments, innermost first."""
        return [next(iter(item.items())) if isinstance(item, dict) else (item, {}) for item in self.wrappers]

    @property
    def masks_actions(self) -> bool:
        return self.mask_actions and not self.legacy

    @property
    def envs_each(self) -> int:
        return max(self.envs_per_sampler or 1, math.ceil((self.envs or 1) / self.samplers))

    @property
    def rollout_shape(self) -> tuple[int, int]:
        """The steps that each environment takes per iteration, as (sequences, steps in each)."""
        envs = self.samplers * self.envs_each
        length = max(self.rollout_steps or 1, math.ceil((self.batch_size or 1) / envs))
        sequences = math.ceil(length / self.sequence_length) if self.lstm else length
        return sequences, math.ceil(length / sequences)

    @property
    def steps_per_iteration(self) -> int:
        return self.samplers * self.envs_each * math.prod(self.rollout_shape)

    @property
    def total_steps(self) -> int | None:
        """None where only time or episodes limit the run."""
        return self._fewest_steps(self.steps, self.iterations)

    @property
    def checkpoint_interval(self) -> int | None:
        tenth = self.total_steps and math.ceil(self.total_steps / 10)
        return self._fewest_steps(self.checkpoint_every, self.checkpoint_iterations) or tenth

    @property
    def eval_interval(self) -> int | None:
        return self._fewest_steps(self.eval_every, self.eval_iterations)

    def _fewest_steps(self, steps: int | None, iterations: int | None) -> int | None:
        return min(filter(None, (steps, (iterations or 0) * self.steps_per_iteration)), default=None)


# Two ways to say one thing. A layer that uses either overrides both in the layers below.
ALTERNATIVES = (
    ("steps", "iterations"),
    ("envs", "envs_per_sampler"),
    ("batch_size", "rollout_steps"),
    ("checkpoint_every", "checkpoint_iterations"),
    ("eval_every", "eval_iterations"),
)


def merge(layers: Iterable[Layer]) -> Layer:
    """Later layers win."""
    merged: Layer = {}
    for layer in layers:
        below = dict(merged)
        for pair in ALTERNATIVES:
            if any(layer.get(key) is not None for key in pair):
                merged.update(dict.fromkeys(pair))
        merged.update(layer)
        for key in layer.keys() & below.keys() & set(_KEYWORDS):
            merged[key] = below[key] | layer[key]
        if "imports" in layer and "imports" in below:
            merged["imports"] = list(dict.fromkeys(below["imports"] + layer["imports"]))
    return merged


def is_saved(value: Any) -> bool:
    return not (isinstance(value, str) and value.startswith(_UNSAVED))


def _plain_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    return {key: _plain_or_marker(value) for key, value in keywords.items()}


def _plain_or_marker(value: Any) -> Any:
    if _is_plain(value):
        return json.loads(json.dumps(value, default=np.generic.item))
    return f"{_UNSAVED}{type(value).__name__}>"


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if isinstance(value, float | np.floating):
        return bool(np.isfinite(value))
    return value is None or type(value) in (bool, int, str) or isinstance(value, np.integer | np.bool_)
