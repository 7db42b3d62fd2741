"""What the benchmarks that time one stream of calls on several runtimes share."""

import copy
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from benchmarks import THREADS, files, results, timing
from benchmarks.runners import OPENERS
from benchmarks.workloads import Workload

Calls = Sequence[tuple]


def as_arrays(calls: Calls) -> list[tuple[np.ndarray, ...]]:
    return [tuple(tensor.numpy() for tensor in call) for call in calls]


def eager(model: torch.nn.Module, threads: int = THREADS) -> Callable:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return model


def expected(work: Workload) -> list:
    """On one thread, since PyTorch's pool is slower by orders of magnitude while another process has a core."""
    run = eager(work.model, threads=1)
    return [run(*call) for call in work.calls]


def expected_in_float64(work: Workload) -> list:
    run = eager(copy.deepcopy(work.model).double(), threads=1)
    return [run(*(x.double() if x.is_floating_point() else x for x in call)) for call in work.calls]


def error(run: Callable, calls: Calls, truths: Sequence) -> float:
    """The worst difference, as a share of the output's largest magnitude. Doubles as the warm-up."""
    return _worst(lambda got, want: np.abs(got - want).max() / np.abs(want).max(), run, calls, truths)


def rms_error(run: Callable, calls: Calls, truths: Sequence) -> float:
    """The worst relative RMS error of any output of any call, which is what `tolerance=` bounds."""
    return _worst(lambda got, want: np.linalg.norm(got - want) / np.linalg.norm(want), run, calls, truths)


def tolerance(name: str) -> float:
    """Over the 30 layers of the decoder, ONNX Runtime itself drifts by nearly 1e-4."""
    return 1e-3 if name in ("prefill", "decode") else 1e-4


def fastest_form(peer: str, forms: Mapping[str, Path], calls: Calls) -> tuple[str, Callable]:
    """The file that the peer runs fastest, by a short trial."""
    runs = {form: OPENERS[peer](path) for form, path in forms.items()}
    if len(runs) > 1:
        trials = {form: timing.stream(run, calls[: max(1, len(calls) // 4)]) for form, run in runs.items()}
        times = timing.alternate(trials, 3)
        runs = dict(sorted(runs.items(), key=lambda item: min(times[item[0]])))
    return next(iter(runs.items()))


def best_file(name: str, peer: str) -> Path:
    """The form that won the trial in the stored run of `benchmarks.speed`."""
    forms = files.peer_files(name, peer)
    return forms[results.load("speed")["rows"].get(name, {}).get("form", {}).get(peer, next(iter(forms)))]


def summary(times: timing.Times, calls: int, rivals: Sequence[str]) -> dict:
    """Milliseconds a call for each contender, and anyshape's speed-up over the fastest of `rivals`."""
    rounds = len(next(iter(times.values())))
    row: dict = {"rounds": rounds, "ms": {name: 1e3 * statistics.median(each) / calls for name, each in times.items()}}
    if "anyshape" in times and (present := [name for name in rivals if name in times]):
        row["speed_up"] = timing.speed_up(times, "anyshape", present)
    return row


def show(name: str, row: dict, error_format: str = ".0e") -> None:
    parts = []
    for contender, ms in row["ms"].items():
        notes = [row["form"][contender]] if contender in row.get("form", ()) else []
        notes += [f"error {row['error'][contender]:{error_format}}"] if contender in row.get("error", ()) else []
        parts.append(f"{contender} {ms:.4g} ms" + (f" ({', '.join(notes)})" if notes else ""))
    ratio = f" -> {row['speed_up']:.2f}x" if "speed_up" in row else ""
    print(f"{name}: {'; '.join(parts)}{ratio}", flush=True)


def _worst(distance: Callable[[np.ndarray, np.ndarray], float], run: Callable, calls: Calls, truths: Sequence) -> float:
    errors = []
    for call, wanted in zip(calls, truths, strict=True):
        for got, want in zip(_outputs(run(*call)), _outputs(wanted), strict=True):
            if got.shape != want.shape:
                raise ValueError(f"got an output of shape {got.shape}, expected {want.shape}")
            errors.append(distance(got, want))
    return float(np.max(errors))


def _outputs(result: object) -> list[np.ndarray]:
    return [np.asarray(output) for output in (result if isinstance(result, tuple | list) else [result])]
