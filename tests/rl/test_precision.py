"""Images and `precision`. Where the processor has no bfloat16, torch computes it in software."""

import numpy as np
import pytest
import torch

from rl import toys
from rl.export_toys import Viewing
from rl.helpers import SMALL, Bench, flat, latest
from xcluster import rl
from xcluster.rl.models import device

IMAGES = {"env_kwargs": {"observations": "image"}}


@pytest.fixture
def processor(monkeypatch):
    def has_bfloat16(answer):
        monkeypatch.setattr(device, "cpu_has_bfloat16", lambda: answer)
        device.has_bfloat16.cache_clear()

    yield has_bfloat16
    device.has_bfloat16.cache_clear()


def scores(**settings):
    bench = Bench(toys.Cue, **IMAGES, **settings)
    rollout = bench.sample()
    return rollout.values, bench.algorithm.score(rollout).values


@pytest.mark.parametrize("model", [None, Viewing])
def test_the_learner_computes_what_the_sampler_did_to_the_digits_of_its_precision(processor, model):
    processor(True)
    errors = {}
    for precision in ("float32", "bfloat16"):
        sampled, learned = scores(precision=precision, custom_model=model)
        assert learned.dtype == torch.float32
        errors[precision] = abs(sampled - learned.detach().numpy()).max()
    assert errors["float32"] < 1e-5 < errors["bfloat16"] < 0.03


def test_without_the_hardware_it_says_so_and_stays_in_float32(processor, caplog):
    processor(False)
    assert torch.equal(scores(precision="bfloat16")[1], scores()[1])
    assert "has no bfloat16" in caplog.text


def test_a_run_in_bfloat16_learns_and_saves_float32(processor, train):
    processor(True)
    settings = [SMALL, IMAGES, {"precision": "bfloat16", "lr": 3e-3, "gamma": 0.3, "device": "cpu"}]
    run = train(toys.Cue, steps=1536, config=settings).out
    assert flat(latest(run).weights).dtype == np.float32
    assert rl.evaluate(run).mean_return == 10
