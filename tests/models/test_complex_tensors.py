"""Complex tensors in captured models: views and writes, promotion, control flow, state, and the call's boundary."""

import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import anyshape
from anyshape._compiler.frontends.torch.lowering.table import COMPLEX_FORMS, TABLE
from models.evaluated import check, traced


def noise(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype)


def calls(dtype=torch.complex64):
    return [noise(length, 4, dtype=dtype) for length in (3, 2, 9)]


def writes_to_parts(z):
    z = z.clone()
    real, pairs = z.real, torch.view_as_real(z)
    z.imag[1:] *= 2
    pairs[0, 1:, 0] = 7
    z[:, 0] = 1j
    z.T[2:].mul_(2 - 1j)
    z.imag = z.imag + 1
    return z, real, pairs


def writes_through_a_complex_view(z):
    x = z.real.repeat(1, 2)
    torch.view_as_complex(x.view(-1, 4, 2))[1:].mul_(1j)
    x.view(torch.complex64)[:, ::2] += z[:, :2]
    return x


def writes_through_conjugates_and_diagonals(z):
    z = z.clone()
    lazy = z.conj()
    lazy[0] = 1 + 2j
    z.mH[1:].add_(3j)
    z.diagonal().fill_(4 - 1j)
    z[z.abs() > 1.5] = 0
    return z, lazy.clone()


def reshapes_copy_as_in_eager(z):
    z = z.clone()
    view, copy, part = z.reshape(-1), z[:, :3].reshape(-1), z.real.reshape(-1)
    z.mul_(1j)
    return view, copy, part, z.stride(), z.imag.stride(), torch.view_as_real(z.T).stride()


def writes_to_its_argument(z):
    z[1:] *= 1j
    return z.sum()


def promotes(z):
    x, wide, count = z.real, torch.tensor(1j, dtype=torch.complex128), torch.arange(4)
    return x * 1j, x * wide, x.double() * z, count * 2j, count * wide, z * x.double()[0, 0], 2**z, z / count, z == 1


def numbers_from_sizes(z):
    n = len(z)
    turn = -2j * math.pi / n
    first = z[0, 0].item() + z[0].tolist()[1] * complex(0, n)
    return torch.exp(turn * torch.arange(n))[:, None] * z + (n + 1j) * first.conjugate(), isinstance(turn, complex)


def branches_and_loops(z):
    state, rows = torch.zeros(4, dtype=z.dtype), []
    for row in z:
        state = state * (0.5 + 0.5j) + row
        rows.append(state if state.real.sum() > 0 else state.conj())
    return torch.stack(rows), (z[1:] if len(z) % 2 else z * 2).mean(0), torch.cat([z[:n] for n in range(len(z))])


def products(z):
    square = z.mH @ z + torch.eye(4)
    return torch.einsum("ni,nj,n->ij", z, z.conj(), z[:, 0]), torch.linalg.solve(square, z[0]), square.inverse()


def branch_cuts(z):
    x = torch.complex(z.real * 3, torch.zeros(4) * torch.tensor([1, -1, 1, -1]))
    return [f(x) for f in (torch.sqrt, torch.log, torch.angle, torch.asin, torch.acos, torch.acosh, torch.atanh)]


def powers_of_zero(z):
    z = z * torch.tensor([1, 0, 0, 1])
    return z**0.3, z**4, z ** (1 + 1j), z ** torch.tensor(2.0), 0 ** z.abs().to(z.dtype), (z**-1.5).abs()


@pytest.mark.parametrize(
    "function",
    [
        writes_to_parts,
        writes_through_a_complex_view,
        writes_through_conjugates_and_diagonals,
        reshapes_copy_as_in_eager,
        writes_to_its_argument,
        promotes,
        numbers_from_sizes,
        branches_and_loops,
        products,
        branch_cuts,
        powers_of_zero,
    ],
)
def test_it_matches_eager(function):
    check(function, calls(), ["n 4"], {"n": (2, None)})


@pytest.mark.parametrize("dims", ["3 4", "? 4", "? ?"])
def test_lists_of_any_length(dims):
    def function(items):
        return [(z * 1j, z.sum(), z[z.real > 0]) for z in items], torch.cat([z.flatten() for z in items])

    shapes = [(3 if dims[0] == "3" else n, 4 if dims[-1] == "4" else 5 - n) for n in (3, 2, 4)]
    check(function, [([noise(*shape) for shape in shapes[:count]],) for count in (2, 1, 3)], [[dims, ...]])


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(noise(4))
        self.register_buffer("total", noise(4))
        self.past, self.sums = None, []

    def forward(self, z):
        self.total.mul_(self.gain).add_(z.sum(0))
        self.past = z if self.past is None else torch.cat([self.past, z])
        self.sums.append(z.sum(0))
        return self.past * self.total, torch.stack(self.sums)


def test_parameters_buffers_and_state():
    check(Accumulator().eval(), calls(), ["n 4"])


def test_an_argument_becomes_state():
    def step(z, past):
        past = torch.cat([past, z])
        return past.sum(0), past

    described = {"shapes": ["s 3", "p 3"], "bounds": {"p": (0, 99)}, "state": {1: 1}}
    with warnings.catch_warnings(action="error"):  # such as that it is unchecked
        model = anyshape.compile(step, (noise(1, 3), noise(2, 3)), **described)
    first, second = noise(2, 3), noise(4, 3)
    torch.testing.assert_close((model(first), model(second)), (first.sum(0), first.sum(0) + second.sum(0)))


def test_each_complex_form_is_that_of_one_entry():
    assert COMPLEX_FORMS.keys() <= TABLE.keys()
    assert all(sum(name in COMPLEX_FORMS for name in entry.aliases) <= 1 for entry in TABLE.values())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: z.real * np.complex64(1j), "drops the imaginary part"),
        (lambda z: z + z.conj().is_conj(), "whether a view is a lazy conjugate"),
        (lambda z: (z.conj().resolve_conj(), z.mul_(2)), "result of resolve_conj"),
        (lambda z: z.real.as_strided((2,), (1,)), "a complex or retyped view"),
        (lambda z: z.conj().as_strided((2,), (1,)), "a complex or retyped view"),
        (lambda z: z.logsumexp(0), "logsumexp of complex tensors"),
        (lambda z: torch.linalg.matrix_norm(z, 2), "of order 2 of complex matrices"),
        (lambda z: z.scatter(0, torch.zeros(1, 4).long(), 2j, reduce="multiply"), "with reduce='multiply'"),
    ],
)
def test_what_has_no_complex_form_is_refused_by_name(function, message):
    with pytest.raises(anyshape.CompileError, match=message):
        traced(function, (noise(3, 4),))


def test_arguments_and_results_of_a_saved_model(tmp_path):
    def function(z, scale):
        z[:1] = 0
        return {"turned": z * scale, "length": z.abs()}

    example = noise(3, 4), noise(dtype=torch.complex128)
    anyshape.compile(function, example, shapes=["n 4", ""], bounds={"n": (0, 99)}).save(tmp_path / "model.ash")
    model = anyshape.load(tmp_path / "model.ash")
    assert (
        model.signature
        == "(z: complex64[n, 4], scale: complex128[]) -> {'turned': complex64[n, 4], 'length': f32[n, 4]}"
    )
    assert (model.inputs[0].dtype, model.inputs[0].dims) == (np.complex64, ("n", 4))
    for z in (noise(0, 4), noise(4, 7).T):
        ours, array = z.clone(), z.numpy().copy(order="K")
        wanted = function(z, example[1].conj())
        torch.testing.assert_close(model(ours, example[1].conj()), wanted)
        np.testing.assert_allclose(model(array, example[1].numpy().conj()[...])["turned"], wanted["turned"], rtol=1e-5)
        assert torch.equal(ours, z) and np.array_equal(array, z)
    for wrong, message in [
        (torch.ones(3, 4, 2), r"input 'z': got f32, expected complex64; convert it with .to\(torch.complex64\)"),
        (noise(3, 4).conj(), "input 'z': the model writes to it, but it is a conjugate view"),
        (noise(3, 5), "input 'z', dim 1: got 5, expected 4"),
        (noise(3), "input 'z': got rank 1, expected rank 2"),
    ]:
        with pytest.raises(anyshape.InputError, match=message):
            model(wrong, example[1])
