"""Seeded random forms of convolution, to reach the combinations that the chosen cases miss."""

import dataclasses

import numpy as np
import pytest
import torch

from anyshape._compiler.backend.kernels import pack_filter
from kernel_library.harness import assert_close, assert_same_bits, convolution, noise


@pytest.mark.parametrize("seed", range(4))
def test_random_convolutions(library, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        rank, stride, dilation = (int(rng.choice(values)) for values in ([1, 2, 2], [1, 1, 2, 3], [1, 1, 1, 2, 5]))
        kernel, pads = rng.choice([1, 2, 3, 3, 3, 4, 5, 7], rank).tolist(), tuple(rng.integers(-1, 5, 2).tolist())
        channels, columns = rng.choice([1, 3, 16, 17, 40, 64, 81, 136], 2).tolist()
        groups = int(rng.choice([1, 1, 1, 1, channels]))
        columns = columns if groups == 1 else channels * int(rng.choice([1, 1, 2]))
        sizes = [dilation * (taps - 1) + 3 + int(rng.integers(200 if rank == 1 else 20)) for taps in kernel]
        image = noise(2, *sizes, channels + 1)[..., 1:] if rng.random() < 0.3 else noise(2, *sizes, channels)
        image[..., rng.random(channels) < rng.choice([0, 0.6])] = 0
        weight, guess = noise(columns, channels // groups, *kernel), (int(rng.choice([7, 30, 200])),) * rank

        def pack(weight, form, guess=guess):
            return pack_filter(weight, dataclasses.replace(form, typical_output=guess))

        options = {"stride": stride, "dilation": dilation, "pads": pads, "groups": groups, "pack": pack}
        got = convolution(image, weight, **options).run(library)
        padded = torch.nn.functional.pad(torch.tensor(image).double().movedim(-1, 1), pads * rank)
        convolve = getattr(torch.nn.functional, f"conv{rank}d")
        want = convolve(padded, torch.tensor(weight).double(), None, stride, 0, dilation, groups)
        assert_close(got, want.movedim(1, -1), 3e-5)
        alone = convolution(image[1:], weight, threads=int(rng.choice([2, 3, 16])), **options)
        assert_same_bits(alone.run(library), got[1:])
