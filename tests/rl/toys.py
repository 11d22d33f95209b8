"""Tiny environments and models whose right answers are known."""

import os
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


def box(*shape):
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


class Cue(gymnasium.Env):
    """Shows 0 or 1, and pays 1 for the action that says the same. Ten steps, so guessing earns about 5 or less."""

    def __init__(self, observations="box", actions="discrete"):
        self.kind = observations
        self.observation_space = {
            "box": box(2),
            "discrete": spaces.Discrete(2, start=5),
            "image": spaces.Box(0, 255, (8, 8, 3), np.uint8),
            "dict": spaces.Dict(
                {"noise": box(3), "inner": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 255, (6, 6), np.uint8)])}
            ),
        }[observations]
        self.action_space = {
            "discrete": spaces.Discrete(2, start=-1),
            "multi": spaces.MultiDiscrete([2, 3]),
            "binary": spaces.MultiBinary(2),
            "box": spaces.Box(-1, 1, (1,), np.float32),
        }[actions]

    def _show(self):
        self.cue = cue = int(self.np_random.integers(2))
        if self.kind == "image":
            image = np.zeros((8, 8, 3), np.uint8)
            image[:, 4 * cue : 4 * cue + 4, cue] = 255
            return image
        if self.kind == "dict":
            return {"noise": self.np_random.random(3, np.float32), "inner": (cue, np.zeros((6, 6), np.uint8))}
        return 5 + cue if self.kind == "discrete" else np.array([cue, 1 - cue], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self._show(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        if isinstance(self.action_space, spaces.Discrete):
            right = action + 1 == self.cue
        elif isinstance(self.action_space, spaces.Box):
            right = (action[0] > 0) == self.cue
        else:
            right = list(action) == [self.cue, 1 - self.cue]
        self.left -= 1
        return self._show(), float(right), not self.left, False, {"cue": self.cue, "handle": lambda: None}


class Recall(gymnasium.Env):
    """Shows a cue once, and pays for repeating it two to four steps later."""

    observation_space, action_space = box(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = int(self.np_random.integers(2)), int(self.np_random.integers(3, 6))
        return np.eye(2, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.left -= 1
        return np.zeros(2, np.float32), float(not self.left and action == self.cue), not self.left, False, {}


class Counter(gymnasium.Env):
    """Observes its step number, and ends after `length` steps: truly, or by a time limit."""

    observation_space, action_space = box(1), spaces.Discrete(2)

    def __init__(self, length=3, truly=False, blind=False):
        self.length, self.truly, self.scale = length, truly, 0 if blind else 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return np.array([self.time * self.scale], np.float32), 1.0, over and self.truly, over and not self.truly, {}


class Noise(gymnasium.Env):
    """Random observations and rewards. With `log`, appends each step's observation, reward and end to a file there."""

    observation_space, action_space = box(3), spaces.Discrete(2)

    def __init__(self, log=None):
        self.log = log and Path(log, f"{os.getpid()}-{os.urandom(4).hex()}.bin")

    def _show(self):
        self.shown = self.np_random.normal([1000, 0, -5], [1, 0.01, 30]).astype(np.float32)
        return self.shown

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._show(), {}

    def step(self, action):
        reward, draw = float(np.float32(self.np_random.normal(3, 20))), self.np_random.random()
        if self.log:
            with self.log.open("ab") as file:
                file.write(np.array([*self.shown, reward, draw < 0.2], np.float64).tobytes())
        return self._show(), reward, draw < 0.1, 0.1 <= draw < 0.2, {}


class Faulty(Counter):
    """Goes wrong at its step `at`. With `once`, a path, only the first environment to get there does."""

    def __init__(self, fault, at, once=None):
        super().__init__(length=7)
        self.fault, self.at, self.once, self.steps = fault, at, once, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps != self.at or not self._is_first():
            return observation, reward, *rest
        if self.fault == "crash":
            os._exit(3)
        if self.fault == "raise":
            raise KeyError("lane 9")
        wrong = {"nan": np.array([np.nan]), "inf": np.array([np.inf]), "shape": np.zeros(2), "none": None}
        return (observation, np.nan, *rest) if self.fault == "reward" else (wrong[self.fault], reward, *rest)

    def _is_first(self):
        try:
            return self.once is None or os.mkdir(self.once) is None
        except FileExistsError:
            return False


class OldReset(Counter):
    def reset(self):
        return super().reset()[0]


class OldStep(Counter):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or truncated, info


class OldBase:
    observation_space, action_space = box(1), spaces.Discrete(2)
    reset = step = lambda self, *_: None
