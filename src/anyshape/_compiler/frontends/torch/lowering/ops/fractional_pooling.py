"""Max pooling over windows that a random number spreads out, apart for each channel."""

from __future__ import annotations

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Ints, per_axis, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, as_tensor
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.sizes import Size, maximum, product


def _window_starts(cx: Context, samples: TorchValue, room: Size, count: Size, place: TorchValue) -> TorchValue:
    """From 0 to `room`, with eager's roundings."""
    stride = as_tensor(cx.b, room, samples.dtype) / maximum(count - 1, 1)
    starts = ((place.to(samples.dtype) + samples) * stride).to(torch.int64) - (samples * stride).to(torch.int64)
    return place.eq(count - 1).choose(room, starts)


def _fractional(rank: int) -> None:
    @lowers(f"fractional_max_pool{rank}d")
    def pool(
        cx: Context, input: TorchValue, kernel_size: Ints, output_size: Ints, random_samples: TorchValue
    ) -> tuple[TorchValue, TorchValue]:
        if input.rank - rank not in (1, 2):
            reject(cx, f"cannot pool {input} over {rank} dims")
        planes, windows, counts = input.shape[:-rank], per_axis(kernel_size, rank), per_axis(output_size, rank)
        samples = random_samples.reshape(*planes, *[1] * (2 * rank), rank)
        places = as_tensor(cx.b, 0)
        for axis, (length, window, count) in enumerate(zip(input.shape[-rank:], windows, counts, strict=True)):
            fits = (window >= 1) & (count >= 0) & (count + window - 1 <= length)
            cx.b.require(fits, count, " windows of ", window, " do not fit a dim of size ", length)
            sample = samples.pick(-1, 1 - axis if rank == 2 else axis)
            starts = _window_starts(cx, sample, length - window, count, cx.iota(count, axis, 2 * rank))
            starts = starts.like(cx.b.checked_index(starts.value, length - window + 1, wrap=False, what="window"))
            places = places * length + starts + cx.iota(window, axis, rank)
        places = places.reshape(*planes, *counts, product(windows))
        rows = input.reshape(*planes, product(input.shape[-rank:]))
        values = rows.gather_along(-1, places.reshape(*planes, product(counts + windows))).reshape(*places.shape)
        best = cx.tensor(recipes.arg_extreme(cx.b, values.value, -1, largest=True))
        return values.reduce("max", -1), places.gather_along(-1, best).squeeze(-1)


_fractional(2)
_fractional(3)
