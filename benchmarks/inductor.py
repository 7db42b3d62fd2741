"""The `torch.compile` backend beside Inductor: `dynamic=True`, frozen weights, and empty caches for both."""

import copy
import os
import tempfile

import torch

from benchmarks import THREADS, contest, files, results, timing

BACKENDS = {"anyshape": {"freeze": True}, "inductor": {"freezing": True}}


def measure(name: str, rounds: int) -> dict:
    work = files.workload(name)
    expected = contest.expected(work)
    torch.set_num_threads(THREADS)
    torch.compiler.reset()
    passes, first, errors = {}, {}, {}
    for backend, options in BACKENDS.items():  # anyshape goes first, and so pays for starting Dynamo
        run = torch.compile(copy.deepcopy(work.model), backend=backend, dynamic=True, options=options)
        first[backend] = timing.seconds(run, *work.calls[0])
        errors[backend] = contest.error(run, work.calls, expected)
        passes[backend] = timing.stream(run, work.calls)
    row = contest.summary(timing.alternate(passes, rounds), len(work.calls), ["inductor"])
    return row | {"error": errors, "first_result_seconds": first}


def show(name: str, row: dict) -> None:
    contest.show(name, row)
    print("  first result:", ", ".join(f"{who} {time:.1f} s" for who, time in row["first_result_seconds"].items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ANYSHAPE_CACHE=f"{folder}/anyshape", TORCHINDUCTOR_CACHE_DIR=f"{folder}/inductor")
        os.environ["TORCHINDUCTOR_FREEZING"] = "1"  # Dynamo must know of it too, before it traces
        results.main(__doc__, "inductor", ["embed_query", "resnet50"], measure, show, rounds=3)
