import json

from support.jobs import wait_for_state
from support.venvs import write_files

ENVIRONMENT = """import gymnasium
gymnasium.register("Own-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=50)
"""


def test_a_detached_run_takes_its_config_and_module_along_and_can_be_fetched_and_resumed(cluster, tmp_path):
    write_files(tmp_path, {"own.py": ENVIRONMENT, "run.yaml": "env: Own-v0\nsamplers: 1\n", ".gitignore": "runs/"})

    def train(*arguments):
        there = ["--address", cluster.address]
        job = cluster.cli("train", *arguments, "--detach", "--device", "cpu", *there, cwd=tmp_path).stdout.strip()
        wait_for_state(cluster, job, "succeeded")
        cluster.cli("fetch", job, "--out", ".", "--force", cwd=tmp_path)
        return json.loads((tmp_path / "runs/one/summary.json").read_text())["steps"]

    assert train(tmp_path / "run.yaml", "--import", "own", "--steps", 1024, "--out", tmp_path / "runs/one") == 1024
    assert train("--resume", "runs/one", "--steps", 2048) == 2048


def test_a_mistake_in_a_detached_run_is_reported_before_anything_is_submitted(cluster):
    assert "banana" in cluster.cli("train", "CartPole-v1", "--detach", "--steps", "banana", expect=2).stderr
    assert "need --detach" in cluster.cli("train", "CartPole-v1", "--gpus", 1, expect=2).stderr
