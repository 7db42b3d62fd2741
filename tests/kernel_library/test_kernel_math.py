import numpy as np
import pytest
import torch

from kernel_library.harness import INT, POINTER, fenced

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, -0.5, 1.5, 2.5, -2.5, 88.72, 88.73, -103.9, 2.0**23 - 0.5]
EVERY_MAGNITUDE = np.arange(0, 2**32, 9973).astype(np.uint32).view(np.float32)
INPUTS = np.concatenate([np.float32(SPECIAL), np.linspace(-20, 20, 200_001, dtype=np.float32), EVERY_MAGNITUDE])
gelu = torch.nn.functional.gelu


def apply(library, name, *operands):
    arrays = [fenced(array) for array in (*operands, np.empty_like(operands[0]))]
    getattr(library, f"probe_{name}")(*(POINTER(array.ctypes.data) for array in arrays), INT(operands[0].size))
    return arrays[-1]


@pytest.mark.parametrize(
    ("name", "exact", "ulps", "absolute"),
    [
        ("expf", torch.exp, 2, 2e-45),
        ("logf", torch.log, 2, 0),
        ("expm1f", torch.expm1, 2, 0),
        ("log1pf", torch.log1p, 2, 0),
        ("log2f", torch.log2, 1, 0),
        ("log10f", torch.log10, 1, 0),
        ("sinf", torch.sin, 2, 0),
        ("cosf", torch.cos, 2, 0),
        ("tanhf", torch.tanh, 2, 0),
        ("erff", torch.erf, 2, 2e-45),
        ("sigmoidf", torch.sigmoid, 3, 5e-39),
        ("siluf", torch.nn.functional.silu, 3, 5e-37),
        ("geluf", lambda x: torch.where(x.isinf(), x.relu(), gelu(x)), 2, 2e-7),
        ("gelu_tanhf", lambda x: gelu(x, approximate="tanh"), 3, 3e-8),
    ],
)
def test_accuracy(library, name, exact, ulps, absolute):
    want = exact(torch.tensor(INPUTS).double()).float().numpy()
    got = apply(library, name, INPUTS)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, want, rtol=ulps * 2.0**-23, atol=absolute)
    one_by_one = np.concatenate([apply(library, name, INPUTS[[index]]) for index in range(0, len(INPUTS), 4001)])
    np.testing.assert_array_equal(one_by_one, got[::4001])


def test_logarithms_of_powers_are_exact(library):
    for name, base, powers in [("log2f", 2.0, np.arange(-149, 128)), ("log10f", 10.0, np.arange(11))]:
        np.testing.assert_array_equal(apply(library, name, np.float32(base**powers)), powers)


def test_powers(library):
    usual = [*SPECIAL, 1, -1, 2, -2, 3, -3, 10, 1 + 2.0**-23, 1 - 2.0**-24, 2.0**24, 2.0**23 + 1, 1e-45, 127, -149]
    bases, exponents = np.meshgrid(*(np.float32([*usual, *EVERY_MAGNITUDE[::step]]) for step in (601, 1009)))
    got = apply(library, "powf", bases, exponents)
    with np.errstate(all="ignore"):
        bases, exponents = (np.where(np.isnan(x), np.nan, x.astype(np.float64)) for x in (bases, exponents))
        exact = bases**exponents
        want = exact.astype(np.float32)
        np.testing.assert_allclose(got, want, rtol=2.0**-23, atol=2e-45)
    np.testing.assert_array_equal(got[want == exact], want[want == exact])
    numbers = ~np.isnan(want)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]))


@pytest.mark.parametrize(("name", "exact", "ulps"), [("atan2f", np.arctan2, 2), ("hypotf", np.hypot, 1)])
def test_polar_coordinates(library, name, exact, ulps):
    grid = np.float32([*SPECIAL, *np.linspace(-3, 3, 301), *EVERY_MAGNITUDE[::1009]])
    x, y = np.meshgrid(*[np.where(np.isnan(grid), np.nan, grid)] * 2)
    got = apply(library, name, x, y)
    with np.errstate(all="ignore"):
        want = exact(x.astype(np.float64), y.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(got, want, rtol=ulps * 2.0**-23, atol=2e-45)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", ["floor", "ceil", "trunc", "roundeven"])
def test_rounding_is_exact(library, name):
    exact = np.rint if name == "roundeven" else getattr(np, name)
    numbers = INPUTS[~np.isnan(INPUTS)]
    for suffix, values in [("f", numbers), ("", np.append(numbers.astype(np.float64) * 1.1, 2.0**52 - 0.5))]:
        got = apply(library, name + suffix, values)
        np.testing.assert_array_equal(got, exact(values))
        np.testing.assert_array_equal(np.signbit(got), np.signbit(exact(values)))
    assert np.isnan(apply(library, name + "f", np.float32([np.nan])))
