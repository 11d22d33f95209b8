import ppo
import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

ray.init(num_cpus=3, include_dashboard=False)
algorithm = (
    PPOConfig()
    .environment(ppo.ENV)
    .env_runners(num_env_runners=2, num_envs_per_env_runner=ppo.ENVS // 2)
    .training(
        train_batch_size_per_learner=ppo.BATCH,
        minibatch_size=ppo.BATCH,
        num_epochs=ppo.EPOCHS,
        lr=ppo.LR,
        gamma=ppo.GAMMA,
        lambda_=ppo.LAMBDA,
        clip_param=ppo.CLIP,
        vf_loss_coeff=ppo.VALUE_COEF,
        grad_clip=ppo.MAX_GRAD_NORM,
        use_kl_loss=False,
    )
    .rl_module(
        model_config=DefaultModelConfig(fcnet_hiddens=ppo.HIDDEN, fcnet_activation="tanh", vf_share_layers=False)
    )
    .reporting(metrics_num_episodes_for_smoothing=20)
    .debugging(seed=ppo.SEED)
    .build_algo()
)
meter = ppo.Meter()
while True:
    runners = algorithm.train()["env_runners"]
    if not meter(runners["num_env_steps_sampled_lifetime"], runners.get("episode_return_mean")):
        break
