import ppo

import xcluster.rl

meter = ppo.Meter()
xcluster.rl.train(
    ppo.ENV,
    steps=ppo.STEPS,
    seed=ppo.SEED,
    config={
        "envs": ppo.ENVS,
        "batch_size": ppo.BATCH,
        "minibatch_size": ppo.BATCH,
        "epochs": ppo.EPOCHS,
        "lr": ppo.LR,
        "gamma": ppo.GAMMA,
        "gae_lambda": ppo.LAMBDA,
        "clip": ppo.CLIP,
        "value_coef": ppo.VALUE_COEF,
        "max_grad_norm": ppo.MAX_GRAD_NORM,
        "hidden": ppo.HIDDEN,
    },
    on_iteration=lambda row: meter(row["steps"], row["mean_return"]),
)
