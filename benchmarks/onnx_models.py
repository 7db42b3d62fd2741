"""ONNX files beside ONNX Runtime: some from the Hugging Face hub, and some from ONNX Runtime's own quantisers.

Errors are against ONNX Runtime's run of the float file, so a quantised file has one for each contender.
"""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantFormat

import anyshape
from benchmarks import THREADS, contest, files, quantised_files, real_inputs, results, timing, workloads
from benchmarks.runners import open_onnxruntime

File = Callable[[], str | Path]
MINILM = functools.partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
QUANTISED = functools.partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
PIPER = functools.partial(
    hf_hub_download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
)
RESNET = functools.partial(files.onnx_file, "resnet50", 20)
QDQ_RESNET = functools.partial(quantised_files.static_file, "resnet50", QuantFormat.QDQ)
QLINEAR_RESNET = functools.partial(quantised_files.static_file, "resnet50", QuantFormat.QOperator)


def four_bit_minilm() -> Path:
    return quantised_files.four_bit_file("embed_query", Path(MINILM()))


def _text(batches: list[np.ndarray]) -> contest.Calls:
    """Real text, with rows of these lengths."""
    like = [workloads.padded_tokens(lengths.tolist()) for lengths in batches]
    calls = contest.as_arrays(list(real_inputs.passages(workloads.MINILM, "calls", like)))
    return [(ids, mask, np.zeros_like(mask)) for ids, mask in calls]


def queries(rng: np.random.Generator) -> contest.Calls:
    return _text([rng.integers(4, 49, 1) for _ in range(60)])


def passages(rng: np.random.Generator) -> contest.Calls:
    return _text([np.minimum(256, 4 + rng.lognormal(3.6, 0.6, rows).astype(int)) for rows in (4, 9, 16)])


def sentences(rng: np.random.Generator) -> contest.Calls:
    """Piper puts a 0 between phonemes. Noise scales of 0 make it deterministic."""
    texts = [rng.integers(14, 60, length) * (np.arange(length) % 2) for length in (21, 61, 141)]
    return [(text[None], np.array([len(text)]), np.float32([0, 1, 0])) for text in texts]


def photos(_: np.random.Generator) -> contest.Calls:
    return contest.as_arrays(real_inputs.calls("resnet50", files.workload("resnet50")))


@dataclass(frozen=True)
class Case:
    file: File
    float_file: File
    calls: Callable[[np.random.Generator], contest.Calls]


CASES = {
    "minilm_query": Case(MINILM, MINILM, queries),
    "minilm_batch": Case(MINILM, MINILM, passages),
    "piper": Case(PIPER, PIPER, sentences),
    "quantised_query": Case(QUANTISED, MINILM, queries),
    "quantised_batch": Case(QUANTISED, MINILM, passages),
    "four_bit_query": Case(four_bit_minilm, MINILM, queries),
    "four_bit_batch": Case(four_bit_minilm, MINILM, passages),
    "qdq_resnet": Case(QDQ_RESNET, RESNET, photos),
    "qlinear_resnet": Case(QLINEAR_RESNET, RESNET, photos),
}


@functools.lru_cache(maxsize=1)
def _compiled(file: File) -> tuple[Callable, float]:
    path, saved = Path(file()), results.CACHE / "onnx_models.ash"
    start = time.perf_counter()
    model = anyshape.compile(path)
    seconds = time.perf_counter() - start
    saved.parent.mkdir(exist_ok=True)
    model.save(saved)
    return anyshape.load(saved, threads=THREADS), seconds


@functools.lru_cache(maxsize=2)
def _peer(file: File) -> Callable:
    return open_onnxruntime(Path(file()))


def measure(name: str, rounds: int) -> dict:
    case = CASES[name]
    calls = case.calls(np.random.default_rng(0))
    model, compile_seconds = _compiled(case.file)
    runs = {"anyshape": model, "onnxruntime": _peer(case.file)}
    expected = [_peer(case.float_file)(*call) for call in calls]
    if case.file == case.float_file:
        errors = {"anyshape": contest.error(model, calls, expected)}
    else:  # rounding to a few bits is noise, whose worst entry says little
        errors = {contender: contest.rms_error(run, calls, expected) for contender, run in runs.items()}
    times = timing.alternate({contender: timing.stream(run, calls) for contender, run in runs.items()}, rounds)
    return contest.summary(times, len(calls), ["onnxruntime"]) | {"error": errors, "compile_seconds": compile_seconds}


if __name__ == "__main__":
    results.main(__doc__, "onnx_models", CASES, measure, functools.partial(contest.show, error_format=".2g"), rounds=7)
