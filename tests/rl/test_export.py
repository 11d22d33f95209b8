"""Exported files in onnxruntime, against `Policy.act`."""

import functools
import hashlib
import importlib
import json
import operator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from rl import export_toys, toy_models, toys
from support.cli import xcluster
from xcluster import InputError, XClusterError, rl
from xcluster.rl.envs.observations import leaves
from xcluster.rl.runs import checkpoints

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")

from xcluster.rl.export.exporting import export  # noqa: E402

SAMPLES = Path(__file__).parent / "samples"
TINY = {"samplers": 1, "envs": 2, "batch_size": 32}


@pytest.fixture(autouse=True)
def no_progress_thread(monkeypatch):
    """Where tqdm is installed, the exporter's unseen progress bar starts a thread that stays."""
    with suppress(ImportError):
        monkeypatch.setattr(importlib.import_module("tqdm").tqdm, "monitor_interval", 0)


@pytest.fixture
def shaken(train):
    """A run whose weights are large and random. New ones would give nearly the same action everywhere."""

    def make(observations, actions, mask=0, **settings):
        env = functools.partial(export_toys.Anything, observations, actions, mask)
        return shake(train(env, steps=32, config=TINY | settings).out)

    return make


def shake(run):
    checkpoint, random = checkpoints.locate(run), np.random.default_rng(0)
    arrays = safetensors.numpy.load((checkpoint / "arrays.safetensors").read_bytes())
    for name, array in sorted(arrays.items()):
        if name.startswith("weights/") and array.ndim > 1:
            arrays[name] = random.normal(0, 2 / np.sqrt(array[0].size), array.shape).astype(array.dtype)
    (checkpoint / "arrays.safetensors").write_bytes(data := safetensors.numpy.save(arrays))
    state = json.loads((checkpoint / "state.json").read_text()) | {"arrays_sha256": hashlib.sha256(data).hexdigest()}
    (checkpoint / "state.json").write_text(json.dumps(state))
    return run


def parts(space, value):
    return [functools.reduce(operator.getitem, path, value) for path, _ in leaves(space)]


def compare(run, folder, draw=None, **loading):
    """Gives the session, and each part of the actions that both chose."""
    export(run, file := folder / "policy.onnx", **loading)
    session, policy = onnxruntime.InferenceSession(file), rl.load(run, **loading)
    space, inputs, random = policy.observation_space, session.get_inputs(), np.random.default_rng(1)
    widths = {each.name: each.shape[-1] for each in inputs}
    assert {each.shape[0] for each in (*inputs, *session.get_outputs())} == {"batch"}
    space.seed(1)
    chosen = []
    for rows in (1, 2, 25):
        policy.reset()
        state = {"state": np.zeros((rows, widths["state"]), np.float32)} if "state" in widths else {}
        for _ in range(4):
            drawn = [draw(random) if draw else space.sample() for _ in range(rows)]
            observations = concatenate(space, drawn, create_empty_array(space, rows))
            mask = (
                {"action_mask": random.random((rows, widths["action_mask"])) < 0.5} if "action_mask" in widths else {}
            )
            given = {each.name: part for each, part in zip(inputs, parts(space, observations), strict=False)}
            results = session.run(None, given | mask | state)
            state = state and {"state": results.pop()}
            for result, wanted in zip(
                results, parts(policy.action_space, policy.act(observations, **mask)), strict=True
            ):
                assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
                np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)
            chosen.append(results)
    actions = [np.concatenate(each) for each in zip(*chosen, strict=True)]
    assert all(len(np.unique(part, axis=0)) > 1 for part in actions), "a constant action would prove little"
    return session, actions


def names(session):
    return [each.name for each in session.get_inputs()], [each.name for each in session.get_outputs()]


def test_the_filter_keeps_a_small_deviation_beside_a_large_mean(train, tmp_path):
    run = shake(train(toys.Noise, steps=32, config=TINY | {"observation_filter": True}).out)
    session, _ = compare(run, tmp_path, lambda random: random.normal([1000, 0, -5], [8, 0.01, 30]))
    assert names(session) == (["observation"], ["action"])
    assert b"whole_policy.py" not in (tmp_path / "policy.onnx").read_bytes()


@pytest.mark.long
def test_a_box_is_scaled_and_clipped(shaken, tmp_path):
    low, high = (
        np.array([[-0.5, 0], [-np.inf, -np.inf]], np.float32),
        np.array([[1, np.inf], [0.5, np.inf]], np.float32),
    )
    observations = spaces.Box(-3, 3, (2, 3), np.float64)
    _, (actions,) = compare(shaken(observations, spaces.Box(low, high)), tmp_path)
    assert (actions[:, 0, 0].min(), actions[:, 0, 0].max()) == (-0.5, 1)


def test_every_kind_of_space_at_once_with_a_mask_in_the_observation(shaken, tmp_path):
    inner = [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3]], start=[[5, 0]]), spaces.MultiBinary((2, 2))]
    observations = spaces.Dict(
        action_mask=spaces.MultiBinary(12), count=spaces.Box(0, 50, (), np.int32), inner=spaces.Tuple(inner)
    )
    actions = spaces.Dict(
        dial=spaces.Box(150, 250, (2,), np.float64),
        gear=spaces.Discrete(3, start=4),
        notch=spaces.Box(-9, 9, (1,), np.int16),
        rest=spaces.Tuple([spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(2)]),
    )
    session, _ = compare(shaken(observations, actions, observation_filter=True), tmp_path)
    assert names(session) == (
        [f"observation.{name}" for name in ("action_mask", "count", "inner.0", "inner.1", "inner.2")],
        [f"action.{name}" for name in ("dial", "gear", "notch", "rest.0", "rest.1")],
    )


@pytest.mark.long
def test_a_mask_from_info_and_an_lstms_state_are_further_inputs(shaken, tmp_path):
    run = shaken(spaces.Discrete(4, start=2), spaces.Discrete(5), mask=5, lstm=True, lstm_size=8)
    session, _ = compare(run, tmp_path)
    assert names(session) == (["observation", "action_mask", "state"], ["action", "next_state"])


@pytest.mark.long
def test_dqn_takes_the_best_action_that_is_allowed(shaken, tmp_path):
    compare(shaken(toys.box(3), spaces.Discrete(4, start=1), mask=4, algo="dqn", hidden=[16]), tmp_path)


def test_sac_squashes_its_means_into_the_bounds(shaken, tmp_path):
    _, (actions,) = compare(shaken(toys.box(3), spaces.Box(2, 6, (2,)), algo="sac", hidden=[16]), tmp_path)
    assert 2 <= actions.min() < 3 < 5 < actions.max() <= 6


@pytest.mark.long
@pytest.mark.parametrize(
    ("observations", "settings"),
    [
        (spaces.Box(0, 255, (6, 7, 3), np.uint8), {"frame_stack": 2, "observation_filter": True}),
        (spaces.Tuple([spaces.Box(0, 1, (2, 6, 7)), toys.box(2), spaces.Box(0, 255, (36, 40), np.uint8)]), {}),
    ],
)
def test_images(shaken, tmp_path, caplog, observations, settings):
    compare(shaken(observations, toys.box(2), **settings), tmp_path)
    assert ("give the last 2 observations" in caplog.text) == bool(settings)


@pytest.mark.long
def test_custom_models_with_and_without_their_own_heads(shaken, tmp_path):
    cue = toys.Cue("dict", "dict")
    compare(shaken(cue.observation_space, cue.action_space, custom_model=export_toys.OwnHeads), tmp_path)
    compare(shaken(toys.box(3), toys.box(2), custom_model=toy_models.Features, hidden=[8]), tmp_path)
    compare(shaken(toys.Cue("image").observation_space, toys.box(2), custom_model=export_toys.Viewing), tmp_path)


@pytest.mark.long
def test_a_network_for_one_batch_size_runs_row_by_row(shaken, tmp_path, caplog):
    network = {"custom_model": export_toys.Counting, "lstm": True, "share_layers": True, "layout": "rllib"}
    compare(shaken(toys.box(2, 2), spaces.Discrete(3), mask=3, hidden=[8], **network), tmp_path)
    assert "one row after another" in caplog.text


@pytest.mark.long
def test_a_network_that_cannot_be_exported_is_named_and_the_old_file_stays(shaken, tmp_path):
    class Local(export_toys.Plain):
        pass

    run, file = shaken(toys.box(3), toys.box(2), custom_model=Local), tmp_path / "out" / "policy.onnx"
    with pytest.raises(InputError, match="--custom-model MODULE:CLASS"):
        export(run, file)
    compare(run, file.parent, custom_model="rl.export_toys:Plain")
    before = file.read_bytes()
    with pytest.raises(XClusterError, match=r"depends on a tensor's values \(.*export_toys.py, line \d+\)"):
        export(run, file, "rl.export_toys:Branching")
    with pytest.raises(XClusterError, match="acts otherwise than the policy"):
        export(run, file, "rl.export_toys:Noisy")
    assert list(file.parent.iterdir()) == [file]
    assert file.read_bytes() == before


@pytest.mark.parametrize("sample", ["recall-lstm-format-1", pytest.param("cartpole-format-1", marks=pytest.mark.long)])
def test_checkpoints_of_format_1(sample, tmp_path, caplog):
    width = rl.load(SAMPLES / sample).observation_space.shape
    compare(SAMPLES / sample, tmp_path, lambda random: random.normal(size=width))
    assert [record for record in caplog.records if record.name == "xcluster.rl"] == []


@pytest.mark.long
def test_the_command_lists_the_inputs_and_says_what_is_left_out(tmp_path):
    done = xcluster("export", SAMPLES / "gauge-wrapped-format-2", "new/gauge.onnx", cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "wrote new/gauge.onnx",
        "  input  observation: float32[batch, 2, 1]",
        "  output action: int64[batch]",
    ]
    subjects = ["wrappers:NormalizeObservation", "the last 2 observations", "statistics of NormalizeObservation"]
    session = onnxruntime.InferenceSession(tmp_path / "new" / "gauge.onnx")
    for line, subject in zip(done.stderr.splitlines(), subjects, strict=True):
        assert line.startswith("note: ")
        assert subject in line
        assert subject in session.get_modelmeta().description
    low_and_high = np.array([[[-1], [-1]], [[1], [1]]], np.float32)
    assert session.run(None, {"observation": low_and_high})[0].tolist() == [0, 1]


def test_bad_paths_are_refused(tmp_path):
    (tmp_path / "folder.onnx").mkdir()
    (tmp_path / "notes.txt").write_text("mine")
    for name, message in [
        ("notes.txt", "must end in .onnx"),
        ("folder.onnx", "it is a folder"),
        ("notes.txt/policy.onnx", "cannot write"),
    ]:
        with pytest.raises(InputError, match=message):
            export(SAMPLES / "cartpole-format-1", tmp_path / name)
    with pytest.raises(InputError, match="holds no checkpoint"):
        export(tmp_path, tmp_path / "policy.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder.onnx", "notes.txt"]
