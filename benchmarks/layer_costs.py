"""Times products in each precision, and fits the `RATES` that `tolerance=` chooses precisions by.

python -m benchmarks.layer_costs      prints the table for `budget/costs.py`, and how well the present one predicts
"""

import itertools
import statistics

import numpy as np
import torch

from anyshape._compiler import api, building
from anyshape._compiler.budget.costs import RATES, Product, Rates, product_seconds
from anyshape._compiler.budget.planning import Precision
from anyshape._compiler.passes.quantize.layers import layer_weight, quantize_layers
from anyshape._runtime.model import Model, from_image

CACHED = [(16, 64), (32, 32), (64, 16), (64, 64), (32, 192), (192, 32), (128, 128), (96, 384), (384, 96), (256, 512)]
FROM_MEMORY = [(384, 1536), (1536, 384), (768, 768), (768, 3072), (3072, 768)]
SHAPES = CACHED + FROM_MEMORY
ROWS = (1, 4, 16, 64, 256, 1024)
ROUNDS = 5
MOST_MULTIPLIES = 1 << 30


class EachShape(torch.nn.ModuleList):
    def __init__(self) -> None:
        super().__init__(torch.nn.Linear(*shape) for shape in SHAPES)

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [layer(x) for layer, x in zip(self, inputs)]


def build_all() -> dict[Precision, Model]:
    example = [torch.randn(5, depth) for depth, _ in SHAPES]
    shapes = [f"n{place} {depth}" for place, (depth, _) in enumerate(SHAPES)]
    bounds = {f"n{place}": (0, max(ROWS)) for place in range(len(SHAPES))}
    program = building.prepare(api.read_model(EachShape().eval(), example, None, shapes, bounds)[0])
    layers = [node for node in program.graph.nodes if layer_weight(node)]
    programs = {x: quantize_layers(program, dict.fromkeys(layers, x)) if x else program for x in RATES}
    return {x: from_image(building.lower(programs[x], building.Options()).image()) for x in RATES}


def seconds(model: Model, shape: tuple[int, int], x: np.ndarray) -> float:
    """Of one layer, while the others get no rows."""
    inputs = [x if other == shape else np.zeros((0, other[0]), np.float32) for other in SHAPES]
    return max(model.profile(*inputs).steps, key=lambda step: step.flops).seconds


def measure(models: dict[Precision, Model]) -> dict[tuple, dict[Precision, float]]:
    """Seconds by depth, columns and rows. A large array pushes the weights out of the caches where they should be."""
    evictor, times = np.ones(1 << 23), {}
    for shape, rows in itertools.product(SHAPES, ROWS):
        if rows * shape[0] * shape[1] > MOST_MULTIPLIES:
            continue
        x = np.random.default_rng(0).normal(size=(rows, shape[0])).astype(np.float32)
        rounds = {precision: [] for precision in models}
        for _, (precision, model) in itertools.product(range(ROUNDS), models.items()):
            if shape in CACHED:
                rounds[precision].append(statistics.median(seconds(model, shape, x) for _ in range(5)))
            else:
                evictor += 1
                seconds(model, CACHED[-1], np.ones((64, CACHED[-1][0]), np.float32))  # wakes the threads
                rounds[precision].append(seconds(model, shape, x))
        times[*shape, rows] = {precision: statistics.median(each) for precision, each in rounds.items()}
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


if __name__ == "__main__":
    report(measure(build_all()))
