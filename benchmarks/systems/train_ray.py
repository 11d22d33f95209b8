import ray
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from training import SEED, TASK, Meter

settings = TASK.settings
ray.init(num_cpus=3, include_dashboard=False)
algorithm = (
    PPOConfig()
    .environment(TASK.env)
    .env_runners(num_env_runners=2, num_envs_per_env_runner=settings["envs"] // 2)
    .training(
        train_batch_size_per_learner=settings["batch_size"],
        minibatch_size=settings["batch_size"],
        num_epochs=settings["epochs"],
        lr=settings["lr"],
        gamma=settings["gamma"],
        lambda_=settings["gae_lambda"],
        clip_param=settings["clip"],
        vf_loss_coeff=settings["value_coef"],
        grad_clip=settings["max_grad_norm"],
        use_kl_loss=False,
    )
    .rl_module(
        model_config=DefaultModelConfig(
            fcnet_hiddens=settings["hidden"], fcnet_activation="tanh", vf_share_layers=False
        )
    )
    .reporting(metrics_num_episodes_for_smoothing=20)
    .debugging(seed=SEED)
    .build_algo()
)
meter = Meter()
while True:
    runners = algorithm.train()["env_runners"]
    if not meter(runners["num_env_steps_sampled_lifetime"], runners.get("episode_return_mean")):
        break
