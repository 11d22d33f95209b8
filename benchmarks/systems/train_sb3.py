"""Stable-Baselines3, or SBX, which has the same interface on JAX."""

from importlib import import_module

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack
from training import SEED, SYSTEM, TASK, Meter

settings, is_atari = TASK.settings, TASK.env.startswith("ALE/")
envs, batch = settings["envs"], settings["batch_size"]


class Measure(BaseCallback):
    meter, going = Meter(), True

    def _on_rollout_start(self):
        returns = [episode["r"] for episode in self.model.ep_info_buffer][-20:]
        self.going = self.meter(self.model.num_timesteps, sum(returns) / len(returns) if returns else None)

    def _on_step(self):
        return self.going


def environments():
    if not is_atari:
        return make_vec_env(TASK.env, envs, SEED)
    import_module("ale_py")
    return VecFrameStack(make_atari_env(TASK.env, envs, SEED, env_kwargs={"frameskip": 1}), 4)


def own_arguments():
    if TASK.algo == "ppo":
        return {
            "n_steps": batch // envs,
            "n_epochs": settings["epochs"],
            "gae_lambda": settings["gae_lambda"],
            "clip_range": settings["clip"],
            "vf_coef": settings["value_coef"],
            "ent_coef": settings["entropy_coef"],
            "max_grad_norm": settings["max_grad_norm"],
        }
    replay = {name: settings[name] for name in ("buffer_size", "learning_starts")}
    replay |= {"train_freq": batch // envs, "gradient_steps": round(batch * settings["updates_per_step"])}
    if TASK.algo == "sac":
        return replay
    return replay | {
        "target_update_interval": round(settings["target_every"] / settings["updates_per_step"]),
        "exploration_fraction": settings["exploration_fraction"],
        "exploration_final_eps": settings["epsilon"],
    }


if not is_atari and TASK.algo != "sac":
    torch.set_num_threads(1)  # the fastest for so little arithmetic
library = import_module("sbx" if SYSTEM == "sbx" else "stable_baselines3")
getattr(library, TASK.algo.upper())(
    "CnnPolicy" if is_atari else "MlpPolicy",
    environments(),
    batch_size=settings["minibatch_size"],
    learning_rate=settings["lr"],
    gamma=settings["gamma"],
    policy_kwargs={} if is_atari else {"net_arch": settings["hidden"]},
    seed=SEED,
    device="cpu",
    **own_arguments(),
).learn(TASK.steps + 2 * batch, Measure())
