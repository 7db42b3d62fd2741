"""Times products in each precision, and fits the `RATES` that `tolerance=` chooses precisions by.

python -m benchmarks.layer_costs      prints the table for `budget/costs.py`, and how well the present one predicts
"""

import itertools
import statistics

import numpy as np
import torch

from anyshape._compiler import api, pipeline
from anyshape._compiler.budget.costs import RATES, Product, Rates, product_seconds
from anyshape._compiler.budget.planning import Precision
from anyshape._compiler.passes.quantize.layers import layer_weight, quantize_layers
from anyshape._runtime.model import Model

CACHED = [(16, 64), (32, 32), (64, 16), (64, 64), (32, 192), (192, 32), (128, 128), (96, 384), (384, 96), (256, 512)]
FROM_MEMORY = [(384, 1536), (1536, 384), (768, 768), (768, 3072), (3072, 768)]
ROWS = (1, 4, 16, 64, 256, 1024)
ROUNDS = 5
MOST_MULTIPLIES = 1 << 30


def build(depth: int, columns: int, precision: Precision) -> Model:
    program, _ = api.read_model(torch.nn.Linear(depth, columns).eval(), torch.randn(5, depth), shapes=[f"n {depth}"])
    program = pipeline.prepare(program)
    choices = {node: precision for node in program.graph.nodes if precision and layer_weight(node)}
    return pipeline.lower(quantize_layers(program, choices), pipeline.Options()).model()


def measure(models: dict[tuple[int, int], dict[Precision, Model]]) -> dict[tuple, dict[Precision, float]]:
    """Seconds by depth, columns and rows. A large array pushes the weights out of the caches where they should be."""
    evictor, times = np.ones(1 << 23), {}
    wake = models[CACHED[-1]][None], np.ones((64, CACHED[-1][0]), np.float32)
    for ((depth, columns), contenders), rows in itertools.product(models.items(), ROWS):
        if rows * depth * columns > MOST_MULTIPLIES:
            continue
        x = np.random.default_rng(0).normal(size=(rows, depth)).astype(np.float32)
        rounds = {precision: [] for precision in contenders}
        for _, (precision, model) in itertools.product(range(ROUNDS), contenders.items()):
            if (depth, columns) in CACHED:
                rounds[precision].append(statistics.median(model.profile(x).seconds for _ in range(9)))
            else:
                evictor += 1
                wake[0](wake[1])
                rounds[precision].append(model.profile(x).seconds)
        times[depth, columns, rows] = {precision: statistics.median(each) for precision, each in rounds.items()}
    return times


def predicted(case: tuple, precision: Precision, rates: Rates) -> float:
    depth, columns, rows = case
    return product_seconds(Product(depth, columns), rows, precision, rates, (depth, columns) in CACHED)


def fit(times: dict[tuple, dict[Precision, float]], precision: Precision) -> Rates:
    """Least squares of the log ratios, by changing one figure at a time in ever smaller steps."""

    def misfit(rates: Rates) -> float:
        return sum(np.log(predicted(case, precision, rates) / each[precision]) ** 2 for case, each in times.items())

    rates = Rates(*(max(figure, 10) for figure in RATES[precision]))
    for step, field in itertools.product(np.geomspace(0.5, 0.005, 60), Rates._fields):
        tried = (rates._replace(**{field: getattr(rates, field) * factor}) for factor in (1, 1 + step, 1 / (1 + step)))
        rates = min(tried, key=misfit)
    return Rates(*(float(f"{figure:.3g}") for figure in rates))


def report(times: dict[tuple, dict[Precision, float]]) -> None:
    print("depth columns rows  float32, us   the others' share of that: measured (predicted)")
    for case, each in times.items():
        shares = (
            f"{precision} {each[precision] / each[None]:.2f} "
            f"({predicted(case, precision, RATES[precision]) / predicted(case, None, RATES[None]):.2f})"
            for precision in RATES
            if precision
        )
        print("{:5} {:7} {:4}".format(*case), f"{each[None] * 1e6:12.1f}  ", "  ".join(shares))
    for precision in RATES:
        print(f"{precision}: {fit(times, precision)}")


def build_all() -> dict[tuple[int, int], dict[Precision, Model]]:
    return {shape: {precision: build(*shape, precision) for precision in RATES} for shape in CACHED + FROM_MEMORY}


if __name__ == "__main__":
    report(measure(build_all()))
