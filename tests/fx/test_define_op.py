"""`anyshape.define_op`, for each way in."""

import numpy as np
import pytest
import torch
from torch import nn

import anyshape
from anyshape._compiler.frontends.torch.fx import import_exported
from models.evaluated import Evaluated, check, rows, traced

LIBRARY = torch.library.Library("anyshape_defined", "DEF")


def opaque(name, schema, function, fake):
    """An op that runs in numpy."""
    LIBRARY.define(name + schema)
    LIBRARY.impl(name, function, "CPU")
    torch.library.register_fake(f"anyshape_defined::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.anyshape_defined, name)


def shifted(name):
    def run(x, by=1, *, scale=2.0):
        return torch.from_numpy(np.roll(x.numpy(), by, 0) * scale)

    return opaque(name, "(Tensor x, int by=1, *, float scale=2.0) -> Tensor", run, lambda x, *_, **__: x.clone())


shift, unknown, misdefined = map(shifted, ["shift", "unknown", "misdefined"])
copied = opaque("copied", "(Tensor x) -> Tensor", torch.clone, torch.clone)
double = opaque("double_", "(Tensor(a!) x) -> ()", lambda x: np.copyto(x.numpy(), 2 * x.numpy()), lambda x: None)
anyshape.define_op(shift)(lambda x, by, *, scale: x.roll(by, 0) * scale)
anyshape.define_op(misdefined)(lambda x, by, *, scale: x)
anyshape.define_op(copied.default)(lambda x: x)


@anyshape.define_op(double)
def _(x):
    x.mul_(2)


class Model(nn.Module):
    def forward(self, x):
        y = copied(x).add_(1)
        double(y)
        return shift(x) + shift(y, by=2, scale=0.5)


def test_a_module():
    check(Model(), rows(4, 1, 9), ["n 3"])


def test_an_exported_program():
    exported = torch.export.export(Model(), (torch.randn(4, 3),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    x = torch.randn(9, 3)
    torch.testing.assert_close(Evaluated(import_exported(exported))(x), Model()(x))


def test_torch_compile_leaves_nothing_to_pytorch():
    x = torch.randn(9, 3)
    compiled = torch.compile(Model(), backend="anyshape", options={"fallback": False}, fullgraph=True)
    torch.testing.assert_close(compiled(x), Model()(x))


def test_the_check_runs_the_real_op():
    with pytest.raises(anyshape.CompileError, match="differs from eager"):
        traced(lambda x: misdefined(x), (torch.randn(4, 3),), ["4 3"])


def test_the_refusal_of_an_unknown_op_points_to_it():
    with pytest.raises(anyshape.CompileError, match=r"anyshape_defined\.unknown.*anyshape\.define_op"):
        traced(lambda x: unknown(x), (torch.randn(4, 3),))


@pytest.mark.parametrize("op", [np.roll, "anyshape_defined::shift", torch.ops.aten.roll])
def test_it_takes_only_a_custom_op(op):
    with pytest.raises(anyshape.CompileError, match="define_op"):
        anyshape.define_op(op)
