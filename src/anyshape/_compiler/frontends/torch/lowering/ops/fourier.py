"""torch.fft, and the short-time Fourier transform and its inverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.lowering.arguments import (
    Dims,
    Int,
    Ints,
    Number,
    OptionalDType,
    as_list,
    axis_of,
    dtype_of,
    number,
    reject,
    size_of,
    sizes_of,
)
from anyshape._compiler.frontends.torch.lowering.complex_forms import as_written
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.dispatch import lower
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond, as_real
from anyshape._compiler.frontends.torch.lowering.table import lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, from_parts, parts_of
from anyshape._compiler.ir.graph import ops
from anyshape._compiler.ir.recipes.fourier import frames_of, overlap_add
from anyshape._compiler.ir.sizes import Real, Size, eq, maximum, minimum, product, real, real_function, select

_LEAST_OVERLAP = 1e-11  # of the squared windows, below which istft refuses to divide


def _scale(cx: Context, norm: str | None, inverse: bool, lengths: Sequence[Size]) -> Real:
    if norm not in (None, "backward", "forward", "ortho"):
        reject(cx, f"a Fourier transform has no norm {norm!r}")
    if norm == "ortho":
        return real(1) / real_function("sqrt", real(product(lengths)))
    return real(1) / real(product(lengths)) if inverse != (norm == "forward") else real(1)


def _transform(
    cx: Context,
    input: TorchValue,
    axes: Sequence[int],
    lengths: Sequence[Size],
    norm: str | None,
    inverse: bool,
    onesided: ops.Onesided = "neither",
) -> TorchValue:
    """Over several axes, of which the last is the one that is cut in half."""
    if input.dtype.is_complex and onesided == "result":
        reject(cx, f"this Fourier transform takes a real tensor, not one of {input.dtype}")
    if input.dtype in (torch.float16, torch.bfloat16) and cx.rounds(input.dtype):
        reject(cx, f"a Fourier transform takes no tensor of {input.dtype}")
    if len(set(axes)) < len(axes) or not input.rank:
        reject(cx, f"a Fourier transform needs distinct dims, not {list(axes)} of a tensor of rank {input.rank}")
    for length in lengths:
        cx.b.require(length >= 1, "a Fourier transform cannot have ", length, " points")
    x = cx.tensor(input.value) if input.dtype.itemsize == 2 and input.dtype.is_floating_point else input.floating()
    complex_type = x.dtype.to_complex()
    x = x.to(complex_type if onesided == "input" or not axes else None)
    steps = list(zip(axes, lengths, strict=True))
    for axis, length in steps if onesided == "input" else reversed(steps):
        is_halved = axis == axes[-1]
        is_final = axis == axes[-1 if onesided == "input" else 0]
        scale = _scale(cx, norm, inverse, lengths) if is_final else real(1)
        op = ops.Fourier(axis, length, inverse, onesided if is_halved else "neither", scale)
        parts = cx.b.emit(op, x.value if x.dtype.is_complex else cx.b.unsqueeze(x.value, -1))
        x = cx.tensor(parts).squeeze(-1) if op.onesided == "input" else cx.tensor(parts, complex_type)
    return x


def _family(name: str, inverse: bool, onesided: ops.Onesided) -> None:
    def over_many(cx: Context, input: TorchValue, s: Ints | None = None, dim: Dims = None, norm: Any = None) -> Any:
        given = None if s is None else sizes_of(s)
        dims = range(-(input.rank if given is None else len(given)), 0) if dim is None else as_list(dim)
        axes = [axis_of(input, each) for each in dims]
        if not input.rank or (not axes and onesided != "neither") or len(given or axes) != len(axes):
            reject(cx, f"{name} cannot run over dims {list(dims)} of a tensor of rank {input.rank} with s={s}")
        lengths = [input.shape[axis] for axis in axes]
        if onesided == "input":
            lengths[-1] = 2 * (lengths[-1] - 1)
        if given is not None:
            lengths = [cx.b.facts.simplify(select(eq(n, -1), own, n)) for n, own in zip(given, lengths, strict=True)]
        return _transform(cx, input, axes, lengths, norm, inverse, onesided)

    def over_one(cx: Context, input: TorchValue, n: Int | None = None, dim: int = -1, norm: Any = None) -> TorchValue:
        if n is not None:
            cx.b.require(size_of(n) >= 1, "a Fourier transform cannot have ", size_of(n), " points")
        return over_many(cx, input, None if n is None else [n], dim, norm)

    lowers(f"fft_{name}")(over_one)
    lowers(f"fft_{name}2")(lambda cx, input, s=None, dim=(-2, -1), norm=None: over_many(cx, input, s, dim, norm))
    lowers(f"fft_{name}n")(over_many)
    as_written(f"fft_{name} fft_{name}2 fft_{name}n")


_family("fft", inverse=False, onesided="neither")
_family("ifft", inverse=True, onesided="neither")
_family("rfft", inverse=False, onesided="result")
_family("irfft", inverse=True, onesided="input")
_family("hfft", inverse=False, onesided="input")
_family("ihfft", inverse=True, onesided="result")


def _aten(
    cx: Context,
    input: TorchValue,
    dim: Dims,
    normalization: int,
    inverse: bool,
    onesided: ops.Onesided,
    last: Any = None,
) -> TorchValue:
    """The ops that torch.fft decomposes to. They divide by 1, by the root of the length, or by the length."""
    axes = [axis_of(input, each) for each in as_list(dim)]
    lengths = [input.shape[axis] for axis in axes]
    norm = ["forward", "ortho", "backward"][normalization if inverse else 2 - normalization]
    return _transform(
        cx, input, axes, lengths if last is None else [*lengths[:-1], size_of(last)], norm, inverse, onesided
    )


@lowers("_fft_c2c")
def complex_to_complex(cx: Context, input: TorchValue, dim: Dims, normalization: int, forward: bool) -> TorchValue:
    return _aten(cx, input, dim, normalization, not forward, "neither")


@lowers("_fft_r2c")
def real_to_complex(cx: Context, input: TorchValue, dim: Dims, normalization: int, onesided: bool) -> TorchValue:
    return _aten(cx, input, dim, normalization, False, "result" if onesided else "neither")


@lowers("_fft_c2r")
def complex_to_real(cx: Context, input: TorchValue, dim: Dims, normalization: int, last_dim_size: Int) -> TorchValue:
    return _aten(cx, input, dim, normalization, True, "input", last_dim_size)


def _frequencies(cx: Context, bins: TorchValue, n: Size, d: Number, dtype: OptionalDType) -> TorchValue:
    cx.b.require(n >= 0, "a Fourier transform cannot have ", n, " points")
    return bins.to(dtype_of(dtype)) * (real(1) / (real(n) * as_real(number(d))))


@lowers("fft_fftfreq")
def frequencies(cx: Context, n: Int, d: Number = 1.0, *, dtype: OptionalDType = None) -> TorchValue:
    length = size_of(n)
    bins = cx.iota(maximum(length, 0))
    return _frequencies(cx, (bins < (length + 1) // 2).choose(bins, bins - length), length, d, dtype)


@lowers("fft_rfftfreq")
def onesided_frequencies(cx: Context, n: Int, d: Number = 1.0, *, dtype: OptionalDType = None) -> TorchValue:
    return _frequencies(cx, cx.iota(maximum(size_of(n) // 2 + 1, 0)), size_of(n), d, dtype)


def _frame_window(
    cx: Context,
    length: Size,
    win_length: Int | None,
    window: TorchValue | None,
    dtype: torch.dtype,
    centred: bool = True,
) -> TorchValue:
    """The window, padded with zeros to a frame's length."""
    width = length if win_length is None else size_of(win_length)
    cx.b.require((width >= 1) & (width <= length), "a window of ", width, " does not fit a frame of ", length)
    if window is None:
        window = cx.full([width], 1, dtype.to_real())
    if window.rank != 1:
        reject(cx, f"a window must have one dim, not {window.rank}")
    cx.b.require(eq(window.shape[0], width), "the window has ", window.shape[0], " entries, but win_length is ", width)
    before = (length - width) // 2 if centred else 0
    return lower(cx, "constant_pad_nd", [window.reshape(width), [before, length - width - before]], {}).result


@lowers("stft")
def short_time(
    cx: Context,
    input: TorchValue,
    n_fft: Int,
    hop_length: Int | None = None,
    win_length: Int | None = None,
    window: TorchValue | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> TorchValue:
    """Without `center`, for which `torch.stft` pads before it calls this."""
    is_complex = input.dtype.is_complex or (window is not None and window.dtype.is_complex)
    if input.rank not in (1, 2) or not (input.dtype.is_floating_point or input.dtype.is_complex):
        reject(cx, f"stft takes one or two dims of floats, not {input.rank} of {input.dtype}")
    if return_complex is None and not is_complex:
        reject(cx, "stft of a real signal needs return_complex")
    length = size_of(n_fft)
    hop = length // 4 if hop_length is None else size_of(hop_length)
    weights = _frame_window(cx, length, win_length, window, input.dtype)
    signal = input if input.rank == 2 else input.unsqueeze(0)
    if align_to_window:
        cx.b.require(length <= signal.shape[1], "a frame of ", length, " does not fit a signal of ", signal.shape[1])
        width = length if win_length is None else size_of(win_length)
        margin, last = (length - width) // 2, (signal.shape[1] - width) // maximum(hop, 1) * hop
        cx.b.require(last + length <= signal.shape[1] + 2 * margin, "stft's last frame reaches beyond the signal")
        signal = lower(cx, "constant_pad_nd", [signal, [margin, margin]], {}).result
    frames = signal.like(frames_of(cx.b, signal.value, length, hop))
    frames = frames if window is None and win_length is None else frames * weights
    is_onesided = not is_complex if onesided is None else onesided
    norm = "ortho" if normalized else None
    spectra = _transform(cx, frames.swap_axes(), [1], [length], norm, False, "result" if is_onesided else "neither")
    spectra = spectra if input.rank == 2 else spectra.squeeze(0)
    return cx.tensor(spectra.value) if return_complex is False else spectra


@lowers("aten.stft.center")
def centred_short_time(
    cx: Context,
    input: TorchValue,
    n_fft: Int,
    hop_length: Int | None = None,
    win_length: Int | None = None,
    window: TorchValue | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    *args: Any,
    **kwargs: Any,
) -> TorchValue:
    padded = lower(cx, "pad", [input, [size_of(n_fft) // 2] * 2, pad_mode], {}).result if center else input
    return short_time(cx, padded, n_fft, hop_length, win_length, window, *args, **kwargs)


@lowers("istft")
def inverse_short_time(
    cx: Context,
    input: TorchValue,
    n_fft: Int,
    hop_length: Int | None = None,
    win_length: Int | None = None,
    window: TorchValue | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Int | None = None,
    return_complex: bool = False,
) -> TorchValue:
    if not input.dtype.is_complex or input.rank not in (2, 3):
        reject(cx, f"istft takes two or three dims of complex numbers, not {input.rank} of {input.dtype}")
    if window is not None and window.dtype.is_complex:
        raise Unsupported("istft with a complex window")
    spectra = input if input.rank == 3 else input.unsqueeze(0)
    _, bins, count = spectra.shape
    points = size_of(n_fft)
    hop = points // 4 if hop_length is None else size_of(hop_length)
    width = points if win_length is None else size_of(win_length)
    is_onesided = cx.decide(~eq(bins, points)) if onesided is None else onesided
    if is_onesided and return_complex:
        reject(cx, "istft cannot make a complex signal from a onesided spectrum")
    wanted = points // 2 + 1 if is_onesided else points
    cx.b.require(eq(bins, wanted), "istft got ", bins, " frequencies, expected ", wanted)
    cx.b.require(input.elements > 0, "istft takes no empty tensor")
    cx.b.require((hop >= 1) & (hop <= width), "istft cannot step by ", hop, " with a window of ", width)
    weights = _frame_window(cx, points, win_length, window, input.dtype)
    norm = "ortho" if normalized else None
    frames = _transform(cx, spectra, [1], [points], norm, True, "neither" if return_complex else "input")
    frames = frames.swap_axes() * weights

    covered = points + hop * (count - 1)
    start = points // 2 if center else 0
    asked = covered - 2 * start if length is None else size_of(length)
    cx.b.require(asked >= 1, "istft cannot give a signal of ", asked, " samples")
    kept = cx.b.facts.simplify(minimum(asked, covered - start))

    def summed(x: TorchValue) -> TorchValue:
        return x.like(overlap_add(cx.b, x.value, hop)).slice(1, start, kept)

    overlap = summed(weights.square().broadcast([1, count, points]))
    has_gap = as_cond(number(abs(overlap).reduce("min", 0, 1) < _LEAST_OVERLAP))
    cx.b.require(~has_gap, "istft: the windows leave a sample uncovered (window overlap add min)")
    parts = [summed(x) / overlap for x in (parts_of(frames) if return_complex else [frames])]
    parts = [x.like(cx.b.pad(x.value, [0, 0], [0, asked - kept])) for x in parts]
    signal = from_parts(*parts) if return_complex else parts[0]
    return signal if input.rank == 3 else signal.squeeze(0)


as_written("_fft_c2c _fft_c2r fft_fftfreq fft_rfftfreq stft aten.stft.center istft")
