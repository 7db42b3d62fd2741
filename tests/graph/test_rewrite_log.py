"""Rewrites are logged, and can be stopped after any number of them."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from anyshape._compiler import building
from anyshape._compiler.ir.graph import DType, Softmax, Source, as_shape, evaluate_program, ops, show_graph
from anyshape._compiler.ir.graph.rewrite_log import RewriteLog
from anyshape._compiler.passes.simplify import simplify
from backend.native import N, arguments_for, assert_close, program_of, tensor

ROOT = Path(__file__).parents[2]


def model(b, x):
    def weight(*shape):
        return b.constant(np.random.default_rng(shape).normal(size=shape), DType.f32)

    b.source = Source("model.py:3", "y = conv(x) * scale")
    none = as_shape([0])
    y = b.map("mul", b.emit(ops.Conv((1,), (1,), none, none), x, weight(8, 4, 3)), weight(8, 1))
    b.source = Source("model.py:4", "y = y * y.sigmoid()")
    y = b.map("mul", y, b.map("sigmoid", y))
    b.source = Source("model.py:5")
    (y,) = b.conditional(N > 2, lambda: [b.map("pow", b.map("cos", y), 2)], lambda: [b.map("neg", b.map("cos", y))])
    return b.slice(b.emit(Softmax(2), b.matmul(y, weight(4, 5))), 1, 0, 1)


PROGRAM = program_of(model, tensor(N, 4, 6))


def logged(work, stop_after=None):
    rewrites = []
    with RewriteLog(rewrites.append, stop_after).activated():
        result = work(PROGRAM)
    return result, sorted(rewrites, key=lambda rewrite: rewrite.number or 0)


def test_the_log_shows_the_rule_the_line_and_both_forms():
    result, rewrites = logged(simplify)
    (silu,) = (rewrite for rewrite in rewrites if rewrite.rule == "recognise_silu")
    assert str(silu).splitlines() == [
        f"rewrite {silu.number}: recognise_silu on mul at model.py:4: y = y * y.sigmoid()",
        "  before",
        "    (%0: f32[n, 8, 4]):",
        "      %1: f32[n, 8, 4] = sigmoid %0  # model.py:4",
        "      %2: f32[n, 8, 4] = mul %0 %1  # model.py:4",
        "      -> %2",
        "  after",
        "    (%0: f32[n, 8, 4]):",
        "      %3: f32[n, 8, 4] = silu %0  # model.py:4",
        "      -> %3",
    ]
    assert show_graph(result.graph) == show_graph(simplify(PROGRAM).graph)


def test_a_stopped_log_makes_the_first_rewrites_and_no_others():
    _, every = logged(simplify)
    assert {"fold_channel_scale", "hoist_shared_work", "slice_first"} <= {rewrite.rule for rewrite in every}
    arguments = arguments_for(PROGRAM, {"n": 3})
    for count in range(len(every) + 1):
        result, made = logged(simplify, count)
        assert [(x.number, x.rule) for x in made] == list(enumerate((x.rule for x in every[:count]), 1))
        assert_close(evaluate_program(result, arguments), evaluate_program(PROGRAM, arguments))


def test_a_build_with_no_optional_rewrite_compiles_and_runs():
    compiled, rewrites = logged(building.build, 0)
    assert "channels_last" in {rewrite.rule for rewrite in rewrites}
    assert all(rewrite.number is None for rewrite in rewrites)
    for rows in (1, 3):
        arguments = arguments_for(PROGRAM, {"n": rows})
        assert_close(compiled(*arguments), evaluate_program(PROGRAM, arguments))


MISCOMPILED = """
import sys
sys.path.insert(0, sys.argv[1])
from simplify.graphs import program_of, simplified
from anyshape._compiler.ir.graph import ops, optional, rule
from anyshape._compiler.passes.simplify import passes

@rule(ops.Map)
def drop_abs(b, op, x, *others):
    return x if op.function == "abs" else None

def model(b, x):
    for function in ["sin", "cos", "abs", "tanh"]:
        x = b.map(function, b.map("mul", b.map("sub", x, 2), 1))
    return x

passes.RULES += optional(drop_abs)
simplified(program_of(model, "f32 n"), {"n": 5})
"""


def test_bisecting_finds_a_wrong_rule(tmp_path):
    (program := tmp_path / "program.py").write_text(MISCOMPILED)
    command = [sys.executable, ROOT / "scripts/rewrites.py", "bisect", program, ROOT / "tests"]
    found = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ": drop_abs on abs" in found.partition("The first rewrite with which it fails")[2]
