"""What a model says about itself, and the messages for natural mistakes."""

import dataclasses
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import anyshape
from anyshape._cli.summary import describe_file, overview
from anyshape._compiler.api import read_model
from anyshape._compiler.description import outline
from anyshape._format.formulas import work_out


def masked(ids, mask, scale):
    return {"total": (ids * mask).sum(1) * scale, "kept": ids[mask > 0]}


@pytest.fixture(scope="module")
def model():
    example = torch.ones(2, 3, dtype=torch.long), torch.ones(2, 3), 2.0
    return anyshape.compile(masked, example, shapes=["b s", "b s", float])


def test_inputs_and_outputs_are_data(model):
    assert [(x.name, x.dtype, x.dims) for x in (*model.inputs, *model.outputs)] == [
        ("ids", np.int64, ("b", "s")),
        ("mask", np.float32, ("b", "s")),
        ("scale", np.float64, ()),
        ("total", np.float32, ("b",)),
        ("kept", np.int64, ("u0",)),
    ]
    assert repr(model.inputs[0]) == "TensorInfo(name='ids', dtype='int64', dims=('b', 's'))"
    assert pickle.loads(pickle.dumps(model.outputs)) == model.outputs
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.inputs[0].name = "other"


FEED = {"ids": np.ones((1, 2), np.int64), "mask": np.ones((1, 2), np.float32), "scale": 1.0}


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda model: model(FEED), r"'ids': got a value of type dict.* model\(\*\*inputs\)"),
        (lambda model: model(FEED, FEED["mask"], 1.0), r"model\(\*\*inputs\)"),
        (lambda model: model.run(None, FEED), r"no attribute 'run'.* model\(\*\*feed\)"),
        (lambda model: model.get_inputs(), "model.inputs"),
        (lambda model: model.config, "anyshape.accelerate"),
        (lambda model: model.encode("a text"), "anyshape.pipeline"),
        (lambda model: model("a text", max_new_tokens=3), "type str.* anyshape.pipeline"),
        (lambda model: model(["a text"], FEED["mask"], 1.0), "type list of str.* anyshape.pipeline"),
        (lambda model: model(Image.new("RGB", (2, 2))), "type Image.* anyshape.pipeline"),
        (lambda model: model(**FEED | {"mask": np.ones((1, 2))}), r"got f64.* \.astype\('float32'\)"),
        (lambda model: model(**FEED | {"mask": torch.ones(1, 2).double()}), r"\.to\(torch\.float32\)"),
    ],
)
def test_a_mistaken_call_gets_its_fix(model, mistake, fix):
    with pytest.raises(anyshape.InputError, match=fix):
        mistake(model)
    assert model(**FEED)["total"].tolist() == [2] and not hasattr(model, "run")


def embed(texts, scale=1):
    return torch.tensor([[float(len(text))] for text in texts])


def pixels(picture):
    return torch.from_numpy(np.array(picture))


ONES = {"ids": torch.ones(2, 3), "mask": torch.ones(2, 3), "scale": 2.0}


@pytest.mark.parametrize(
    ("args", "options", "fix"),
    [
        ((masked, ONES), {}, "pass it as kwargs="),
        ((masked, (ONES,)), {}, "pass it as kwargs="),
        ((torch.nn.Linear(3, 2), {"input": torch.ones(1, 3)}), {}, "pass it as kwargs="),
        ((torch.nn.Linear(3, 2), np.ones((1, 3))), {}, r"\.astype\('float32'\)"),
        ((embed, (["a text"],)), {}, "the same in every call.* anyshape.pipeline"),
        ((embed, (["a text"], 8)), {}, "the same in every call"),
        ((pixels, (Image.new("RGB", (2, 2)),)), {}, "cannot be an argument.* anyshape.pipeline"),
        ((masked,), {"shape": ["b s"]}, "unexpected keyword argument 'shape'. Did you mean 'shapes'"),
        ((masked,), ONES, "go in one tuple as the example, or in kwargs="),
        ((masked, *ONES.values()), {}, "too many positional arguments"),
    ],
)
def test_a_mistaken_example_gets_its_fix(args, options, fix):
    with pytest.raises(anyshape.CompileError, match=f"(?s){fix}") as raised:
        anyshape.compile(*args, **options)
    assert "bug in anyshape" not in str(raised.value)


def ramp(n, kind):
    return torch.arange(n) if kind == "up" else -torch.arange(n)


def noise(kind):
    return getattr(torch, kind)(3)


def test_text_that_only_chooses_is_no_mistake():
    assert anyshape.compile(ramp, (3, "down"))(2, "down").tolist() == [0, -1]
    with pytest.warns(UserWarning, match="compared"):
        draw = anyshape.compile(noise, ("rand",))
    assert (draw("rand") != draw("rand")).any()


def shrink_and_grow(x):
    for _ in range(3):
        x = x[::4].repeat(3)
    for _ in range(3):  # each of these uses up names
        x = x + len(x[x > 0]) if x.sum() > 0 else x
    return x, x[x > 1]


def test_a_size_that_has_been_through_many_branches_is_described_briefly():
    def model(x):
        n = len(x)
        for _ in range(8):
            n = n // 2 + 3 if n % 3 else n + 7
        return (x.new_ones(n) * x[0]).cumsum(0).sum()

    program, _ = read_model(model, (torch.randn(9),), shapes=["n"])
    assert len(str(outline(program))) < 20_000


def test_names_and_formulas_stay_short(tmp_path):
    model = anyshape.compile(shrink_and_grow, (torch.randn(200),), shapes=["d0"], bounds={"d0": (1, 999)})
    assert model.signature == "(x: f32[d0]) -> (f32[d1], f32[u0])"
    assert [x.dims for x in model.outputs] == [("d1",), ("u0",)]
    x = torch.randn(777)
    assert max(len(step.name.partition(" -> ")[2]) for step in model.profile(x).steps) < 40
    assert model.memory(d0=777) >= model.profile(x).working_bytes
    model.save(tmp_path / "model.ash")
    report = describe_file(tmp_path / "model.ash")
    assert work_out(report["formulas"]["d1"], {"d0": 777}) == len(shrink_and_grow(x)[0])
    assert overview(report)["where"][0].startswith("d1 = ")
    assert overview(report)["from data"][0].startswith("0 <= u0 <= d1, from test_fitting_in.py")
