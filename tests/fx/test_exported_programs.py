from collections import namedtuple

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import anyshape

Pair = namedtuple("Pair", ["low", "high"])


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, example, *dims):
    return export(Function(function), (example,), dynamic_shapes=[dict(enumerate(dims))])


def test_a_saved_network_runs_at_other_sizes(tmp_path):
    layers = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    net = nn.Sequential(*layers, nn.Linear(8, 4)).eval()
    dims = {0: Dim("b", min=1, max=8), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    torch.export.save(export(net, (torch.randn(2, 3, 16, 20),), dynamic_shapes=[dims]), tmp_path / "net.pt2")
    model = anyshape.compile(tmp_path / "net.pt2")
    for shape in [(1, 3, 9, 31), (8, 3, 40, 7)]:
        x = torch.randn(shape)
        torch.testing.assert_close(model(x), net(x))
    with pytest.raises(anyshape.InputError, match="dim 0: got 9"):
        model(torch.randn(9, 3, 16, 16))


def test_shapes_and_bounds_rename_and_narrow():
    program = exported(lambda x: x.cumsum(1)[:, 1:], torch.randn(3, 6), Dim("a", max=20), Dim("c", min=4, max=50))
    model = anyshape.compile(program, shapes=["rows n"], bounds={"rows": (1, 5)})
    assert model.signature == "(x: f32[rows, n]) -> f32[rows, n - 1]"
    for shape in [(6, 6), (2, 3), (2, 51)]:
        with pytest.raises(anyshape.InputError):
            model(torch.randn(shape))


def test_wider_bounds_do_not_lift_the_exported_range():
    program = exported(torch.sin, torch.randn(6), Dim("n", min=4, max=9))
    model = anyshape.compile(program, shapes=["n"], bounds={"n": (1, 100)})
    for length in (3, 10):
        with pytest.raises(anyshape.InputError):
            model(torch.randn(length))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": ["n m"]}, "dim 1 was exported as 4"),
        ({"shapes": ["n"]}, "has 2 dims"),
        ({"shapes": {"y": "n 4"}}, "no argument 'y'"),
        ({"bounds": {"q": (1, 2)}}, "no dim is named 'q'"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(options, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(exported(torch.sin, torch.randn(3, 4), Dim("n")), **options)


def test_a_branch_taken_while_exporting_is_checked(tmp_path):
    program = exported(lambda x: x + 1 if x.shape[0] % 3 == 1 else x - 1, torch.zeros(7), Dim.AUTO)
    torch.export.save(program, tmp_path / "branch.pt2")
    model = anyshape.compile(tmp_path / "branch.pt2")
    assert model(torch.zeros(10)).tolist() == [1] * 10
    with pytest.raises(anyshape.InputError, match="exported only for"):
        model(torch.zeros(9))


def test_a_derived_dim_is_checked():
    model = anyshape.compile(exported(lambda x: x.view(-1, 2).sum(1), torch.ones(8), 2 * Dim("half", min=2, max=9)))
    assert model(torch.ones(12)).tolist() == [2] * 6
    with pytest.raises(anyshape.InputError):
        model(torch.ones(7))


def test_arguments_and_results_keep_their_structure():
    class Nested(nn.Module):
        def forward(self, batch, count, *, scale):
            x = batch["x"][:count] * scale
            return {"ends": Pair(x.min(), x.max()), "rest": [batch["y"][0] + 1, None, x.shape[0] * 2]}

    def batch(n):
        return {"x": torch.randn(n), "y": [torch.randn(2)]}

    dims = {"batch": {"x": {0: Dim.DYNAMIC}, "y": [None]}, "count": Dim.DYNAMIC, "scale": None}
    model = anyshape.compile(export(Nested(), (batch(6), 3), {"scale": 0.5}, dynamic_shapes=dims))
    given = batch(9)
    got, want = model(given, 5, scale=0.5), Nested()(given, 5, scale=0.5)
    torch.testing.assert_close((got["ends"].low, got["ends"].high, got["rest"][0]), (*want["ends"], want["rest"][0]))
    assert got["rest"][1:] == [None, 10]
    with pytest.raises(anyshape.InputError, match="scale"):
        model(given, 5, scale=2.0)


def test_buffers_and_inputs_are_written():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            self.total[1:] += x.sum()
            x[0].mul_(2)
            return self.total.clone()

    model = anyshape.compile(export(Counter(), (torch.zeros(3),), dynamic_shapes=[{0: Dim.DYNAMIC}]))
    x = torch.ones(4)
    assert [model(x).tolist(), model(x).tolist(), x.tolist()] == [[1, 5], [1, 10], [4, 1, 1, 1]]
    model.reset()
    assert model(torch.ones(2)).tolist() == [1, 3]


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.sin()[1:].clone(), lambda x: x.cos(), (x,))


def loop(x):
    return torch.while_loop(lambda i, y: i < x.shape[0], lambda i, y: (i + 1, y * 0.5 + i), (0, x))[1]


def running_sum(x):
    return torch._higher_order_ops.scan(lambda total, row: (total + row, total * row), x.new_zeros(()), x)[1]


def from_data(x):
    count = (x > 0).sum().item()
    return torch.cat([x[x > 0], x.new_ones(count)])


def without_grad(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return x / x.shape[0] ** 0.5


@pytest.mark.parametrize("function", [branch, loop, running_sum, from_data, without_grad])
def test_control_flow_and_sizes(function):
    model = anyshape.compile(exported(function, torch.randn(5), Dim.DYNAMIC))
    for x in [torch.arange(4.0), -torch.arange(7.0), torch.linspace(-1, 2, 12)]:
        torch.testing.assert_close(model(x), function(x))


def test_an_unknown_op_is_refused_with_its_line():
    with pytest.raises(anyshape.CompileError, match=r"eig.*test_exported_programs\.py:\d+"):
        anyshape.compile(exported(lambda x: torch.linalg.eigvals(x), torch.randn(3, 3)))


@pytest.mark.parametrize("content", [None, b"", b"PK\x05\x06" + bytes(18)])
def test_a_file_that_is_no_program_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.pt2").write_bytes(content)
    with pytest.raises(anyshape.CompileError, match=r"bad\.pt2"):
        anyshape.compile(tmp_path / "bad.pt2")
