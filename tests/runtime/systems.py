"""fixtures/systems.ash holds code for three systems, and every later version must run it. Never regenerate it.

Its first entry point is `functions`, for `x: f64[n]`, which reaches each function of the C library that the runtime's
table has. Its second counts up to its input, or for ever if that is negative.
"""

import struct
from pathlib import Path

import numpy as np
import torch

from anyshape import _native
from anyshape._format.image import _read_sections
from runtime.native import new_folder, run_calls

FILE = Path(__file__).with_name("fixtures") / "systems.ash"
TARGETS = ("x86-64-generic", "windows-x86-64-generic", "windows-x86-64-avx512-vnni", "macos-arm64")
_UNARY = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "lgamma"),
)
_BINARY = ("pow", "atan2", "fmod", "hypot")


def functions(x):
    unary = [getattr(torch, name)(x) for name in _UNARY]
    return torch.stack([*unary, *(getattr(torch, name)(x, x.flip(0)) for name in _BINARY)])


def check(flavour, path=FILE):
    """Returns the target that ran. -0.0 is left out, since Wine's own log2 of it is inf."""
    small = [0, 1, -1, 1e-310, 1e-20, -1e-9, 1 - 1e-12, 1 + 1e-12]
    edges = [*small, 30, -7.5, 700, 1e6, 1e22, 1e300, np.inf, np.nan]
    calls = [np.float64(edges), np.random.default_rng(0).normal(0, 2, 20_000), np.zeros((2, 2))]
    target, (*good, bad) = run_calls(flavour, path, [(x,) for x in calls], callers=2)
    for x, outcome in zip(calls, good):
        wanted = functions(torch.from_numpy(x)).numpy()
        with np.errstate(invalid="ignore"):
            wanted[(_UNARY + _BINARY).index("fmod")] = np.fmod(x, x[::-1])  # eager's is NaN where x / y overflows
        for name, got, row in zip(_UNARY + _BINARY, outcome.results[0], wanted, strict=True):
            np.testing.assert_allclose(got, row, rtol=1e-12, atol=1e-320, strict=True, err_msg=name)
    assert bad.message == "input 'x': got rank 2, expected rank 1"
    return target


def code_of(path, target):
    return bytes(_read_sections(memoryview(path.read_bytes()))[f"code:{target}"])


def padded(count):
    """The file with so many bytes more, which no section covers."""
    return _sealed(bytearray(FILE.read_bytes() + bytes(count)))


def relabelled(path, target, other):
    """A copy of the file in which the first entry point's code for `target` passes for another target's."""
    old, new = (f"code:{name}".encode().ljust(32, b"\0") for name in (target, other))
    copy = new_folder() / path.name
    copy.write_bytes(_sealed(bytearray(path.read_bytes().replace(old, new, 1))))
    return copy


def _sealed(image):
    struct.pack_into("<QQ", image, 16, len(image), _native.checksum(image[32:]))
    return image
