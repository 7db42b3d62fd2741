"""Fourier transforms beside torch.fft, torch.stft and torch.istft. Each function is compiled once, for all sizes."""

from collections.abc import Callable

import torch

import anyshape
from benchmarks import THREADS, contest, results, timing

POINTS_A_ROUND = 1 << 21
MOST_CALLS = 500
_WINDOWS = {length: torch.hann_window(length) for length in (400, 1024)}


def _stft(length: int, hop: int) -> Callable:
    return lambda x: torch.stft(x, length, hop, window=_WINDOWS[length], return_complex=True)


def _istft(length: int, hop: int) -> Callable:
    return lambda x: torch.istft(x, length, hop, window=_WINDOWS[length])


# Each function, the type and dims of its argument, and the sizes at which it is timed.
_ROWS = [(1, 512), (1, 4096), (1, 1 << 18), (256, 256), (64, 1024), (16, 1 << 14)]
_SMOOTH_ROWS = [(1, 400), (1, 16000), (300, 400), (8, 16000)]
_PRIME_ROWS = [(1, 127), (1, 1009), (1, 65537), (256, 257), (64, 1009)]
_PLANES = [(1, 256, 256), (64, 64, 64), (16, 120, 200), (8, 127, 251)]
FUNCTIONS = {
    "fft": (lambda x: torch.fft.fft(x), torch.complex64, "b n", _ROWS + _SMOOTH_ROWS + _PRIME_ROWS),
    "rfft": (lambda x: torch.fft.rfft(x), torch.float32, "b n", _ROWS + _SMOOTH_ROWS + _PRIME_ROWS),
    "irfft": (lambda x: torch.fft.irfft(x), torch.complex64, "b n", [(1, 2049), (64, 513), (8, 8001)]),
    "fft2": (lambda x: torch.fft.fft2(x), torch.complex64, "b h w", _PLANES),
    "rfft2": (lambda x: torch.fft.rfft2(x), torch.float32, "b h w", _PLANES),
    "stft_400": (_stft(400, 160), torch.float32, "b t", [(1, 16000), (1, 480000), (8, 48000)]),
    "stft_1024": (_stft(1024, 256), torch.float32, "b t", [(1, 22050), (8, 66150)]),
    "istft_1024": (_istft(1024, 256), torch.complex64, "b 513 t", [(1, 513, 87), (8, 513, 259)]),
}


def measure(name: str, rounds: int) -> dict:
    function, dtype, dims, shapes = FUNCTIONS[name]
    compiled = anyshape.compile(function, (torch.randn(shapes[0], dtype=dtype),), shapes=[dims])
    runs = {"anyshape": compiled, "torch": contest.eager(function, THREADS)}
    return {" x ".join(map(str, shape)): _at(runs, torch.randn(shape, dtype=dtype), rounds) for shape in shapes}


def _at(runs: dict[str, Callable], x: torch.Tensor, rounds: int) -> dict:
    wanted = runs["torch"](x.to(torch.promote_types(x.dtype, torch.float64)))
    errors = {who: float((run(x) - wanted).norm() / wanted.norm()) for who, run in runs.items()}
    calls = min(max(POINTS_A_ROUND // x.numel(), 2), MOST_CALLS)
    times = timing.alternate({who: timing.stream(run, [(x,)] * calls) for who, run in runs.items()}, rounds)
    return contest.summary(times, calls, ["torch"]) | {"error": errors}


def show(name: str, row: dict) -> None:
    for shape, figures in row.items():
        contest.show(f"{name} of {shape}", figures)


if __name__ == "__main__":
    results.main(__doc__, "fourier", FUNCTIONS, measure, show, rounds=7)
