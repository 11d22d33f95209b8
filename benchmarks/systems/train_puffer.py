"""PufferLib on its fastest path: its own CartPole, in C, in the learner's process."""

import sys

import torch
from pufferlib import pufferl, vector
from pufferlib.ocean.cartpole.cartpole import Cartpole
from pufferlib.pytorch import layer_init
from torch import nn
from training import SEED, TASK, Meter

settings = TASK.settings


def tower(outputs, gain):
    layers, width = [], 4
    for size in settings["hidden"]:
        layers += [layer_init(nn.Linear(width, size)), nn.Tanh()]
        width = size
    return nn.Sequential(*layers, layer_init(nn.Linear(width, outputs), gain))


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.policy, self.value = tower(2, 0.01), tower(1, 1)

    def forward(self, observations, state=None):
        return self.policy(observations), self.value(observations)

    forward_eval = forward


del sys.argv[1:]  # It reads the command line.
config = pufferl.load_config("puffer_cartpole")["train"] | {
    "env": "cartpole",
    "device": "cpu",
    "use_rnn": False,
    "optimizer": "adam",
    "anneal_lr": False,
    "adam_beta1": 0.9,
    "prio_alpha": 0.0,
    "total_timesteps": 2 * TASK.steps,
    "batch_size": settings["batch_size"],
    "bptt_horizon": "auto",
    "minibatch_size": settings["minibatch_size"],
    "update_epochs": settings["epochs"],
    "learning_rate": settings["lr"],
    "clip_coef": settings["clip"],
    "vf_coef": 2 * settings["value_coef"],  # It halves the squared error.
    "ent_coef": settings["entropy_coef"],
    **{name: settings[name] for name in ("gamma", "gae_lambda", "max_grad_norm")},
}
torch.manual_seed(SEED)
torch.set_num_threads(1)  # the fastest for so little arithmetic
envs = vector.make(Cartpole, env_kwargs={"num_envs": settings["envs"]}, backend=vector.PufferEnv, seed=SEED)
trainer, meter, is_going = pufferl.PuffeRL(config, envs, Policy()), Meter(), True
lengths = []
while is_going:
    lengths = trainer.evaluate()["episode_length"][-20:] or lengths  # It forgets them whenever it prints.
    trainer.train()
    is_going = meter(trainer.global_step, sum(lengths) / max(len(lengths), 1))
trainer.utilization.stop()  # a thread that would keep the process alive
