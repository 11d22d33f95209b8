"""DQN, SAC and their replay buffer, on tiny tasks with known answers."""

import numpy as np
import pytest
import torch

from rl import toys
from rl.helpers import SMALL_REPLAY, Bench, flat, latest, metrics
from xcluster import InputError, rl
from xcluster.rl.algorithms.off_policy import fixed
from xcluster.rl.algorithms.replay import ReplayBuffer
from xcluster.rl.runs import checkpoints, replay_file

QUICK = {**SMALL_REPLAY, "lr": 0.01, "gamma": 0.3, "updates_per_step": 0.25, "steps": 768}


def filled(env, size, rollouts, **settings):
    bench = Bench(env, algo="dqn", **settings)
    replay = ReplayBuffer(bench.blueprint, size)
    for _ in range(rollouts):
        replay.add(bench.sample(random_share=1))
    return bench, replay


@pytest.mark.parametrize("truly", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_each_drawn_step_has_its_own_next_observation_whatever_the_sizes(seed, truly):
    random = np.random.default_rng(seed)
    length, time, envs, size, smaller = (int(random.integers(1, high)) for high in (7, 9, 4, 150, 100))
    settings = {"env_kwargs": {"length": length, "truly": truly}, "rollout_steps": time, "envs": envs}
    bench, replay = filled(toys.Counter, size, 30, **settings)
    restored = ReplayBuffer(bench.blueprint, smaller)
    restored.restore(replay.state())
    restored.add(bench.sample())
    for each in (replay, restored):
        drawn = each.draw(500, random)
        now, then = drawn.observations["vector"][:, 0], drawn.next_observations["vector"][:, 0]
        assert now.max() < length
        assert np.array_equal(drawn.goes_on, (now + 1 < length) | (not truly))
        assert np.array_equal(then[drawn.goes_on], now[drawn.goes_on] + 1)


def test_the_step_before_a_failure_bootstraps_from_what_it_led_to():
    settings = {"env_kwargs": {"fault": "raise", "at": 11}, "on_env_error": "restart"}
    drawn = filled(toys.Faulty, 1000, 4, **settings)[1].draw(2000, np.random.default_rng(0))
    assert drawn.goes_on.all()
    assert np.array_equal(drawn.next_observations["vector"], drawn.observations["vector"] + 1)


@pytest.mark.parametrize("where", ["observation", "info"])
def test_dqn_explores_and_bootstraps_within_the_masks(where):
    bench, replay = filled(toys.Doors, 1000, 4, env_kwargs={"where": where}, max_episode_steps=3, fast_path=False)
    drawn = replay.draw(500, np.random.default_rng(0))
    assert set(drawn.actions.ravel()) == {0, 1, 2, 3}
    assert (drawn.next_masks.sum(1) == 2).all()
    algorithm = bench.algorithm
    for network in (algorithm.module, algorithm.target_network):
        network.policy_head.weight.data.zero_()
        network.policy_head.bias.data = torch.arange(4.0)
    algorithm.replay, algorithm._filter = replay, lambda rows: rows
    steps = algorithm._draw()
    best = [max(np.flatnonzero(mask)) for mask in steps.next_masks.numpy()]
    np.testing.assert_allclose(
        fixed(algorithm.targets, steps), steps.rewards.numpy() + 0.99 * np.array(best), atol=1e-5
    )


@pytest.mark.parametrize(("truly", "expected"), [(False, 1 / (1 - 0.8)), (True, 1 / (1 - 0.8 / 2))])
def test_dqn_learns_the_value_of_endless_reward_despite_a_time_limit(train, truly, expected):
    # Where a true ending follows half of the steps, the value v has v = 1 + 0.8 v / 2.
    settings = {"gamma": 0.8, "target_every": 10, "lr": {"start": 0.05, "end": 0}, "steps": 1600, "minibatch_size": 256}
    kwargs = {"length": 2, "truly": truly, "blind": True}
    run = train(toys.Counter, algo="dqn", config=[QUICK, settings], env_kwargs=kwargs).out
    assert metrics(run)[-1]["q_value"] == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(("limit", "expected"), [(1, 1 / (1 - 0.5)), (None, 1 / (1 - 0.5 * 0.9))])
def test_sac_learns_it_too(train, limit, expected):
    class Paid(toys.Cue):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 1.0, *rest

    settings = {"gamma": 0.5, "tau": 0.2, "temperature": 0, "minibatch_size": 256, "max_episode_steps": limit}
    run = train(Paid, algo="sac", config=[QUICK, settings], env_kwargs={"actions": "box"}).out
    assert metrics(run)[-1]["q_value"] == pytest.approx(expected, abs=0.08)


def test_sacs_actions_have_the_density_of_a_squashed_normal_and_are_those_of_the_samplers():
    bench = Bench(toys.Oven, algo="sac", fast_path=False)
    algorithm, ones = bench.algorithm, np.ones((200, 1), np.float32)
    algorithm.module.policy_head.bias.data = torch.tensor([0.4, -0.7])
    algorithm.random = np.random.default_rng(1)
    actions, log_probs = algorithm.draw_actions({"vector": torch.from_numpy(ones)})
    outputs = algorithm.network.infer({"vector": ones}, ones[:, :0]).outputs
    normal = torch.distributions.Normal(torch.tensor(outputs[:, :1]), torch.tensor(outputs[:, 1:]).exp())
    reference = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    np.testing.assert_allclose(log_probs.detach(), reference.log_prob(actions.detach())[:, 0], atol=1e-3)
    distribution = bench.blueprint.distribution
    sampled = distribution.choose(outputs, distribution.noise(np.random.default_rng(1), 200))
    np.testing.assert_allclose(sampled, actions.detach(), atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    ("algo", "observations", "actions"),
    [("dqn", "box", "discrete"), ("dqn", "image", "discrete"), ("sac", "discrete", "box"), ("sac", "image", "box")],
)
def test_each_kind_of_space_is_learned(train, algo, observations, actions):
    settings = [QUICK, {"observation_filter": True, "reward_filter": True, "lr": 3e-3}]
    run = train(toys.Cue, algo=algo, config=settings, env_kwargs={"observations": observations, "actions": actions}).out
    assert rl.evaluate(run).mean_return == 10


def test_sac_finds_a_setting_far_from_zero_and_lowers_its_temperature(train):
    run = train(toys.Oven, algo="sac", config=[QUICK, {"updates_per_step": 0.7}]).out
    assert rl.load(run).act(np.ones(1))[0] == pytest.approx(225, abs=5)
    assert metrics(run)[-1]["temperature"] < 0.2


@pytest.mark.parametrize(("algo", "env"), [("dqn", toys.Cue), ("sac", toys.Oven)])
def test_resuming_restores_the_replay_buffer_targets_and_optimizers(train, algo, env):
    run = train(env, algo=algo, steps=256, config=[QUICK, {"learning_starts": 200}]).out
    before = latest(run)
    held = replay_file.read(before.path, before.replay_sha256)
    train(resume=run, steps=320, config={"lr": 0} | ({"tau": 0} if algo == "sac" else {}))
    after = latest(run)
    assert [row["replay_steps"] for row in metrics(run)] == [64, 128, 192, 256, 320]
    assert after.algorithm_state["optimizer/updates"] == before.algorithm_state["optimizer/updates"] + 16 == 32
    networks = [name for name in before.algorithm_state if "optimizer" not in name]
    assert any(name.startswith("target") for name in networks)
    assert all(np.array_equal(after.algorithm_state[name], before.algorithm_state[name]) for name in networks)
    kept = replay_file.read(after.path, after.replay_sha256)
    assert np.array_equal(kept["actions"][: len(held["actions"])], held["actions"])
    assert [(path / replay_file.NAME).exists() for path in checkpoints.list_checkpoints(run)] == [0, 0, 0, 1, 1]


def test_a_damaged_replay_buffer_is_reported_and_filled_again_before_learning(train, caplog):
    run = train(toys.Cue, algo="dqn", steps=192, config=[QUICK, {"learning_starts": 128}]).out
    file = latest(run).path / replay_file.NAME
    file.write_bytes(file.read_bytes()[:-1] + b"\x07")
    train(resume=run, steps=320)
    assert "has no whole replay buffer" in caplog.text
    assert [(row["replay_steps"], "q_loss" in row) for row in metrics(run)[-2:]] == [(64, False), (128, True)]


@pytest.mark.parametrize(("algo", "env"), [("dqn", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_a_runs_config_file_gives_the_same_weights(train, algo, env):
    run = train(env, algo=algo, steps=192, config=QUICK).out
    assert np.array_equal(flat(latest(run).weights), flat(latest(train(config=run / "config.yaml").out).weights))


@pytest.mark.parametrize(
    ("algo", "env", "settings", "message"),
    [
        (
            "dqn",
            "Pendulum-v1",
            {},
            r"dqn needs one Discrete action, and Pendulum-v1 has Box.*use ppo, a2c, appo or sac",
        ),
        ("dqn", toys.Cue, {"env_kwargs": {"actions": "multi"}}, "use ppo, a2c or appo"),
        ("sac", "CartPole-v1", {}, "sac needs Box actions with finite bounds.*use ppo, a2c, appo or dqn"),
        ("sac", toys.Oven, {"env_kwargs": {"high": np.inf}}, "with finite bounds.*use ppo, a2c or appo"),
        ("dqn", toys.Cue, {"clip": 0.1}, "dqn does not use the setting clip, which is for ppo, a2c or appo"),
        ("dqn", toys.Cue, {"tau": 0.1}, "dqn does not use the setting tau, which is for sac"),
        ("sac", toys.Oven, {"use_lstm": True}, "sac does not use the setting lstm, which is for ppo, a2c or appo"),
        ("appo", toys.Cue, {"buffer_size": 10}, "which is for dqn or sac"),
        ("dqn", toys.Cue, {"train_batch_size": 32}, "write minibatch_size or batch_size"),
        ("dqn", toys.Cue, {"buffer_size": 1e10, "steps": 1e10}, "GiB.*lower buffer_size"),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused_with_one_that_can(train, algo, env, settings, message):
    with pytest.raises(InputError, match=message):
        train(env, algo=algo, config=settings)
