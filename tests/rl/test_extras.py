"""Atari and MuJoCo, where their extras are installed."""

import pytest

from rl.helpers import Bench, latest
from xcluster import rl


def test_pong_trains_on_stacks_of_four_grey_frames(train):
    pytest.importorskip("ale_py", reason="needs the atari extra")
    run = train("ALE/Pong-v5", steps=32, config={"envs": 2, "batch_size": 32, "epochs": 1}).out
    checkpoint = latest(run)
    assert checkpoint.observation_space.shape == (4, 84, 84)
    assert checkpoint.config.clip_rewards is True
    assert rl.evaluate(run, episodes=1, max_episode_steps=20).mean_length == 20


def test_a_lost_life_ends_the_episode_for_learning_but_not_for_the_score():
    pytest.importorskip("ale_py", reason="needs the atari extra")
    rollout = Bench("ALE/Breakout-v5", envs=1, batch_size=90).sample()
    assert rollout.ends.any()
    assert not rollout.next_values[rollout.ends].any()
    assert rollout.episodes == []


def test_mujoco_tasks_get_their_preset(train):
    pytest.importorskip("mujoco", reason="needs the mujoco extra")
    summary = train("InvertedPendulum-v5", steps=128, config={"batch_size": 128})
    assert summary.observation_filter == {"count": 128}
