"""The check must fail for a compiled model that is wrong, whatever else the model does that could be blamed."""

import dataclasses
import sys

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import anyshape
from anyshape import CompileError
from anyshape._comparing import AGAINST_EAGER, as_array
from anyshape._compiler import building
from anyshape._compiler.backend.kernels import matrices
from anyshape._compiler.export import onnx_model
from anyshape._compiler.frontends.torch.capture import capture
from anyshape._compiler.frontends.torch.capture.samples import Sample, leaves_at
from anyshape._compiler.ir.graph.weights import ArrayWeight
from models.evaluated import Evaluated, traced

DIFFERS = "differs from eager"
pytestmark = pytest.mark.filterwarnings("error:the compiled model is unchecked")


class Spoilt(Evaluated):
    """Gives `spoil(result, calls since the reset, *arguments)`."""

    def __init__(self, program, spoil):
        self._spoil = spoil
        super().__init__(program)

    def session(self):
        return self

    def reset(self):
        super().reset()
        self._calls = 0

    def __call__(self, *args):
        self._calls += 1
        return self._spoil(super().__call__(*args), self._calls, *args)


def verify(model, example, shapes, spoil=lambda result, *_: result, bounds=None):
    captured = capture(model, example, None, shapes, bounds)
    return captured.verify(Spoilt(captured.program, spoil))


def notes(model):
    return model._manifest.notes["verification"]


def large_model():
    return nn.Sequential(nn.Linear(3, 1500), nn.Linear(1500, 1500), nn.Linear(1500, 2))


def repeats_its_first_result():
    seen = {}
    return lambda result, _, x: seen.setdefault(x.shape, result)


@pytest.mark.parametrize("make", [lambda: nn.Linear(3, 2), large_model], ids=["small", "large"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda result, calls, x: result + (calls == 3),
        lambda result, calls, x: result + (len(x) > 200),
        lambda result, calls, x: result + (calls > 1 and len(x) == 1),
        None,
    ],
    ids=["third call", "far size", "smallest size later", "stale values"],
)
def test_faults_of_sequences_and_sizes_are_found(make, spoil):
    with pytest.raises(CompileError, match=DIFFERS):
        verify(make(), (torch.randn(4, 3),), ["n 3"], spoil or repeats_its_first_result())


def test_ids_differ_between_calls():
    with pytest.raises(CompileError, match=DIFFERS):
        verify(nn.Embedding(9, 2), (torch.tensor([3, 1, 7]),), ["3"], repeats_its_first_result())


def test_each_size_goes_far_within_its_bounds_and_requirements():
    def model(x):
        return x.reshape(len(x), -1, 8).sum(-1)

    compared = verify(model, (torch.randn(2, 16),), ["b s"], bounds={"b": (1, 300)})["compared"]
    assert max(sizes["b"] for sizes in compared) == 300 and max(sizes["s"] for sizes in compared) >= 4096


def test_a_far_path_is_taken():
    def model(x):
        return x + 1 if len(x) == 3000 else x * 2

    report = verify(model, (torch.randn(4),), ["n"])
    assert {"n": 3000} in report["compared"] and not report["unverified"]


def test_a_costly_size_stays_bearable():
    def model(x):
        return (x[:, None, None] * x[:, None] * x).sum()

    assert 100 < max(sizes["n"] for sizes in verify(model, (torch.rand(4),), ["n"])["compared"]) <= 257


def test_a_far_sample_takes_no_more_memory_to_make_than_it_holds():
    class Largest(TorchFunctionMode):
        elements = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.elements = max(self.elements, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    arguments = capture(torch.neg, (torch.randn(2, 500),), None, ["b s"], None).arguments
    b, s = sorted(arguments.sizes, key=str)
    with Largest() as largest:
        (leaf,) = leaves_at(arguments, Sample({b: 4097, s: 1}))
    assert largest.elements == leaf.numel() == 4097


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("past", torch.zeros(0))

    def forward(self, x):
        if len(self.past) % len(x):
            raise ValueError("the length has changed")
        self.past = torch.cat([self.past, x])
        return self.past.sum()


def test_a_sequence_ends_where_eager_raises():
    assert len(verify(Running(), (torch.rand(5),), ["n"])["compared"]) > 3
    with pytest.raises(CompileError, match="call 2 of a sequence"):
        verify(Running(), (torch.rand(5),), ["n"], lambda result, calls, x: result + (calls == 2 and len(x) > 5))


TIES = {
    "topk": lambda x: x.topk(3).indices,
    "unsorted topk": lambda x: torch.topk(x, k=3, largest=False, sorted=False).indices,
    "sort": lambda x: x.sort(descending=True).indices,
    "kthvalue": lambda x: x.kthvalue(2).indices,
    "median": lambda x: x.median(0).indices,
    "nanmedian": lambda x: x.nanmedian(dim=0, keepdim=True).indices,
    "mode": lambda x: x.mode().indices,
}


@pytest.mark.parametrize("name", TIES)
def test_a_tie_excuses_only_its_order(name):
    def model(x):
        return TIES[name](x.relu().ceil()), x * 2

    described = (torch.tensor([0.5, -1.0, -2.0, 0.7, -0.3, 0.2, -0.1]),), ["n"]
    assert len(verify(model, *described, bounds={"n": (3, 500)})["compared"]) > 3
    for spoil in (lambda result, *_: (result[0] + 1, result[1]), lambda result, *_: (result[0], result[1] + 1)):
        with pytest.raises(CompileError, match=DIFFERS):
            verify(model, *described, spoil, bounds={"n": (3, 500)})


@pytest.mark.filterwarnings("ignore:the compiled model is unchecked")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_excuses_only_its_rounding(dtype):
    def model(x):
        half = x.to(dtype)
        return ((half * 1.1).exp() * 3 - half).float(), x * 2

    described = (torch.randn(50),), ["n"]
    verify(model, *described)
    for spoil in (lambda result, *_: (result[0] * 1.5, result[1]), lambda result, *_: (result[0], result[1] * 1.01)):
        with pytest.raises(CompileError, match=DIFFERS):
            verify(model, *described, spoil)


def test_a_threshold_excuses_only_the_values_at_it():
    def model(x):
        return (x * 3).floor()

    def crossing(result, calls, x):
        return torch.where(x == 1, result - 1, result)

    example = (torch.tensor([1.0, *torch.rand(40) * 0.3 + 0.01]),)
    assert "rounding" in verify(model, example, ["41"], crossing)["unverified"][0]
    with pytest.raises(CompileError, match=DIFFERS):
        verify(model, example, ["41"], lambda result, *_: result - 1)


def test_rounding_that_grows_with_a_size_is_no_difference():
    def chirp(x):
        return x + (torch.linspace(0, len(x), len(x)) ** 2).sin()

    assert traced(chirp, (torch.randn(5),), ["n"]).report["compared"]


def test_invented_values_may_be_refused():
    def refusing(result, calls, ids):
        if ids[0] > ids[1]:
            raise anyshape.InputError("the ids must rise")
        return result

    report = verify(torch.neg, (torch.arange(6),), ["6"], refusing)
    assert report["compared"] and "refuses a call" in report["unverified"][0]


def test_unset_memory_excuses_nothing_else():
    def model(x):
        return torch.empty(len(x)), x * 2

    verify(model, (torch.randn(4),), ["n"])
    with pytest.raises(CompileError, match=DIFFERS):
        verify(model, (torch.randn(4),), ["n"], lambda result, *_: (result[0], result[1] + 1))


@pytest.mark.parametrize(
    ("got", "wanted", "matches"),
    [
        ([10.0, 0.0200], [10.0, 0.0], True),
        ([10.0, 0.0202], [10.0, 0.0], False),
        ([10.040], [10.0], True),
        ([10.041], [10.0], False),
        ([-3e38, 0.01], [-3e38, 0.0], False),
        ([torch.nan, -torch.inf], [torch.nan, -torch.inf], True),
        ([torch.nan], [1.0], False),
        ([1.0], [torch.nan], False),
        ([3e38], [torch.inf], False),
        ([2**62 + 1], [2**62], False),
    ],
)
def test_the_tolerance_is_the_documented_one(got, wanted, matches):
    got, wanted = ({"result": as_array(torch.tensor(x))} for x in (got, wanted))
    assert (AGAINST_EAGER.difference(got, wanted).error <= 1) == matches


def test_having_compared_nothing_is_a_warning():
    with pytest.warns(UserWarning, match="unchecked.*random values") as caught:
        model = anyshape.compile(lambda x: x + torch.rand_like(x), torch.ones(3), shapes=["n"])
    assert notes(model)["compared"] == [] and [warning.filename for warning in caught] == [__file__]


def test_random_state_hides_only_what_depends_on_it():
    class Walk(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("place", torch.zeros(()))

        def forward(self, x):
            before = x + self.place
            self.place += torch.rand(())
            return before, x * 2

    assert traced(Walk(), (torch.ones(3),), ["n"]).report["compared"]
    with pytest.raises(CompileError, match=DIFFERS):
        verify(Walk(), (torch.ones(3),), ["n"], lambda result, *_: (result[0], result[1] + 1))


def running_sum(new, mask, past, scale):
    cache = torch.cat([past, new])
    return cache, (cache * mask).sum() * scale, None


RUNNING = {
    "example": (torch.rand(2), torch.rand(5), torch.rand(3), 0.5),
    "shapes": ["s", "p+s", "p", float],
    "bounds": {"p": (0, 600)},
    "state": {"past": 0},
}


def test_tied_state_is_run_as_it_ships(monkeypatch):
    assert max(sizes["p"] for sizes in notes(anyshape.compile(running_sum, **RUNNING))["compared"]) > 3
    tie = building.tie

    def forgetful(program, state):
        tied = tie(program, state)
        graph = dataclasses.replace(tied.graph, outputs=(*tied.results, tied.graph.parameters[-1]))
        return dataclasses.replace(tied, graph=graph)

    monkeypatch.setattr(building, "tie", forgetful)
    with pytest.raises(CompileError, match="call 2 of a sequence"):
        anyshape.compile(running_sum, **RUNNING)


def test_quantised_weights_are_run_as_they_ship(monkeypatch):
    model, example = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64)), torch.randn(3, 64)
    report = notes(anyshape.compile(model, example, shapes=["n 64"], weights="int8"))
    assert report["compared"] and "quantised" in report["unverified"][0]
    pack = matrices.pack_quantized
    monkeypatch.setattr(
        matrices, "pack_quantized", lambda weight, *rest: pack(ArrayWeight(weight.array() * 1.2), *rest)
    )
    with pytest.raises(CompileError, match=DIFFERS):
        anyshape.compile(model, example, shapes=["n 64"], weights="int8")


def test_quantised_weights_may_change_a_choice():
    layer = nn.Linear(64, 64)
    layer.weight.data = torch.randn(64) + 1e-3 * torch.randn(64, 64)
    model = anyshape.compile(lambda x: layer(x).argmax(1), torch.randn(200, 64), shapes=["n 64"], weights="int8")
    assert notes(model)["compared"]


def test_skipped_padding_is_run_as_it_ships(monkeypatch):
    layer = nn.Linear(8, 8)

    def model(x, mask):
        y = layer(x)[:, None]
        return layer(nn.functional.scaled_dot_product_attention(y, y, y, mask[:, None, None])[:, 0])

    example = torch.randn(2, 4, 8), torch.arange(4) < torch.tensor([[4], [2]])
    options = {"shapes": ["b s 8", "b s"], "skip_padding": "always"}
    assert not anyshape.compile(model, example, **options)(*example)[1, 2:].any()
    other, skip = capture(lambda x, mask: model(x * 2, mask), example, None, options["shapes"]), building.skip_padding
    monkeypatch.setattr(building, "skip_padding", lambda x, always: skip(other.program if always else x, always))
    with pytest.raises(CompileError, match=DIFFERS):
        anyshape.compile(model, example, **options)


@pytest.mark.parametrize(("name", "has_engine"), [("m.onnx", True), ("m.onnx", False), ("m.mlir", True)])
def test_export_is_checked_before_it_replaces_a_file(name, has_engine, tmp_path, monkeypatch):
    if not has_engine:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (path := tmp_path / name).write_text("old")
    limit = sys.getrecursionlimit()  # which a trace raises
    with pytest.raises(CompileError, match=DIFFERS):
        anyshape.export(lambda x: x + (sys.getrecursionlimit() > limit), torch.ones(3), path=path, shapes=["n"])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_onnx_file_itself_is_run(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")

    def model(batch, scale, unused=None):
        return {"y": batch["x"].sin() * scale, "rows": len(batch["x"]), "none": None}

    example = {"x": torch.randn(3)}, 2.0, None
    anyshape.export(model, example, path=tmp_path / "m.onnx")
    to_onnx = onnx_model.to_onnx

    def miswritten(program):
        written = to_onnx(program)
        next(node for node in written.graph if node.op_type == "Sin").op_type = "Cos"
        return written

    monkeypatch.setattr(onnx_model, "to_onnx", miswritten)
    with pytest.raises(CompileError, match=DIFFERS):
        anyshape.export(model, example, path=tmp_path / "m.onnx")
