"""Numpy on arrays that are known only at run time, against numpy itself: values, shapes and types."""

import numpy as np
import pytest
import torch

from anyshape._compiler.frontends.torch.capture import capture
from anyshape._compiler.ir.graph import If
from anyshape._errors import CompileError
from models.evaluated import Evaluated, check, count, rows, traced

TABLE = np.arange(400.0).reshape(100, 4)

# `a` is float32 [n, 3], `k` is int32 [n, 3] with entries from -4 to 4, and `u` is its magnitude as uint8.
EXPRESSIONS = {
    "creation": """
        np.arange(n), np.arange(2, n), np.arange(n, 0, -2), np.arange(0, n, 0.3), np.arange(n, dtype=np.float32)
        np.arange(0.5, n, 1.5, dtype=int), np.linspace(-1, 1, n), np.linspace(0, 29, n).astype(int)
        np.linspace(0, n, 5, endpoint=False, dtype=np.int32), np.linspace(a[0], 2, n), np.logspace(0, 1, n)
        np.zeros((n, 2)), np.ones(n, bool), np.full([2, n], 7), np.full(n, n / 2), np.zeros_like(k)
        np.full_like(k, 2.7), np.eye(n, 3, 1), np.tri(n), np.triu(np.ones((n, n)), 1), np.tril(a), np.triu_indices(n)
        np.meshgrid(np.arange(n), a[0]), np.meshgrid(k[0], a[:, 0], indexing="ij", sparse=True), np.indices((n, 2))
        np.mgrid[:n, 1:3], np.ogrid[:n, :2], np.r_[0, a[:, 0], 1:n], np.c_[a, k[:, 0]], np.diag(a[:, 0])
        np.hanning(n), np.hamming(n), np.blackman(n), np.fft.fftfreq(n), np.fft.rfftfreq(n, 0.5)
        np.array([n, 2.5]), np.array([[n, 1], [2, 3]], np.uint8), np.array(range(n)), np.array([a[0], k[0]])
        np.array([[i / 2, j] for i in range(n) for j in (1,)]), np.asarray(x), np.float64(a), np.array(n)
    """,
    "promotion": """
        a + k, a * 2, a * 2.0, a * np.float64(2), k / 2, k * 0.5, u + u * 60, u - 5, u / u.max(), k + u, a * n, k * n
        n * TABLE[0], TABLE[0, :3] + a, a / np.sqrt(n), 2**u, 10000 ** (k / 3), a**2, -k, abs(k), ~u, k << 2, u & 6
        k // 3, k % 3, k // k, k % k, a // 0.3, a % 0.3, np.fmod(k, 3), u > -1, u < 300, a == a[0], (k > 0) + (k > 1)
        np.sin(k), np.sqrt(u), np.exp(a), np.sign(a), np.rint(a), np.floor(a), np.arctan2(a, k), np.maximum(k, 0.5)
        np.add(k, k, dtype=np.float32), np.subtract.outer(a[0], k[:, 0]), np.tanh(x), np.arctan(n), np.cbrt(a)
        np.where(k > 0, a, 0), np.where(k > 0, 1, 0.5), np.clip(k, -1, 2.5), a.clip(max=0), np.clip(n, 2, 4)
        a.round(1), np.round(a * 100, -1), np.nan_to_num(a / k), np.sinc(a), np.isclose(k, 1), np.allclose(a, k)
    """,
    "subscripts": """
        a[0], a[-1, 1], a[:, None], a[..., ::2], a[::-1], a[n - 1 :: -2, -1:0:-1], a[0, 0, ...], a[k > 0]
        a[[0, -1]], a[:, [[0, 1], [2, 0]]], a[0, u[0] % 3], a[None][0, :, [0, 1]], a[k[:, 0] > 0, 1], a[[]]
        TABLE[:n], TABLE[n], TABLE[n, 1], TABLE[u], TABLE[np.arange(n), 2], TABLE.reshape(-1)[n::-3], x[u % n]
        np.take(a, u % 3, 1), np.take_along_axis(a, k.argsort(), 1), np.delete(a, 1, 1), a.diagonal()
        np.nonzero(k), np.where(k), np.argwhere(k), np.flatnonzero(k), np.unravel_index(a.argmax(), a.shape)
    """,
    "shapes": """
        a.T, a.reshape(3, -1), a.reshape((-1,), order="F"), a.ravel(), a.T.flatten(), a[None].transpose(2, 0, 1)
        np.moveaxis(a[None], 0, -1), np.expand_dims(a, (0, -1)), a[:, :1].squeeze(1), np.atleast_3d(a[0]), a.size
        np.broadcast_to(a[0], (n, 3)), np.flip(a), np.fliplr(a), np.rot90(a), np.rot90(a, 3), np.roll(a, n // 2, 0)
        np.roll(a, 1), np.tile(a, 2), np.tile([1, 2], (n, 1)), np.repeat(a, 2, 0), a.repeat(n), np.repeat(a, u[0], 1)
        np.concatenate([a, k]), np.concatenate((a, k), None), np.stack([k, u], -1), np.hstack([a[0], 1])
        np.vstack([a, a[0]]), np.dstack([a, k]), np.column_stack([a, k[:, 0]]), np.split(a, 3, 1), np.array_split(a, 2)
        np.split(a, [1, 4]), np.pad(a, 1), np.pad(k, ((0, n), (1, 0)), constant_values=(7, 8))
        np.pad(a, (2, 1), "edge"), np.append(a, 1)
        np.pad(a, 4, "reflect"), np.pad(a, 4, "symmetric"), np.pad(a, 4, "wrap"), np.stack([row * 2 for row in a])
    """,
    "reductions": """
        a.sum(), k.sum(0), u.sum(1), (k > 0).sum(), k.mean(), a.mean(0, keepdims=True), a.prod((0, 1)), k.std(1, ddof=1)
        a.var(), a.max(), np.min(k, 0), a[k > 9].max(initial=-1), np.ptp(a, 1), a.argmax(), np.argmin(a, 0), k.any(1)
        np.all(k), np.count_nonzero(k), k.cumsum(), np.cumprod(a, 1), np.maximum.accumulate(a), np.add.reduce(k)
        np.median(k), np.median(a, 0), np.percentile(a, 30), np.quantile(a, [0.1, 1], 0), np.average(a, 1, [1, 2, 3])
        np.diff(a, axis=0, prepend=0), np.diff(k > 0), np.trace(k), np.nanmean(a), np.max([n, 3]), sum(a), max(a[0])
    """,
    "searching": """
        np.sort(a, 0), np.argsort(a, None), np.unique(k), np.unique(k, True, True, True), np.unique(u // 3, axis=0)
        np.searchsorted([-1, 0, 1], a), np.digitize(k, [2, 0, -2]), np.bincount(u.ravel()), np.isin(k, [1, 2])
        np.interp(a, [-1, 0, 1], [3, 1, 2]), np.interp(np.linspace(0, n, 9), np.arange(n), a[:, 0])
    """,
    "products": """
        a @ k.T, a.dot(TABLE[:3]), np.dot(a[0], a[0]), np.outer(np.arange(n), a[0]), np.einsum("m,d->md", a[0], k[0])
        np.inner(a, a), np.kron(a, k[:1]), np.cross(a, a[0]), np.tensordot(a, k, (0, 0)), np.linalg.norm(k, axis=1)
        np.convolve(a[:, 0], [1, 2, 4]), np.convolve(a[:, 0], [1, 2], "same"), np.linalg.inv(a.T @ a + np.eye(3))
    """,
}


def program(lines, folder):
    """A model with source, which returns each expression."""
    results = ", ".join(lines.strip().splitlines())
    (file := folder / "model.py").write_text(
        "def model(x):\n"
        "    n, a = len(x), x.numpy()\n"
        "    k = (x * 2).clamp(-4, 4).int().numpy()\n"
        "    u = abs(k).astype(np.uint8)\n"
        f"    return described([{results}])\n"
    )
    namespace = {"np": np, "TABLE": TABLE, "described": described}
    exec(compile(file.read_text(), str(file), "exec"), namespace)
    return namespace["model"]


def described(value):
    """With what a result of a compiled model would not show."""
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    return f"{type(value).__name__} of {getattr(value, 'dtype', '')}", value * 1 if np.isscalar(value) else np.copy(
        value
    )


def assert_alike(got, wanted):
    if isinstance(wanted, list):
        for place, pair in enumerate(zip(got, wanted, strict=True)):
            try:
                assert_alike(*pair)
            except AssertionError as error:
                raise AssertionError(f"result {place}: {error}") from None
        return
    assert (got[0], np.shape(got[1])) == (wanted[0], np.shape(wanted[1]))
    np.testing.assert_allclose(np.asarray(got[1], float), np.asarray(wanted[1], float), rtol=1e-5, atol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("lines", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_functions_follow_numpy(lines, tmp_path):
    model, calls = program(lines, tmp_path), rows(4, 1, 2, 7, 90)
    compiled = Evaluated(capture(model, (calls[0],), None, ["n 3"], {"n": (1, 99)}).program)
    for x in calls:
        assert_alike(compiled(x), model(x))


def position_table(x):
    """Sines and cosines over a grid, as masked autoencoders make them."""
    frequencies = np.arange(4, dtype=float)
    frequencies /= 4.0
    grid = np.stack(np.meshgrid(np.arange(3, dtype=np.float32), np.arange(len(x), dtype=np.float32) / len(x)))
    angles = [np.einsum("m,d->md", part.reshape(-1), 1.0 / 10000**frequencies) for part in grid.reshape([2, 1, -1, 3])]
    table = np.concatenate([wave(angle) for angle in angles for wave in (np.sin, np.cos)], axis=1)
    return torch.from_numpy(np.concatenate([np.zeros([1, 16]), table])).float()


def table_by_rows(x):
    table = np.array([[place / np.power(10000, 2 * (j // 2) / 6) for j in range(6)] for place in range(len(x))])
    table[:, 0::2] = np.sin(table[:, 0::2])
    table[:, 1::2] = np.cos(table[:, 1::2])
    return torch.FloatTensor(table)


def filled_in_a_loop(x):
    totals, mask = np.zeros(3), np.zeros((len(x), len(x)), bool)
    alias = totals[1:]
    for index, row in enumerate(x.numpy()):
        totals += row
        mask[index, : index + 1] = True
    return torch.tensor(alias), torch.as_tensor(mask)


def written_through_views(x):
    y = x * 2
    a = y.numpy()
    backward = a[::-1]
    backward[0] = 7
    a[a < 0] *= -0.5
    y.add_(1)
    np.add.at(a, (np.zeros(2, int), np.ones(2, int)), 1)
    return y, torch.from_numpy(backward.copy())


def constant_written_as_a_tensor(x):
    a = np.ones(3, np.float32)
    b = np.zeros(3, np.float32)
    torch.from_numpy(a).add_(x[0])
    shared = torch.from_numpy(b)
    b[0] = 5
    return x * torch.tensor(a) + shared


def scalars_act_as_numbers(x):
    a = x.detach().cpu().numpy()
    top = first = a.max()
    top += 1
    return x[: (a[:, 0] > 0).sum()] * first + top, torch.tensor([a[0], a[-1]]), isinstance(top, np.floating)


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize(
    "model",
    [
        position_table,
        table_by_rows,
        filled_in_a_loop,
        written_through_views,
        constant_written_as_a_tensor,
        scalars_act_as_numbers,
    ],
)
def test_models_are_compiled_once_for_all_sizes(model):
    assert not count(check(model, rows(4, 1, 70), ["n 3"], {"n": (1, 99)}), If)


def test_a_loop_on_data_gathers_numpy_scalars():
    def suppress(x):
        order, kept = x.numpy()[:, 0].argsort()[::-1], []
        while order.size > 0:
            kept.append(order[0])
            order = order[np.where(np.abs(x.numpy()[order[1:], 1] - x.numpy()[order[0], 1]) > 0.3)[0] + 1]
        return x[torch.tensor(kept)]

    check(suppress, rows(4, 1, 70), ["n 3"], {"n": (1, 99)})


def test_another_function_is_computed_for_each_size():
    def model(x):
        return torch.from_numpy(np.vander(np.linspace(0, 1, len(x)), 2))

    check(model, rows(4, 1, 3), ["n 3"], {"n": (1, 4)})
    with pytest.raises(CompileError, match=r"the size n decides an array that goes to vander\(\)"):
        traced(model, (torch.ones(2, 3),), ["n 3"])


def test_another_function_is_refused_for_data():
    with pytest.raises(CompileError, match=r"(?s)vander\(\) is given a numpy array.*np.vander"):
        traced(lambda x: torch.from_numpy(np.vander(x.numpy()[0])), (torch.ones(2, 3),))


def test_an_array_may_be_kept_between_calls():
    class Model(torch.nn.Module):
        last = None

        def forward(self, x):
            change = 0 if self.last is None else (x.numpy().mean(0) - self.last).astype(np.float32).max()
            self.last = x.numpy().mean(0)
            return x + change

    check(Model().eval(), rows(4, 1, 3), ["n 3"])


def test_scalars_are_returned_as_pythons_numbers():
    def model(x):
        a = x.numpy()
        return a[0, 0], list(a[:, 0]), list(a.argmax(1)), [item > 0 for item in a[:, 0]]

    x = torch.randn(7, 3)
    got, (first, *lists) = traced(model, (torch.randn(4, 3),), ["n 3"], {"n": (1, 9)})(x), model(x)
    assert repr(got) == repr((first.item(), *([item.item() for item in items] for items in lists)))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_numbers_that_are_not_finite():
    def model(x):
        a = x.numpy()
        return np.heaviside(a, 1), np.quantile(a, [0.5, 0.6, 0.9, 1], 1)

    x = torch.tensor([[1, np.inf, -2], [np.nan, 0, 1], [0, 3, -np.inf]])
    got = Evaluated(capture(model, (torch.ones(2, 3),), None, ["n 3"], {"n": (1, 9)}).program)(x)
    torch.testing.assert_close(got, tuple(map(torch.from_numpy, model(x))), equal_nan=True)


def test_an_array_like_another_has_its_layout():
    def model(x):
        by_rows, by_columns = np.zeros_like(x.numpy()), np.ones_like(x.numpy().T)
        by_rows.ravel()[0] = by_columns.ravel()[0] = 5
        return torch.from_numpy(by_rows), torch.from_numpy(by_columns)

    check(model, rows(4, 1, 7), ["n 3"], {"n": (1, 9)})
