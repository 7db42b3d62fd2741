"""What users may call their dims and arguments, and how they may write bounds."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

import anyshape
from anyshape._compiler.api import read_model
from anyshape._compiler.ir.graph import verify
from anyshape._format.formulas import work_out

WEIGHTS = torch.linspace(-1, 1, 32).reshape(4, 8)


def sizes_of(model, example=None, **options):
    program, _ = read_model(model, example, **options)
    verify(program, "reading")
    return {symbol.name: (symbol.low, symbol.high) for symbol in program.sizes}


def selected(x):
    y = (x @ WEIGHTS).softmax(-1)
    return y[y[:, 0] > 0.1].cumsum(0)


@pytest.mark.parametrize("name", ["threads", "u0", "overflow"])
def test_a_dim_may_have_a_name_that_the_compiler_uses(name):
    x = torch.linspace(-1, 1, 36).reshape(9, 4)
    model = anyshape.compile(selected, (x[:3],), shapes=[f"{name} 4"], bounds={name: (1, 2**31 - 1)})
    torch.testing.assert_close(model(x), selected(x))


def test_the_memory_formula_tells_the_threads_from_a_dim_of_that_name(tmp_path):
    anyshape.compile(selected, (torch.ones(3, 4),), shapes=["threads 4"]).save(tmp_path / "m.ash")
    model = anyshape.load(tmp_path / "m.ash", threads=3)
    assert work_out(model._manifest.memory.formula, {"threads": 64, "threads_": 3}) == model.memory(threads=64)


def test_an_argument_may_be_called_length_beside_a_growing_state():
    class History(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("past", torch.zeros(0))

        def forward(self, length):
            self.past = torch.cat([self.past, length])
            return self.past.sum()

    model = anyshape.compile(History(), (torch.ones(3),))
    assert [model(torch.ones(count)).item() for count in (2, 5, 1)] == [2, 7, 8]


@pytest.mark.parametrize(
    ("function", "example", "other", "shapes"),
    [
        (lambda x, x_0: x * x_0, (torch.ones(3), 3), (torch.ones(2), 7), None),
        (lambda x, x_0: x * x_0, (torch.ones(3), 0.5), (torch.ones(2), 1.5), None),
        (lambda x, s: x * s, (torch.ones(3), 0.5), (torch.ones(2), 1.5), ["s", float]),
        (
            lambda a, a_b: torch.cat([a["b"], a["b!"], a_b]),
            ({"b": torch.ones(2), "b!": torch.ones(3)}, torch.zeros(4)),
            ({"b": torch.ones(5), "b!": torch.zeros(1)}, torch.ones(2)),
            None,
        ),
    ],
)
def test_sizes_whose_names_would_be_the_same_stay_apart(function, example, other, shapes):
    torch.testing.assert_close(anyshape.compile(function, example, shapes=shapes)(*other), function(*other))


class Pair(torch.nn.Module):
    def forward(self, x, y):
        return x + 1, y + 1


def exported():
    dims = {0: torch.export.Dim("a", min=1)}, {0: torch.export.Dim("b", min=1, max=50)}
    return torch.export.export(Pair(), (torch.ones(3), torch.ones(5)), dynamic_shapes=dims)


def test_a_dim_may_have_the_name_of_another_in_an_exported_program():
    program = exported()
    _, theirs = sizes_of(program)
    assert sizes_of(program, shapes={"x": theirs}) == {theirs: (1, None), f"{theirs}_": (1, 50)}


def onnx_model():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["s"]) for name in "xy")
    return helper.make_model(helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y]))


@pytest.mark.parametrize("high", [512, None])
def test_without_a_low_end_a_size_starts_where_it_would_without_bounds(high):
    bounds = {"s": (None, high)}
    assert sizes_of(torch.relu, (torch.ones(3),), shapes=["s"], bounds=bounds) == {"s": (1, high)}
    assert sizes_of(lambda s: torch.ones(1) * s, (3,), bounds=bounds) == {"s": (None, high)}
    assert sizes_of(exported(), shapes={"x": "s"}, bounds=bounds)["s"] == (1, high)
    assert sizes_of(onnx_model(), bounds=bounds) == {"s": (0, high)}


def test_the_ends_may_be_a_list():
    assert sizes_of(onnx_model(), bounds={"s": [np.int64(2), 9]}) == {"s": (2, 9)}


@pytest.mark.parametrize("bounds", [[1, 512], [(1, 512)], [("s", (1, 512))], "s", np.array([1, 5]), {1: (1, 2)}])
def test_bounds_that_are_no_dict_by_name_are_refused(bounds):
    for model, example in [(onnx_model(), None), (torch.relu, (torch.ones(3),))]:
        with pytest.raises(anyshape.CompileError, match=r"bounds: got .*, expected a dict by name"):
            anyshape.compile(model, example, bounds=bounds)


@pytest.mark.parametrize("ends", [512, (5, 4), (None, -1), (1, 2.5), (1, 2, 3), "ab"])
def test_bad_ends_are_refused(ends):
    with pytest.raises(anyshape.CompileError, match=r"bounds: 's' needs \(low, high\)"):
        anyshape.compile(onnx_model(), bounds={"s": ends})
