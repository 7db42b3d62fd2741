"""In a new process: time to the first result, the first call at an unseen shape, and memory. Also compile time."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import contest, files, results
from benchmarks.runners import PEERS
from benchmarks.suite import FIRST_NINE

MOST_SHAPES = 16


def measure(name: str, rounds: int) -> dict:
    distinct = {tuple(array.shape for array in call): call for call in contest.as_arrays(files.workload(name).calls)}
    models = {"anyshape": files.anyshape_file(name)} | {peer: contest.best_file(name, peer) for peer in PEERS}
    samples: dict[str, list[dict]] = {runtime: [] for runtime in models}
    with tempfile.TemporaryDirectory() as folder:
        calls = [Path(folder, f"{index}.npz") for index in range(min(len(distinct), MOST_SHAPES))]
        for path, call in zip(calls, distinct.values()):
            np.savez(path, *call)
        for _ in range(rounds):
            for runtime, model in models.items():
                samples[runtime].append(_in_new_process(runtime, model, calls))
    row = {
        figure: {runtime: statistics.median(sample[figure] for sample in each) for runtime, each in samples.items()}
        for figure in samples["anyshape"][0]
    }
    return row | {"compile_seconds": files.build_seconds(models["anyshape"]), "rounds": rounds}


def _in_new_process(runtime: str, model: Path, calls: list[Path]) -> dict:
    for path in model.parent.iterdir():
        path.read_bytes()  # into the page cache
    start = time.monotonic()
    command = [sys.executable, "-m", "benchmarks.fresh_process", runtime, model, *calls]
    figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {"first_result_seconds": figures.pop("first_result_at") - start, **figures}


def show(name: str, row: dict) -> None:
    print(f"{name}: compiled in {row['compile_seconds']:.1f} s")
    for figure, values in row.items():
        if isinstance(values, dict):
            print(f"  {figure}:", ", ".join(f"{runtime} {value:.2f}" for runtime, value in values.items()), flush=True)


if __name__ == "__main__":
    results.main(__doc__, "startup", FIRST_NINE, measure, show, rounds=1)
