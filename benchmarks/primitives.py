"""Scatters, reductions of whole tensors, top-k and sorts, beside the quickest way to each in numpy."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import anyshape
from benchmarks import contest, results, timing
from benchmarks.runners import open_anyshape

CALLS = 5


@dataclass(frozen=True)
class Case:
    function: Callable[..., torch.Tensor]
    in_numpy: Callable[..., np.ndarray]
    arguments: tuple[np.ndarray, ...]
    shapes: list[str]


def normal(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, dtype)


def add_rows(x: np.ndarray, index: np.ndarray, rows: np.ndarray) -> np.ndarray:
    x = x.copy()
    np.add.at(x, index, rows)
    return x


def top_50(x: np.ndarray) -> np.ndarray:
    best = np.argpartition(x, -50)[-50:]
    return best[np.argsort(-x[best])]


def scatter(*row: int) -> Case:
    index, columns = np.random.default_rng(1).integers(0, 10_000, 100_000), "".join(f" {dim}" for dim in row)
    arguments = normal(10_000, *row), index, normal(100_000, *row)
    return Case(lambda x, i, rows: x.index_add(0, i, rows), add_rows, arguments, ["n" + columns, "e", "e" + columns])


def argsort(x: np.ndarray) -> Case:
    """numpy's default sort is not stable, as ours is. Its stable one is several times slower."""
    return Case(lambda x: x.argsort(stable=True), np.argsort, (x,), [" ".join("mn"[: x.ndim])])


CASES: dict[str, Callable[[], Case]] = {
    "scatter_100k_rows_of_64": lambda: scatter(64),
    "scatter_100k_numbers": scatter,
    "sum_of_4m": lambda: Case(lambda x: x.sum(), np.sum, (normal(4_000_000),), ["n"]),
    "max_of_4m": lambda: Case(lambda x: x.max(), np.max, (normal(4_000_000),), ["n"]),
    "argmax_of_1m": lambda: Case(lambda x: x.argmax(), np.argmax, (normal(1_000_000),), ["n"]),
    "top_50_of_1m": lambda: Case(lambda x: x.topk(50)[1], top_50, (normal(1_000_000),), ["n"]),
    "argsort_of_1m": lambda: argsort(normal(1_000_000)),
    "argsort_of_1m_doubles": lambda: argsort(normal(1_000_000, dtype=np.float64)),
    "argsort_of_10k": lambda: argsort(normal(10_000)),
    "argsort_of_10k_rows_of_100": lambda: argsort(normal(10_000, 100)),
}


def measure(name: str, rounds: int) -> dict:
    case = CASES[name]()
    example = tuple(map(torch.from_numpy, case.arguments))
    with tempfile.NamedTemporaryFile(suffix=".ash") as file:
        anyshape.compile(case.function, example, shapes=case.shapes).save(file.name)
        model = open_anyshape(Path(file.name))
    calls = [case.arguments] * CALLS
    passes = {"anyshape": timing.stream(model, calls), "numpy": timing.stream(case.in_numpy, calls)}
    timing.alternate(passes, 1)
    return contest.summary(timing.alternate(passes, rounds), CALLS, ["numpy"])


if __name__ == "__main__":
    results.main(__doc__, "primitives", CASES, measure, contest.show, rounds=5)
