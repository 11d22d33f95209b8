import ppo
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

torch.set_num_threads(1)  # the fastest for a network this small


class Measure(BaseCallback):
    meter, going = ppo.Meter(), True

    def _on_rollout_start(self):
        if returns := [episode["r"] for episode in self.model.ep_info_buffer][-20:]:
            self.going = self.meter(self.model.num_timesteps, sum(returns) / len(returns))

    def _on_step(self):
        return self.going


PPO(
    "MlpPolicy",
    make_vec_env(ppo.ENV, n_envs=ppo.ENVS, seed=ppo.SEED),
    n_steps=ppo.BATCH // ppo.ENVS,
    batch_size=ppo.BATCH,
    n_epochs=ppo.EPOCHS,
    learning_rate=ppo.LR,
    gamma=ppo.GAMMA,
    gae_lambda=ppo.LAMBDA,
    clip_range=ppo.CLIP,
    vf_coef=ppo.VALUE_COEF,
    max_grad_norm=ppo.MAX_GRAD_NORM,
    policy_kwargs={"net_arch": ppo.HIDDEN},
    seed=ppo.SEED,
    device="cpu",
).learn(ppo.STEPS + 2 * ppo.BATCH, Measure())
