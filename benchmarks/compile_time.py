"""The CPU seconds that `anyshape.compile` takes on large graphs, each at several sizes.

The stored figures are written to docs/compile-time.md.
"""

import os
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

import anyshape
from benchmarks import report, results

_WIDTH = 16


def onnx_layers(nodes: int) -> Callable[[], object]:
    """Residual layers of four nodes, each with weights of its own."""
    random = np.random.default_rng(0)
    body, weights = [], []
    for n in range(nodes // 4):
        for name, shape in ((f"w{n}", (_WIDTH, _WIDTH)), (f"b{n}", (_WIDTH,))):
            weights.append(numpy_helper.from_array(random.normal(0, 0.01, shape).astype(np.float32), name))
        body += [
            helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]),
            helper.make_node("Add", [f"product{n}", f"b{n}"], [f"sum{n}"]),
            helper.make_node("Relu", [f"sum{n}"], [f"positive{n}"]),
            helper.make_node("Add", [f"positive{n}", f"x{n}"], [f"x{n + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, ["n", _WIDTH]) for n in (0, nodes // 4)
    )
    return partial(anyshape.compile, helper.make_model(helper.make_graph(body, "layers", [first], [last], weights)))


def unrolled(iterations: int) -> Callable[[], object]:
    def decay(x: torch.Tensor) -> torch.Tensor:
        y = x
        for _ in range(iterations):
            y = y * 0.5 + x.sin()
        return y

    return partial(anyshape.compile, decay, (torch.randn(3, _WIDTH),), shapes=[f"n {_WIDTH}"])


def inputs(count: int) -> Callable[[], object]:
    """Without `shapes`, so every dim starts with a name of its own, and the sum makes them equal."""
    return partial(anyshape.compile, lambda *xs: sum(xs), tuple(torch.randn(3, _WIDTH) for _ in range(count)))


def independent_inputs(count: int) -> Callable[[], object]:
    """Each input keeps a size of its own, and gives a result."""
    example = tuple(torch.randn(3, _WIDTH) for _ in range(count))
    shapes = [f"n{n} {_WIDTH}" for n in range(count)]
    return partial(anyshape.compile, lambda *xs: [x.softmax(0) for x in xs], example, shapes=shapes)


_SIZES = {onnx_layers: (2000, 8000, 20000), unrolled: (250, 1000), inputs: (50, 200), independent_inputs: (50, 200)}
GRAPHS = {f"{make.__name__}_{count}": partial(make, count) for make, counts in _SIZES.items() for count in counts}


def _cpu_seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Of this process, and of its children, which are the C compiler."""
    before = os.times()
    work()
    user, system, child_user, child_system, _ = (end - start for start, end in zip(before, os.times()))
    return user + system, child_user + child_system


def measure(name: str, rounds: int) -> dict:
    unrolled(1)()  # pays for the imports, and fills the cache of compiled kernels
    python, c = zip(*(_cpu_seconds(GRAPHS[name]()) for _ in range(rounds)))
    return {"python_seconds": statistics.median(python), "c_seconds": statistics.median(c)}


def show(name: str, row: dict) -> None:
    print(f"{name:26}{row['python_seconds']:7.2f} s in Python{row['c_seconds']:7.2f} s in the C compiler")


def write_table() -> None:
    stored = results.load("compile_time")
    lines = [(f"`{name}`", row["python_seconds"], row["c_seconds"]) for name, row in stored["rows"].items()]
    if lines:
        table = report.table(["graph", "Python, s", "C compiler, s"], lines)
        report.fill(report.DOCS / "compile-time.md", {"compile_time": f"{table}\n\n{stored['machine']['cpu']}."})


if __name__ == "__main__":
    results.main(__doc__, "compile_time", GRAPHS, measure, show, rounds=1)
    write_table()
