"""The settings that every trainer gets, under xcluster's names, and how a measurement ends."""

import os
import sys
import time
from typing import NamedTuple

import workloads


class Task(NamedTuple):
    env: str
    algo: str
    settings: dict
    warm_up: int  # steps that are left out of the rate, since SBX compiles in them
    steps: int
    least_return: float | None = None  # at the end, to show that it has learned


def ppo(envs, batch, minibatch, epochs, **more):
    common = {"lr": 1e-3, "gamma": 0.98, "gae_lambda": 0.8, "clip": 0.2, "value_coef": 0.5, "max_grad_norm": 0.5}
    sizes = {"envs": envs, "batch_size": batch, "minibatch_size": minibatch, "epochs": epochs}
    return common | sizes | {"entropy_coef": 0.0} | more


CARTPOLE, SMALL, TARGET = "CartPole-v1", [64, 64], 475
PONG = ppo(8, 1024, 256, 4, lr=2.5e-4, gamma=0.99, gae_lambda=0.95, clip=0.1, entropy_coef=0.01)
REPLAY = {"envs": 4, "hidden": [256, 256], "learning_starts": 1024, "buffer_size": 100_000, "gamma": 0.99}
DQN = REPLAY | {"batch_size": 256, "minibatch_size": 64, "updates_per_step": 0.5, "target_every": 128, "lr": 1e-3}
DQN |= {"double_q": False, "exploration_fraction": 0.2, "epsilon": 0.04}
SAC = REPLAY | {"batch_size": 64, "minibatch_size": 256, "updates_per_step": 1.0, "lr": 1e-3}

TASKS = {
    "ppo_rate": Task(CARTPOLE, "ppo", ppo(8, 256, 256, 20, hidden=SMALL), 512, 16_384, 50),
    "ppo_target": Task(CARTPOLE, "ppo", ppo(8, 256, 256, 20, hidden=SMALL), 0, 200_000),
    "ppo_wide": Task(CARTPOLE, "ppo", ppo(512, 16_384, 1024, 1, hidden=SMALL), 32_768, 2**19, 50),
    "ppo_widest": Task(CARTPOLE, "ppo", ppo(512, 512, 256, 1, hidden=SMALL), 16_384, 2**18),
    "pong": Task("ALE/Pong-v5", "ppo", PONG, 1024, 6144),
    "dqn": Task(CARTPOLE, "dqn", DQN, 2048, 12_288, 25),
    "sac": Task("Pendulum-v1", "sac", SAC, 1280, 2304),
}
NAME, SYSTEM, SEED = sys.argv[1], os.environ["SYSTEM"], int(os.environ["ROUND"])
TASK = TASKS[NAME]


class Meter:
    """Call it after each iteration, until it returns False."""

    def __init__(self):
        self.first = None

    def __call__(self, steps, mean_of_last_20):
        now = time.time()
        if self.first is None and steps >= TASK.warm_up:
            self.first = now, steps
        if NAME == "ppo_target" and (mean_of_last_20 or 0) >= TARGET:
            workloads.report({"ppo_target": now - float(os.environ["LAUNCHED_AT"]), "ppo_steps": steps})
        elif steps >= TASK.steps:
            assert NAME != "ppo_target", "it did not reach the target"
            has_learned = TASK.least_return is None or mean_of_last_20 > TASK.least_return
            assert has_learned, f"it did not learn: the mean return is {mean_of_last_20}"
            workloads.report({NAME: (steps - self.first[1]) / (now - self.first[0])})
        else:
            return True
        return False
