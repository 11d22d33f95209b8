"""What training and evaluation hand back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Episode:
    """One finished training episode. `info` is that of its last step."""

    total_reward: float
    length: int
    sampler: int
    info: dict[str, Any]


@dataclass(frozen=True)
class Summary:
    """The fields of summary.json, and `out`, the run folder."""

    env: str
    algo: str
    steps: int
    episodes: int
    mean_return: float | None
    seconds: float
    steps_per_second: float
    seed: int
    reached_target: bool
    observation_filter: dict[str, int] | None
    out: Path


@dataclass(frozen=True)
class Evaluation:
    """The returns of whole episodes, as the environment paid them."""

    episodes: int
    mean_return: float
    std_return: float
    mean_length: float
    returns: list[float]
