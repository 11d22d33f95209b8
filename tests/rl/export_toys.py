"""An environment with any spaces, and networks that are hard to export."""

import copy

import gymnasium
import numpy as np
import torch
from torch import nn


class Anything(gymnasium.Env):
    """Shows samples of its space for five steps. With `mask`, its infos hold that many flags."""

    def __init__(self, observations, actions, mask=0):
        self.observation_space, self.action_space, self.mask = copy.deepcopy(observations), actions, mask

    def _show(self):
        info = {"action_mask": self.np_random.random(self.mask) < 0.5} if self.mask else {}
        return self.observation_space.sample(), info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**30)))
        self.left = 5
        return self._show()

    def step(self, action):
        self.left -= 1
        observation, info = self._show()
        return observation, 0.0, not self.left, False, info


class Plain(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layer = nn.Linear(int(np.prod(observation_space.shape)), 8)

    def forward(self, observations):
        return self.layer(observations.flatten(1)).tanh()


class OwnHeads(nn.Module):
    """Reads a Dict, and gives two logits and a mean in the environment's units."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.head = nn.Linear(3 + 2 + 36, 4)

    def forward(self, observations):
        cue, image = observations["inner"][0], observations["inner"][1]
        out = self.head(torch.cat([observations["noise"], cue, 4 * image.flatten(1) - 2], 1))
        return out[:, :3] * 20 + torch.tensor([0, 0, 200]), out[:, 3]


class Counting(Plain):
    def forward(self, observations):
        return self.layer(observations.view(len(observations), -1)).tanh()


class Branching(Plain):
    def forward(self, observations):
        if observations.max() > 1:
            observations = observations / 2
        return super().forward(observations)


class Noisy(Plain):
    def forward(self, observations):
        return super().forward(observations + 5 * torch.randn_like(observations))


class Viewing(torch.nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.convolution = torch.nn.Conv2d(3, 2, 3)

    def forward(self, images):
        return self.convolution(images).view(len(images), -1)
