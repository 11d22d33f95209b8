import warnings

import pytest

import xcluster
from xcluster.wire import arrays, values

torch = pytest.importorskip("torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@xcluster.remote_class
class Runner:
    def run(self, function, *args):
        return function(*args)


@pytest.fixture(scope="module")
def runner(connected):
    return Runner()


KINDS = {
    "plain": lambda t: t,
    "transposed": lambda t: t.T,
    "sliced": lambda t: t[1::2, 1],
    "expanded": lambda t: t[0].expand(3, -1),
    "bfloat16": lambda t: t.bfloat16(),
    "bool": lambda t: t > 3,
    "conjugate": lambda t: (t * 1j).conj(),
    "scalar": lambda t: t.sum(),
    "empty": lambda t: t[:0],
    "parameter": torch.nn.Parameter,
    "computed": lambda t: t.requires_grad_() * 2,
    "sparse": lambda t: t.to_sparse(),
}


@pytest.mark.parametrize("side", [4, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_tensors_arrive_equal_writable_and_unshared(runner, kind, side):
    def wipe(tensor):
        return tensor.detach().clone(), tensor, tensor.detach().zero_()

    sent, expected = (KINDS[kind](torch.arange(side * side * 1.0).reshape(side, side)) for _ in range(2))
    seen, returned, _ = runner.run(wipe, sent)
    assert (type(returned), returned.dtype, returned.requires_grad) == (type(sent), sent.dtype, sent.requires_grad)
    assert torch.equal(seen.to_dense(), expected.to_dense())
    assert torch.equal(sent.to_dense(), expected.to_dense())
    returned.detach().zero_()


def test_a_model_with_tied_weights_trains_in_an_actor(runner):
    def step(model):
        model(torch.ones(64)).sum().backward()
        with torch.no_grad():
            model[0].weight -= model[0].weight.grad
        return model

    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    model[1].weight = model[0].weight
    trained = runner.run(step, model)
    assert trained[1].weight is trained[0].weight
    assert torch.allclose(trained[1].weight, step(model)[1].weight, atol=1e-5)


def test_torch_takes_as_many_threads_as_the_actor_has_cpus(runner):
    assert runner.run(lambda: torch.get_num_threads()) == 1


def test_big_tensors_travel_out_of_band():
    body, buffers, _ = values.encode({"weights": torch.ones(512, 512).T})
    assert len(body) < 1000
    assert [len(buffer) for buffer in buffers] == [1 << 20]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a process without a GPU")
def test_tensors_labelled_with_a_gpu_load_on_the_cpu_with_one_warning(monkeypatch):
    monkeypatch.setattr(arrays, "_warned_of_missing_gpu", False)
    body, buffers, _ = values.encode([torch.ones(3), torch.nn.Parameter(torch.ones(3))])
    body = body.replace(b"cpu", b"xpu")  # The label is all that tells a GPU tensor's pickle from this one.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loaded = values.decode(body, buffers) + values.decode(body, buffers)
    assert [tensor.tolist() for tensor in loaded] == [[1, 1, 1]] * 4
    assert len(caught) == 1


@needs_gpu
def test_gpu_tensors_stay_on_a_gpu_only_where_there_is_one(runner):
    def device(tensor):
        return tensor.device.type

    assert runner.run(device, torch.ones(3, device="cuda")) == "cpu"
    assert Runner.options(gpus=1)().run(device, torch.ones(3, device="cuda")) == "cuda"
