"""Building small programs, and comparing a pass's result with them."""

from collections import Counter

import numpy as np
import pytest

from anyshape._compiler.ir.graph import Builder, DType, Input, Program, TensorType, evaluate_program, ops, verify
from anyshape._compiler.ir.sizes import Symbol, evaluate, parse_dims, size
from anyshape._compiler.passes.simplify import simplify
from anyshape._errors import InputError

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -3.25, 1e-40], np.float32)


def program_of(build, *inputs, **bounds):
    """`inputs` are such as "f32 b 3 s". A name without bounds starts at 1."""
    b = Builder()
    parameters = []
    for text in inputs:
        dtype, _, dims = text.partition(" ")
        shape = parse_dims(dims, lambda name: size(Symbol(name, *bounds.get(name, (1, None)))))
        parameters.append(b.parameter(TensorType(DType[dtype], shape)))
    outputs = build(b, *parameters)
    graph = b.finish(outputs if isinstance(outputs, list | tuple) else [outputs])
    return Program(graph, tuple(Input(f"x{n}") for n in range(len(inputs))), (), ())


def weight(b, *shape, seed=0):
    return b.constant(np.random.default_rng([seed, *shape]).normal(size=shape) / shape[0] ** 0.5, DType.f32)


def arguments_of(program, **sizes):
    rng = np.random.default_rng(0)
    values = {symbol: sizes[symbol.name] for symbol in program.sizes}
    arrays = []
    for parameter in program.graph.parameters:
        shape = [evaluate(dim, values) for dim in parameter.shape]
        data = rng.normal(size=shape) if parameter.dtype.is_float else rng.integers(0, 2, shape)
        arrays.append(np.asarray(data).astype(parameter.dtype.numpy))
    return arrays


def assert_same(before, after, arguments, *, exact=False):
    """Both programs give the same results, or both refuse the arguments."""
    try:
        expected = evaluate_program(before, arguments)
    except InputError:
        with pytest.raises(InputError):
            evaluate_program(after, arguments)
        return
    for got, wanted in zip(evaluate_program(after, arguments), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if exact or got.dtype.kind != "f":
            np.testing.assert_array_equal(got, wanted)
            np.testing.assert_array_equal(np.signbit(got)[got == 0], np.signbit(wanted)[got == 0])
        else:
            np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-5)


def simplified(program, *calls, exact=False):
    """Simplifies, and compares on each call: a list of arguments, or sizes to draw them for."""
    after = simplify(program)
    verify(after, "simplify")
    for call in calls:
        assert_same(program, after, arguments_of(program, **call) if isinstance(call, dict) else call, exact=exact)
    return after


def census(program):
    """How often each op, or each element-wise function, occurs."""
    names = (n.op.function if isinstance(n.op, ops.Map) else type(n.op).__name__ for n in program.graph.walk())
    return Counter(names)


def work(program):
    """The census without constants and views."""
    free = ("Constant", "Scalar", "Reshape", "Broadcast", "Transpose")
    return {name: count for name, count in census(program).items() if name not in free}


def nodes_of(program, kind):
    return [node for node in program.graph.walk() if isinstance(node.op, kind)]
