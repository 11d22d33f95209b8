"""Episodes in an environment's own vector implementation are those of the single environment."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec

from rl.helpers import Bench
from xcluster import XClusterError
from xcluster.rl.sampling.rollouts import EnvCall

WIDE = {"envs": 32, "batch_size": 32 * 40}


class Single(CartPoleEnv):
    pass


class Alike(CartPoleVectorEnv):
    pass


class Heavier(CartPoleVectorEnv):
    def reset(self, **options):
        self.gravity = 10.0
        return super().reset(**options)


class Unlimited(CartPoleVectorEnv):
    def __init__(self, num_envs, max_episode_steps):
        super().__init__(num_envs)


class Mixing(CartPoleVectorEnv):
    def step(self, action):
        observations, rewards, *rest = super().step(action)
        return observations, rewards + (self.num_envs > 1) * observations[:, 1].sum(), *rest


class Masking(CartPoleVectorEnv):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.ones((self.num_envs, 2))}


class Broken(CartPoleVectorEnv):
    def step(self, action):
        raise RuntimeError


class Spoiling(CartPoleVectorEnv):
    def step(self, action):
        observations, rewards, *rest = super().step(action)
        return observations, rewards * (np.nan if self.num_envs > 1 and self.steps.max() > 1 else 1), *rest


@pytest.fixture
def registered(monkeypatch):
    def register(vector):
        spec = EnvSpec("Poles-v0", Single, vector_entry_point=vector, max_episode_steps=500)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return register


def in_lanes(bench):
    return bench.config.envs_each - len(bench.sampler._copies.single)


def following(observation, action, gravity=9.8):
    env = CartPoleEnv()
    env.state, env.gravity = observation.astype(float), gravity
    return env.step(int(action[0]))[:3]


@pytest.mark.parametrize("limit", [None, 12, 5], ids=["free", "some cut off", "all cut off together"])
def test_every_step_and_episode_is_one_that_the_single_environment_would_give(limit):
    bench = Bench("CartPole-v1", max_episode_steps=limit, **WIDE)
    rollouts = [bench.sample() for _ in range(3)]
    assert in_lanes(bench) > 16
    seen = np.concatenate([rollout.observations["vector"] for rollout in rollouts])
    fields = ("actions", "rewards", "ends", "next_values")
    actions, rewards, ends, next_values = (
        np.concatenate([getattr(each, name) for each in rollouts]) for name in fields
    )
    lengths, expected, firsts = np.zeros(32, int), [], []
    for time, slot in itertools.product(range(len(seen)), range(32)):
        if not lengths[slot]:
            firsts.append(tuple(seen[time, slot]))
        lengths[slot] += 1
        observation, reward, has_fallen = following(seen[time, slot], actions[time, slot])
        assert (rewards[time, slot], ends[time, slot]) == (reward, has_fallen or lengths[slot] == limit)
        value = bench.algorithm.network.infer({"vector": observation[None]}, None).values[0]
        assert next_values[time, slot] == pytest.approx(0 if has_fallen else value, abs=1e-4)
        if ends[time, slot]:
            expected.append((time % 40, lengths[slot], lengths[slot]))
            lengths[slot] = 0
        elif time + 1 < len(seen):
            np.testing.assert_allclose(seen[time + 1, slot], observation, atol=1e-5)
    endings = [ending for rollout in rollouts for ending in rollout.episodes]
    assert sorted((time, episode.length, episode.total_reward) for time, episode in endings) == sorted(expected)
    assert np.abs(firsts).max() <= 0.05
    assert len(set(firsts)) == len(firsts)


def test_a_seed_gives_the_same_rollout():
    first, second = (Bench("CartPole-v1", **WIDE).sample() for _ in range(2))
    assert np.array_equal(first.observations["vector"], second.observations["vector"])
    assert "CartPoleVectorEnv" in first.remarks[0]


def test_a_replay_buffer_gets_what_followed_each_step():
    bench = Bench("CartPole-v1", algo="dqn", max_episode_steps=12, learning_starts=10**6, **WIDE)
    bench.algorithm.update([bench.sample(random_share=1) for _ in range(2)])
    assert in_lanes(bench)
    drawn = bench.algorithm.replay.draw(1000, np.random.default_rng(0))
    results = list(map(following, drawn.observations["vector"], drawn.actions))
    assert [not has_fallen for *_, has_fallen in results] == drawn.goes_on.tolist()
    expected = np.array([observation for observation, *_ in results])
    np.testing.assert_allclose(drawn.next_observations["vector"][drawn.goes_on], expected[drawn.goes_on], atol=1e-5)


@pytest.mark.parametrize(
    ("vector", "remark"),
    [
        (Alike, "episodes run in Alike"),
        (Heavier, "its observation differed"),
        (Unlimited, "its truncation differed"),
        (Mixing, "the reward of one copy depends on the actions of the others"),
        (Broken, "raised RuntimeError"),
        (None, "it has no vector_entry_point"),
    ],
)
def test_another_packages_class_is_used_only_if_asked_for_and_if_it_plays_alike(registered, vector, remark):
    unasked, asked = (Bench(registered(vector), vectorize=flag, **WIDE) for flag in (False, True))
    assert not unasked.sample().remarks
    assert not in_lanes(unasked)
    assert remark in asked.sample().remarks[0]
    assert bool(in_lanes(asked)) == (vector is Alike)


def test_a_changed_copy_of_cartpoles_registration_does_not_get_its_vector_class(registered):
    bench = Bench(registered(gymnasium.spec("CartPole-v1").vector_entry_point), **WIDE)
    bench.sample()
    assert not in_lanes(bench)


@pytest.mark.parametrize(
    "settings",
    [
        {"fast_path": False},
        {"envs": 31},
        {"frame_stack": 2},
        {"on_env_error": "restart"},
        {"wrappers": ["gymnasium.wrappers:NormalizeReward"]},
    ],
    ids=str,
)
def test_settings_that_need_single_environments_get_them(settings):
    bench = Bench("CartPole-v1", **WIDE | settings)
    assert not bench.sample().remarks
    assert not in_lanes(bench)


def test_a_call_that_changes_the_environments_holds_for_every_later_step():
    bench = Bench("CartPole-v1", **WIDE)
    bench.sample()
    assert in_lanes(bench)
    bench.sampler.call(EnvCall("set_wrapper_attr", ("gravity", 30.0), {}))
    rollout = bench.sample()
    seen = rollout.observations["vector"]
    for time, slot in zip(*np.nonzero(~rollout.ends[:-1]), strict=True):
        observation, *_ = following(seen[time, slot], rollout.actions[time, slot], gravity=30.0)
        np.testing.assert_allclose(seen[time + 1, slot], observation, atol=1e-5)


@pytest.mark.parametrize(
    ("vector", "message"), [(Spoiling, "the reward is not a finite number"), (Masking, "needs vectorize=false")]
)
def test_what_a_lane_cannot_be_learned_from_stops_the_run(registered, vector, message):
    error = Bench(registered(vector), vectorize=True, **WIDE).sample()
    assert isinstance(error, XClusterError)
    assert message in str(error)
