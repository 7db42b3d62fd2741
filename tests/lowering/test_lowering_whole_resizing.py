"""Resizing bytes, and whole numbers that are held as floats, gives the very numbers that eager gives."""

import pytest
import torch
import torch.nn.functional as F

from anyshape._compiler.frontends.torch.capture import capture
from models.evaluated import Evaluated

SIZES = [
    (48, 48, 32, 32),
    (20, 27, 33, 64),
    (100, 7, 9, 7),
    (1, 2, 5, 3),
    (3, 90, 1, 1),
    (64, 96, 32, 32),
    (5, 4, 5, 4),
]
FILTERS = [("bilinear", False), ("bicubic", False), ("bilinear", True), ("bicubic", True), ("lanczos", True)]


def pictures(channels, height, width):
    return torch.randint(
        256, (2, channels, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )


def assert_equal_at_all_sizes(resize, tolerance=0.0):
    compiled = Evaluated(capture(resize, (pictures(3, 9, 8), 5, 6), None, ["b c y z", int, int]).program)
    for n, (height, width, *size) in enumerate(SIZES):
        x = pictures(1 + n, height, width)
        torch.testing.assert_close(compiled(x, *size), resize(x, *size), rtol=0, atol=tolerance)


@pytest.mark.parametrize(("mode", "antialias"), FILTERS)
def test_bytes(mode, antialias):
    assert_equal_at_all_sizes(lambda x, h, w: F.interpolate(x, (h, w), mode=mode, antialias=antialias))


@pytest.mark.parametrize(("mode", "antialias"), FILTERS[:4])
def test_bytes_with_aligned_corners_and_with_a_scale_factor(mode, antialias):
    def resize(x, h, w):
        options = {"mode": mode, "antialias": antialias}
        return F.interpolate(x, (h, w), align_corners=True, **options), F.interpolate(x, None, (1.1, 0.7), **options)

    assert_equal_at_all_sizes(resize)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX2", reason="other kernels may round otherwise")
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_whole_numbers_as_floats(mode):
    assert_equal_at_all_sizes(lambda x, h, w: F.interpolate(x.float(), (h, w), mode=mode, antialias=True))


@pytest.mark.parametrize("prepare", [lambda x: x / 1, torch.Tensor.float])
def test_lanczos_on_floats(prepare):
    assert_equal_at_all_sizes(lambda x, h, w: F.interpolate(prepare(x), (h, w), mode="lanczos", antialias=True), 5e-3)
