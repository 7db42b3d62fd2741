"""Objects of transformers and sentence-transformers in float32, with `anyshape.accelerate` and without.

Each gets its inputs one at a time, and the time includes its own tokenizing and post-processing.
"""

import copy
import statistics

import torch
import transformers
from sentence_transformers import SentenceTransformer

import anyshape
from benchmarks import THREADS, real_inputs, results, timing
from benchmarks.encoding import queries
from benchmarks.workloads import MINILM


def _pipeline(task: str, name: str, **options: object) -> transformers.Pipeline:
    return transformers.pipeline(task, name, dtype=torch.float32, trust_remote_code=False, **options)


# What to open, how to call it, and its inputs.
CASES = {
    "encode": (
        lambda: SentenceTransformer(MINILM, device="cpu", trust_remote_code=False),
        lambda model, text: model.encode(text),
        lambda: queries()[:40],
    ),
    "classify": (
        lambda: _pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        lambda pipe, text: pipe(text, truncation=True),
        lambda: real_inputs.paragraphs("calls")[:8],
    ),
    "generate": (
        lambda: _pipeline("text-generation", "openai-community/gpt2"),
        lambda pipe, text: pipe(text, min_new_tokens=20, max_new_tokens=20, do_sample=False),
        lambda: queries()[:1],
    ),
}


def measure(name: str, rounds: int) -> dict:
    open_, call, inputs = CASES[name]
    torch.set_num_threads(THREADS)
    eager, given = open_(), inputs()
    contenders = {"eager": eager, "anyshape": anyshape.accelerate(copy.deepcopy(eager))}
    first = timing.seconds(call, contenders["anyshape"], given[0])
    runs = {key: timing.stream(call, [(holder, x) for x in given]) for key, holder in contenders.items()}
    times = timing.alternate(runs, rounds)
    ms = {key: 1e3 * statistics.median(seconds) / len(given) for key, seconds in times.items()}
    return {"ms": ms, "speed_up": timing.speed_up(times, "anyshape", ["eager"]), "first_call_seconds": first}


def show(name: str, row: dict) -> None:
    print(
        f"{name}: {row['ms']['anyshape']:.1f} ms a call against {row['ms']['eager']:.1f}, {row['speed_up']:.2f}x; "
        f"the first call took {row['first_call_seconds']:.0f} s"
    )


if __name__ == "__main__":
    results.main(__doc__, "accelerate", CASES, measure, show, rounds=5)
