import json

import pytest

from support.cli import xcluster

pytest.importorskip("gymnasium")

MAIN = """
import gymnasium, numpy as np

class TrafficSim(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, tariff=None):
        self.tariff = tariff

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.tariff.price if self.tariff else 1.0, False, False, {}

gymnasium.register("tsim-v0", entry_point="main:TrafficSim", max_episode_steps=5)
"""


def test_an_id_resolves_on_the_worker_however_the_driver_registered_it(blind):
    script = """
        import gymnasium, threading, xcluster
        import main

        class Tariff:
            price = 3.0

        gymnasium.register("priced-v0", main.TrafficSim, kwargs={"tariff": Tariff()})
        gymnasium.register("locked-v0", main.TrafficSim, kwargs={"tariff": threading.Lock()})

        @xcluster.remote_class
        class Player:
            def reward(self, name):
                env = gymnasium.make(name)
                env.reset()
                return env.step(0)[1]

        xcluster.connect()
        player = Player()
        print(player.reward("tsim-v0"), player.reward("priced-v0"))
        gymnasium.register("late-v0", lambda: main.TrafficSim(Tariff()))
        print(Player().reward("late-v0"))
        try:
            player.reward("locked-v0")
        except xcluster.SerializationError as error:
            print("kwargs['tariff']" in str(error))
    """
    done = blind.project({"run.py": script, "main.py": MAIN}).python("run.py")
    assert (done.stdout, done.stderr) == ("1.0 3.0\n3.0\nTrue\n", "")


def test_an_environment_registered_by_a_module_called_main_trains_from_the_command_line(blind):
    pytest.importorskip("torch")
    folder = blind.project({"main.py": MAIN}).folder
    options = ["--import", "main", "--steps", 256, "--samplers", 1, "--out", "run", "--address", blind.address]
    xcluster("train", "tsim-v0", *options, cwd=folder, env=blind.variables)
    assert json.loads((folder / "run/summary.json").read_text())["mean_return"] == 5


def test_an_environment_class_with_a_live_object_in_its_arguments_trains(blind):
    pytest.importorskip("torch")
    script = """
        import main, xcluster

        class Tariff:
            def __init__(self, price):
                self.price = price

        class OneStep(main.TrafficSim):
            def step(self, action):
                observation, reward, _, _, info = super().step(action)
                return observation, reward, True, False, info

        xcluster.connect()
        run = xcluster.rl.train(OneStep, env_kwargs={"tariff": Tariff(2.5)}, steps=256, samplers=1, out="run")
        print(run.mean_return)
    """
    assert blind.output_of(script, {"main.py": MAIN}).split()[-1] == "2.5"
