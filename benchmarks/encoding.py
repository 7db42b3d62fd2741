"""Text to embeddings with all-MiniLM-L6-v2 in float32: `pipe.encode` against sentence-transformers.

A trial on a tenth of the texts picks the fastest of its back ends, which is then timed on all of them.

Its own `backend="onnx"` and `"openvino"` need Optimum, which does not install beside the transformers that we use. So
`SentenceTransformer.encode` sorts, tokenizes and batches as usual, and its forward pass is handed to ONNX Runtime or
OpenVINO, with the file that is fastest in `benchmarks.speed`. That file also pools, which Optimum leaves to PyTorch.
"""

import itertools
import random
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

import anyshape
from anyshape._cache import compiler_version
from benchmarks import THREADS, contest, files, real_inputs, results, timing
from benchmarks.runners import OPENERS, PEERS
from benchmarks.workloads import MINILM

FIRST_EMBEDDING = "import sys, anyshape; anyshape.pipeline(sys.argv[1], threads={threads}).encode('a short query')"


def paragraphs(count: int) -> list[str]:
    every = real_inputs.paragraphs("samples") + real_inputs.paragraphs("calls")
    return list(itertools.islice(itertools.cycle(every), count))


def queries() -> list[str]:
    """The first 3 to 12 words of a paragraph."""
    rng = random.Random(0)
    return [" ".join(text.split()[: rng.randint(3, 12)]) for text in paragraphs(200)]


def saved_file() -> Path:
    return files.cached(
        "embed_query", "pipeline", ".ash", lambda path: anyshape.pipeline(MINILM).save(path), compiler_version()
    )


def sentence_transformer(back_end: str) -> Callable:
    model = contest.eager(SentenceTransformer(MINILM, device="cpu", trust_remote_code=False))
    if back_end != "torch":
        run = OPENERS[back_end](contest.best_file("embed_query", back_end))

        def forward(features: dict) -> dict:
            [rows] = run(features["input_ids"].numpy(), features["attention_mask"].numpy())
            return {"sentence_embedding": torch.from_numpy(rows.copy())}

        model.forward = forward
    return model.encode


def compare(texts: list[str], are_single: bool, rounds: int) -> dict:
    def calls(texts: list[str]) -> list[tuple]:
        return [(text,) for text in texts] if are_single else [(texts,)]

    runs = {back_end: sentence_transformer(back_end) for back_end in ("torch", *PEERS)}
    runs["anyshape"] = anyshape.pipeline(saved_file(), threads=THREADS).encode
    few = calls(texts[::10])
    truths = [runs["torch"](*call) for call in few]
    errors = {
        name: max(float(np.abs(run(*call) - truth).max()) for call, truth in zip(few, truths))
        for name, run in runs.items()
    }
    assert max(errors.values()) < 1e-5, errors
    trial = timing.alternate({name: timing.stream(runs[name], few) for name in ("torch", *PEERS)}, 2)
    fastest = min(trial, key=lambda name: min(trial[name]))
    times = timing.alternate({name: timing.stream(runs[name], calls(texts)) for name in ("anyshape", fastest)}, rounds)
    row = contest.summary(times, len(calls(texts)), [fastest])
    return row | {"error": errors, "trial_ms": {name: 1e3 * min(each) / len(few) for name, each in trial.items()}}


def first_embedding(rounds: int) -> dict:
    """Until the process has ended, with the file in the page cache."""
    command = [sys.executable, "-c", FIRST_EMBEDDING.format(threads=THREADS), saved_file()]
    _, *times = (timing.seconds(subprocess.check_call, command) for _ in range(rounds + 1))
    return {"rounds": rounds, "ms": {"anyshape": 1e3 * statistics.median(times)}}


def measure(name: str, rounds: int) -> dict:
    if name == "first_embedding":
        return first_embedding(3 * rounds)
    return compare(queries(), True, 3 * rounds) if name == "queries" else compare(paragraphs(1000), False, rounds)


if __name__ == "__main__":
    results.main(__doc__, "encoding", ("queries", "passages", "first_embedding"), measure, contest.show, rounds=3)
