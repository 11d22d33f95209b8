"""A gymnasium environment that registers itself when it is imported."""

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    """Walk from the left end to the right one. Every step costs 1."""

    def __init__(self, length):
        self.length = length
        self.observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.observe(), {}

    def step(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        return self.observe(), -1.0, self.position == self.length, False, {}

    def observe(self):
        return np.array([self.position / self.length], np.float32)


gymnasium.register("Corridor-v0", entry_point="corridor:Corridor", max_episode_steps=50, kwargs={"length": 8})
