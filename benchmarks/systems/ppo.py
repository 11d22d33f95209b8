"""The PPO settings that every trainer gets, and how its two measurements end."""

import os
import sys
import time

import workloads

ENV, ENVS, BATCH, EPOCHS = "CartPole-v1", 8, 256, 20
LR, GAMMA, LAMBDA, CLIP, VALUE_COEF, MAX_GRAD_NORM, HIDDEN = 1e-3, 0.98, 0.8, 0.2, 0.5, 0.5, [64, 64]

TO_TARGET, SEED = sys.argv[1] == "to_target", int(os.environ["ROUND"])
TARGET, STEPS = 475, 200_000 if TO_TARGET else 64 * BATCH


class Meter:
    """Call it after each iteration, until it returns False. The first iteration is left out of the rate."""

    def __init__(self):
        self.first = None

    def __call__(self, steps, mean_of_last_20):
        now = time.time()
        self.first = self.first or (now, steps)
        if TO_TARGET and (mean_of_last_20 or 0) >= TARGET:
            workloads.report({"ppo_target": now - float(os.environ["LAUNCHED_AT"]), "ppo_steps": steps})
        elif steps >= STEPS:
            assert not TO_TARGET, "it did not reach the target"
            assert mean_of_last_20 > 50, f"it did not learn: the mean return is {mean_of_last_20}"
            workloads.report({"ppo_rate": (steps - self.first[1]) / (now - self.first[0])})
        else:
            return True
        return False
