"""V-trace, and samplers that do not wait for each other."""

import collections
import time
from pathlib import Path

import numpy as np
import pytest

from rl import toys
from rl.helpers import SMALL, Bench, metrics
from xcluster import rl
from xcluster.rl.algorithms.on_policy import estimate_advantages
from xcluster.rl.sampling.pacing import LONGEST_REST, Pacer


@pytest.mark.parametrize("seed", range(5))
def test_the_targets_are_those_of_the_v_trace_sum(seed):
    random, gamma, gae_lambda = np.random.default_rng(seed), 0.9, 0.8
    rewards, values, next_values = random.standard_normal((3, 12, 1))
    ends, weights = random.random((12, 1)) < 0.2, np.minimum(np.exp(random.standard_normal((12, 1))), 1)
    errors = weights * (rewards + gamma * next_values - values)
    expected = np.zeros((12, 1))
    for start in range(12):
        for at in range(start, 12):
            expected[start] += gamma ** (at - start) * np.prod(gae_lambda * weights[start:at]) * errors[at]
            if ends[at]:
                break
    np.testing.assert_allclose(
        estimate_advantages(rewards, values, next_values, ends, gamma, gae_lambda, weights), expected
    )


@pytest.mark.parametrize(
    "settings", [{}, {"fast_path": False}, {"lstm": True, "sequence_length": 4}], ids=["numpy", "torch", "lstm"]
)
@pytest.mark.parametrize("limit", [3, None], ids=["time limit", "true ending"])
def test_the_weights_that_sampled_a_rollout_score_it_as_they_did(settings, limit):
    bench = Bench(toys.Doors, algo="appo", max_episode_steps=limit, **settings)
    bench.sample()
    again = bench.algorithm.rescored(rollout := bench.sample())
    for field in ("log_probs", "values", "next_values"):
        np.testing.assert_allclose(getattr(again, field), getattr(rollout, field), atol=1e-4)


def test_a_step_that_the_policy_has_turned_away_from_counts_for_less():
    bench = Bench(toys.Counter, algo="appo", gamma=0, normalize_advantages=False, env_kwargs={"blind": True})
    rollout = bench.sample()  # each action had a half
    bench.algorithm.network.weights.named["policy_head.bias"][:] = np.log([0.9, 0.1])
    batch = bench.algorithm.batch_of([rollout])
    np.testing.assert_allclose(batch.advantages, np.where(batch.actions[:, 0] == 0, 1, 0.2), atol=1e-5)


@pytest.mark.parametrize(("costs", "turns"), [([1, 1.4, 1], [300] * 3), ([1, 15, 1], [300, 30, 300]), ([9], [300])])
def test_a_slow_environment_gets_little_more_time_than_a_fast_one(costs, turns):
    pacer, taken = Pacer(len(costs)), np.zeros(len(costs))
    for _ in range(300):
        taken += pacer.active
        pacer.spent = np.multiply(costs, pacer.active).tolist()
        pacer.end_rollout()
    assert taken.tolist() == turns


def test_one_long_stall_does_not_rest_an_environment_for_good():
    pacer = Pacer(2)
    for spent in ([1, 10**6], *[[1, 0]] * (LONGEST_REST + 1)):
        pacer.spent = spent
        pacer.end_rollout()
    assert pacer.active == [True, True]


def test_an_environment_that_sat_a_rollout_out_goes_on_where_it_was():
    settings = {"env_kwargs": {"length": 1000}, "lstm": True, "sequence_length": 4, "reward_filter": True}
    bench, taken = Bench(toys.Counter, algo="appo", **settings), []
    for active in ([True] * 4, [False, True, False, True], [True] * 4):
        bench.sampler._pacer.active = active
        taken.append(bench.sample())
    _, second, third = taken
    assert [each.observations["vector"][0, :, 0].tolist() for each in (second, third)] == [[16, 16], [16, 32, 16, 32]]
    np.testing.assert_allclose(third.values[:, 0], second.values[:, 0], atol=1e-5)
    np.testing.assert_allclose(bench.algorithm.rescored(second).next_values, second.next_values, atol=1e-5)
    assert second.return_moments.samples == 32
    assert len(bench.algorithm.batch_of(taken).actions) == 160


def test_it_learns_from_rollouts_of_older_weights(train):
    run = train(toys.Cue, algo="appo", steps=5120, config={"batch_size": 128, "lr": 3e-3, "gamma": 0.3}).out
    assert rl.evaluate(run).mean_return == 10
    assert min(row["importance_weight"] for row in metrics(run)) < 0.999


class Gated(toys.Counter):
    """On the first sampler, it waits at each step until `gate` exists."""

    def __init__(self, env_config):
        super().__init__()
        self.gate, self.waits = Path(env_config["gate"]), env_config.worker_index == 1

    def step(self, action):
        while self.waits and not self.gate.exists():
            time.sleep(0.01)
        return super().step(action)


def test_a_stuck_sampler_holds_nobody_up_and_joins_in_again(connected, tmp_path):
    seen, gate = collections.Counter(), tmp_path / "gate"
    options = {"env_kwargs": {"gate": str(gate)}, "on_episode": lambda episode: seen.update([episode.sampler])}
    with rl.Trainer(Gated, algo="appo", config=SMALL, out=tmp_path / "run", **options) as trainer:
        assert [trainer.train()["steps"] for _ in range(5)][-1] >= 320
        assert set(seen) == {1}
        gate.touch()
        while 0 not in seen:
            trainer.train()


def test_a_lost_sampler_is_replaced(connected, tmp_path):
    kwargs = {"fault": "crash", "at": 20, "once": str(tmp_path / "once")}
    seen = []
    with rl.Trainer(
        toys.Faulty, algo="appo", config=SMALL, env_kwargs=kwargs, out=tmp_path / "run", on_episode=seen.append
    ) as trainer:
        while not trainer.train()["env_restarts"]:
            pass
        seen.clear()
        while len({episode.sampler for episode in seen}) < 2:
            assert trainer.train()["env_restarts"] == 1
