"""Arguments, results, and what capture finds out about sizes."""

import functools
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from anyshape import CompileError, InputError
from anyshape._compiler.ir.graph import ops
from models.catalog import assert_same
from models.evaluated import check, rows, traced

Pair = namedtuple("Pair", "left right")


@dataclass
class Batch:
    values: torch.Tensor
    scale: float = 2.0


def shapes_of(compiled):
    return [" ".join(map(str, value.shape)) for value in compiled.program.graph.parameters]


def bounds_of(compiled):
    return {symbol.name: (symbol.low, symbol.high) for symbol in compiled.program.sizes}


def test_keywords_follow_the_models_order():
    def model(x, y=None, z=None, *, scale=1.0, mode="sum"):
        return (x + y + z) * scale if mode == "sum" else x

    x = torch.ones(2, 3)
    kwargs = {"mode": "sum", "z": x, "scale": 2.0, "y": x}
    compiled = traced(model, (x,), {"x": "n 3", "y": "n 3", "z": "n 3", "scale": float}, kwargs=kwargs)
    a, b, c = rows(4, 4, 4)
    assert_same(compiled(a, b, z=c, scale=0.5), model(a, b, c, scale=0.5))
    with pytest.raises(InputError, match="compiled for 'sum'"):
        compiled(a, b, c, scale=1.0, mode="first")


def test_containers_keep_their_structure():
    def model(pair, batch, items):
        return Pair(pair.left + items[0], [batch.values * batch.scale, None]), {"top": items[1]["a"].max(0), 3: "text"}

    def call(n):
        a, b, c = rows(n, n, n)
        return Pair(a, None), Batch(b), [c, {"a": a}]

    compiled = traced(model, call(2))
    given = call(5)
    (pair, table), (wanted_pair, wanted_table) = compiled(*given), model(*given)
    assert pair._fields == ("left", "right") and isinstance(pair.right, list) and pair.right[1] is None
    assert list(table) == ["top", 3] and table[3] == "text"
    assert_same([pair.left, pair.right, table["top"].indices], [*wanted_pair, wanted_table["top"].indices])


def test_numbers_vary_unless_the_model_needs_them_plain():
    def model(x, k, dim, scale, digits, flag):
        return x.topk(k, dim).values * scale + round(digits, -1) + flag

    compiled = check(model, [(torch.randn(4, 5), 2, 1, 0.5, 26.0, True), (torch.randn(3, 7), 6, 1, -2.0, 26.0, True)])
    assert [x.name for x in compiled.program.inputs] == ["x", "k", "scale"]


def test_int_argument_may_name_a_dim():
    check(lambda x, n: x.view(n, 3) * n, [(torch.randn(6), 2), (torch.randn(15), 5)], ["3*n", "n"])


def test_bool_argument():
    calls = [(torch.randn(2, 3), flag) for flag in (True, False)]
    check(lambda x, flag: x + 1 if flag is True else x[:1], calls, ["n 3", bool])


def test_numpy_example_and_constants():
    table = np.arange(30, dtype=np.float32).reshape(10, 3)
    compiled = traced(lambda x: x * torch.from_numpy(table[: len(x)]), (table[:2],), ["n 3"], {"n": (1, 10)})
    assert_same(compiled(torch.ones(7, 3)), table[:7])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4)).to(dtype)
    x = torch.randn(5, 3).to(dtype)
    compiled = traced(model, (x[:2],), ["n 3"])
    assert model[0].weight.dtype == dtype and len(compiled.report["compared"]) > 1
    assert_same(compiled(x), model.float()(x.float()))


def test_weights_are_shared_and_not_copied():
    first, second = nn.Embedding(300, 4), nn.Linear(4, 300, bias=False)
    second.weight = first.weight
    compiled = traced(nn.Sequential(first, second), (torch.tensor([1, 2]),))
    arrays = [node.op.array for node in compiled.program.graph.walk() if isinstance(node.op, ops.Constant)]
    (array,) = (array for array in arrays if array.size > 4)
    assert array.ctypes.data == first.weight.data_ptr()


def test_every_node_names_its_line():
    def model(x):
        y = nn.functional.normalize(x)
        return y.sum(0)

    nodes = traced(model, (torch.ones(2, 3),)).program.graph.walk()
    assert {node.source.text for node in nodes} == {"y = nn.functional.normalize(x)", "return y.sum(0)"}


def test_hooks_decorators_and_custom_functions():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * 2 * len(x)

    class Model(nn.Linear):
        @torch.no_grad()
        def forward(self, x):
            with torch.autocast("cpu", enabled=False):
                y = torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)
            return self.__helper(Double.apply(y))

        def __helper(self, x):
            return functools.reduce(lambda a, b: a + b * math_of(x), [x, x])

    def math_of(x):
        return float(x.shape[0]) ** 0.5

    model = nn.utils.parametrizations.weight_norm(Model(3, 2))
    model.register_forward_hook(lambda module, args, output: output / int(args[0].shape[0]))
    check(model, rows(2, 1, 100), ["n 3"])


def test_dims_are_inferred_from_a_batch_of_one():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.positions = nn.Conv1d(4, 6, 5), nn.Embedding(20, 6)

        def forward(self, x, mask, gain):
            y = self.conv(x * mask[:, None]).transpose(1, 2)
            return (y + self.positions(torch.arange(y.shape[1]))) * gain

    def call(b, t):
        return torch.randn(b, 4, t), torch.ones(b, t), torch.randn(b, 1, 6)

    compiled = check(Model(), [call(1, 9), call(3, 5), call(2, 24)])
    assert shapes_of(compiled) == ["x_0 4 x_2", "x_0 x_2", "x_0 gain_1 6"]
    assert bounds_of(compiled) == {"x_0": (1, None), "x_2": (5, 24), "gain_1": (1, 20)}


def test_sums_and_multiples_are_inferred():
    def model(a, b, both, pairs):
        x, y = pairs.view(len(a), 2).unbind(1)
        return torch.cat([a * x * y, b]) + both

    def call(p, s):
        return torch.randn(p), torch.randn(s), torch.randn(p + s), torch.randn(2 * p)

    assert shapes_of(check(model, [call(2, 3), call(5, 1)])) == ["a_0", "b_0", "a_0 + b_0", "2*a_0"]


def test_a_dim_that_must_be_one_does_not_fix_those_it_meets():
    assert shapes_of(check(lambda x, y: x + y * y.item(), [(torch.ones(n), torch.ones(1)) for n in (1, 3)])) == [
        "x_0",
        "1",
    ]


def test_unpacking_fixes_a_dim():
    def model(boxes):
        left, top, right, bottom = boxes.unbind(-1)
        return (right - left) * (bottom - top)

    assert shapes_of(check(model, rows(1, 5, width=4))) == ["boxes_0 4"]


def test_a_dim_that_starts_empty_may_be_empty():
    assert bounds_of(traced(lambda x: x * 2, (torch.ones(0, 2),))) == {"x_0": (0, None), "x_1": (1, None)}


def test_declared_bounds_narrow_to_what_the_model_accepts():
    table = torch.randn(10, 3)

    def model(x):
        assert len(x) >= 3
        return x + table[: len(x)]

    assert bounds_of(traced(model, (torch.ones(4, 3),), ["n 3"], {"n": (1, 100)})) == {"n": (3, 10)}


def test_a_dim_forced_to_one_value_names_the_line():
    def model(x):
        y = x * 2
        return y.view(4, 3)

    with pytest.raises(CompileError, match=r"(?s)'n' is declared dynamic.*only n = 4.*return y.view\(4, 3\)"):
        traced(model, (torch.ones(4, 3),), ["n 3"])


@pytest.mark.parametrize(
    ("shapes", "bounds", "message"),
    [
        (["n 3"], None, "got 1 entries for 2 arguments"),
        (["n", "n 3"], None, "'n' has 1 dims, but input 'x' has shape"),
        (["n 4", "m 3"], None, "input 'x', dim 1 is 3 in the example, but shapes says 4"),
        (["n 3", "n 3"], None, r"input 'y', dim 0 is 1 in the example, but 'n' is 2 \(from input 'x', dim 0\)"),
        (["n 3", "m 3"], {"k": (1, 2)}, "there is no size 'k'; the sizes are n, m"),
        (["n 3", "m 3"], {"n": (3, 5)}, "'n' is 2 in the example"),
        (["n+m 3", "1 3"], None, "does not tell the value of each name"),
        ([int, "m 3"], None, "input 'x' is a tensor"),
        ({"z": "n 3"}, None, "there is no argument 'z'"),
    ],
)
def test_a_wrong_description_is_explained(shapes, bounds, message):
    with pytest.raises(CompileError, match=message):
        traced(lambda x, y: x + y, tuple(rows(2, 1)), shapes, bounds)


def test_a_model_that_fails_on_its_example():
    with pytest.raises(CompileError, match=r"(?s)fails on the example.*test_capture_arguments.py"):
        traced(lambda x: x @ x, (torch.ones(2, 3),))


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm1d(3)])
def test_training_mode_is_refused(layer):
    for model in (nn.Sequential(layer).train(), lambda x: layer(x)):
        with pytest.raises(CompileError, match=r"\.eval\(\)"):
            traced(model, (torch.ones(2, 3),))
    check(layer.eval(), rows(2, 1), ["n 3"])


def test_every_unsupported_op_is_listed():
    def model(x):
        square = x.T @ x
        values = torch.linalg.ldl_factor(square).LD
        return torch.linalg.ldl_factor_ex(square * values), torch.linalg.ldl_factor(torch.eye(3))

    with pytest.raises(CompileError) as caught:
        traced(model, (torch.ones(2, 3),), ["n 3"])
    lines = str(caught.value).splitlines()
    assert len(lines) == 5
    assert "ldl_factor" in lines[1] and "values = " in lines[2] and "factor_ex" in lines[3] and "return " in lines[4]


def test_leaving_torch_is_refused():
    with pytest.raises(CompileError, match=r"(?s)outside PyTorch.*data_ptr"):
        traced(lambda x: x * x.data_ptr(), (torch.ones(2, 3),))


def test_random_ops_are_reported_and_drawn_once():
    def model(x):
        noise = torch.rand_like(x)
        return (noise + 1 if len(x) > 2 else noise[0] + 1) - noise, torch.rand_like(x) - noise, x * 2

    compiled = traced(model, (torch.ones(4, 3),), ["n 3"])
    same, other, _ = compiled(torch.ones(5, 3))
    assert_same(same, torch.ones(5, 3))
    assert other.any() and any("random values" in note for note in compiled.report["unverified"])


def test_a_difference_from_eager_is_refused():
    def model(x):
        return x + 1 if torch.compiler.is_compiling() and len(x) == 7 else x

    with pytest.raises(CompileError, match=r"differs from eager at n = 7: result 0\[0, 0\]"):
        traced(model, (torch.ones(2, 3),), ["n 3"])
