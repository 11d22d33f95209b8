"""Each hand-written part gives the results of the plain one."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rl import toys
from rl.helpers import SMALL, Bench, flat, latest
from xcluster.host.capacity import cpu_capacity
from xcluster.rl.algorithms.on_policy import make_batch
from xcluster.rl.algorithms.optimizer import Optimizer
from xcluster.rl.envs.actions import Decoder
from xcluster.rl.models.distributions import distribution_for
from xcluster.rl.models.mlp import MLP
from xcluster.rl.models.networks import TorchNetwork


@pytest.mark.parametrize("actions", ["discrete", "multi", "box", "dict", "masked"])
@pytest.mark.parametrize(("clip", "optimizer"), [(0.1, "adam"), (None, "rmsprop")], ids=["ppo", "a2c"])
@pytest.mark.parametrize(("hidden", "activation"), [([16, 8], "tanh"), ([8], "relu"), ([], "tanh")])
def test_the_written_out_backward_pass_takes_the_steps_of_autograd(actions, clip, optimizer, hidden, activation):
    env, kwargs = (toys.Doors, {"where": "info"}) if actions == "masked" else (toys.Cue, {"actions": actions})
    settings = {"env_kwargs": kwargs, "hidden": hidden, "activation": activation, "optimizer": optimizer}
    settings |= {"value_coef": 0.7, "entropy_coef": 0.05} | ({"clip": clip} if clip else {"algo": "a2c"})
    fast, plain = Bench(env, **settings), Bench(env, fast_path=False, **settings)
    assert isinstance(fast.algorithm.network, MLP)
    assert isinstance(plain.algorithm.network, TorchNetwork)
    rollout, plain_rollout = fast.sample(), plain.sample()
    for field in ("actions", "log_probs", "values", "next_values"):
        np.testing.assert_allclose(getattr(rollout, field), getattr(plain_rollout, field), atol=1e-5)

    batch = make_batch([rollout], fast.config, None)
    random = np.random.default_rng(0)
    batch = batch._replace(observations={"vector": random.standard_normal((64, 2), np.float32)})
    fast.algorithm.begin(batch)
    plain.algorithm.begin(batch)
    for _ in range(8):
        step = (random.permutation(64)[:48], 0.02 if clip else 0.003, True)
        losses = fast.algorithm.descend(*step)
        assert losses == pytest.approx(plain.algorithm.descend(*step), rel=1e-3, abs=1e-4)
    assert clip is None or losses["clip_fraction"] > 0
    np.testing.assert_allclose(fast.algorithm.network.flat_weights(), plain.algorithm.network.flat_weights(), atol=2e-4)
    moments = [np.hstack(list(bench.algorithm.state().values())) for bench in (fast, plain)]
    np.testing.assert_allclose(*moments, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (toys.Doors, {"algo": "dqn", "env_kwargs": {"where": "info"}, "max_episode_steps": 3, "target_every": 3}),
        ("CartPole-v1", {"algo": "dqn", "double_q": False, "target_every": 3, "hidden": [], "max_grad_norm": 0.1}),
        (toys.Cue, {"algo": "sac", "env_kwargs": {"actions": "box"}, "tau": 0.3, "hidden": [16, 8]}),
        ("Pendulum-v1", {"algo": "sac", "activation": "tanh", "temperature": 0.3, "max_grad_norm": 1}),
        ("Pendulum-v1", {"algo": "sac", "hidden": [], "target_entropy": 2, "lr": 0.1}),
    ],
)
def test_dqn_and_sac_in_numpy_take_the_steps_of_autograd_and_save_the_same_state(env, settings):
    settings = {"lr": 0.01, "updates_per_step": 1 / 16, **settings}
    fast, plain = Bench(env, **settings), Bench(env, fast_path=False, **settings)
    assert isinstance(fast.algorithm.network, MLP)
    assert isinstance(plain.algorithm.network, TorchNetwork)
    before = fast.algorithm.network.flat_weights()
    for _ in range(3):
        rollouts = [fast.sample(random_share=0.5)]
        assert fast.algorithm.update(rollouts) == pytest.approx(plain.algorithm.update(rollouts), rel=1e-3, abs=1e-4)
    weights = fast.algorithm.network.flat_weights()
    assert abs(weights - before).max() > 0.02
    np.testing.assert_allclose(weights, plain.algorithm.network.flat_weights(), atol=3e-4)
    ours, theirs = fast.algorithm.state(), plain.algorithm.state()
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], rtol=2e-3, atol=3e-4, err_msg=name, strict=True)
    fast.algorithm.restore(theirs)
    plain.algorithm.restore(ours)
    assert np.array_equal(flat(fast.algorithm.state()), flat(theirs))
    assert np.array_equal(flat(plain.algorithm.state()), flat(ours))


def test_sac_gives_the_same_weights_on_two_threads_as_on_one():
    settings = {"algo": "sac", "hidden": [256, 256], "minibatch_size": 256, "updates_per_step": 1 / 16}
    benches = [Bench("Pendulum-v1", threads=threads, **settings) for threads in (None, 1)]
    assert [bench.algorithm._uses_helper for bench in benches] == [cpu_capacity() > 1, False]
    for bench in benches:
        assert "q_loss" in bench.algorithm.update([bench.sample()])
    assert np.array_equal(*(flat(bench.algorithm.state()) for bench in benches))


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
@pytest.mark.parametrize("convert", [np.array, torch.tensor], ids=["numpy", "torch"])
def test_the_flat_optimizer_takes_the_steps_of_torch_optim(kind, convert):
    random = np.random.default_rng(0)
    reference = torch.nn.Parameter(torch.zeros(20, dtype=torch.float64))
    theirs = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}[kind]([reference], lr=0.01, eps=1e-5)
    weights, ours = convert(np.zeros(20)), Optimizer(kind, 0.5, convert(np.zeros(20)))
    for scale in 10.0 ** random.uniform(-6, 1, 70):
        gradient = scale * random.standard_normal(20)
        reference.grad = torch.tensor(gradient)
        norm = torch.nn.utils.clip_grad_norm_([reference], 0.5)
        theirs.step()
        change, our_norm = ours.step(convert(gradient), 0.01)
        weights -= change
        assert our_norm == pytest.approx(float(norm))
    np.testing.assert_allclose(weights.tolist(), reference.tolist(), atol=1e-10)


def test_distributions_agree_with_torch_and_sample_as_they_score():
    random = np.random.default_rng(0)
    outputs = np.tile(random.standard_normal(4, np.float32), (20_000, 1))
    tensor = torch.from_numpy(outputs)
    references = [
        (spaces.MultiDiscrete([2, 2]), torch.distributions.Categorical(logits=tensor.reshape(-1, 2, 2))),
        (toys.box(2), torch.distributions.Normal(tensor[:, :2], tensor[:, 2:].exp())),
    ]
    for space, reference in references:
        distribution = distribution_for(Decoder(space))
        actions = distribution.choose(outputs, distribution.noise(random, len(outputs)))
        score = distribution.score(outputs, actions)
        log_probs, entropy = score.log_probs, score.entropy()
        np.testing.assert_allclose(log_probs, reference.log_prob(torch.from_numpy(actions)).sum(1), atol=1e-4)
        np.testing.assert_allclose(entropy, reference.entropy().sum(1), atol=1e-5)
        assert -log_probs.mean() == pytest.approx(entropy[0], abs=0.03)


def test_whole_runs_agree_and_each_path_resumes_the_other(train):
    settings = {**SMALL, "observation_filter": True, "reward_filter": True}
    runs = [train("Pendulum-v1", steps=256, config=[settings, {"fast_path": fast}]).out for fast in (True, False)]
    np.testing.assert_allclose(flat(latest(runs[0]).weights), flat(latest(runs[1]).weights), atol=1e-4)
    before = flat(latest(runs[0]).weights)
    for run, fast in zip(runs, (False, True), strict=True):
        train(resume=run, steps=512, config={"fast_path": fast})
    np.testing.assert_allclose(flat(latest(runs[0]).weights), flat(latest(runs[1]).weights), atol=1e-4)
    assert abs(flat(latest(runs[0]).weights) - before).max() > 3e-4
