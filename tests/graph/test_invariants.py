"""Each invariant of the graph and of layout, with a graph that breaks it and no other."""

from dataclasses import replace

import pytest

from anyshape._compiler.backend import layout
from anyshape._compiler.backend.layout.growth import Grow
from anyshape._compiler.backend.layout.ops import Dense, Overwrite
from anyshape._compiler.backend.layout.verify import verify_layout
from anyshape._compiler.ir.graph import (
    DType,
    For,
    Graph,
    If,
    Node,
    Softmax,
    Source,
    State,
    Value,
    While,
    as_shape,
    ops,
    verify,
)
from anyshape._compiler.ir.sizes import Symbol, size
from backend.native import M, N, program_of, tensor

U = Symbol("u")


def node(op, *inputs):
    return Node(op, inputs, Source("model.py:7"))


def sine(x):
    return node(ops.Map("sin"), x)


def with_nodes(build):
    """`build(x, count)` gives the nodes. The last one's outputs are the results."""
    program = program_of(lambda b, x, count: x, tensor(N, 4), tensor(dtype=DType.i64))
    nodes = build(*program.graph.parameters)
    return replace(program, graph=Graph(program.graph.parameters, tuple(nodes), nodes[-1].outputs))


def region(*nodes, parameters=(), outputs=None):
    return Graph(parameters, nodes, nodes[-1].outputs if outputs is None else outputs)


def out_of_order(x, count):
    first = sine(x)
    return [sine(first.output), first]


def value_from_a_branch(x, count):
    inner = sine(x)
    return [node(If(N > 1, region(inner), region(sine(x)))), sine(inner.output)]


def symbol_from_a_branch(x, count):
    branch = node(If(N > 1, region(node(ops.Item(U), count)), region(outputs=())))
    return [branch, node(ops.Iota(size(U)))]


def mistyped(x, count):
    made = sine(x)
    made.output.type = tensor(N, 5)
    return [made]


def in_both_branches(x, count):
    shared = region(sine(x))
    return [node(If(N > 1, shared, shared))]


def of_another_node(x, count):
    made = sine(x)
    made.output.node = sine(x)
    return [made]


def carries_too_much(x, count):
    parameters = Value(x.type), Value(x.type)
    return [node(For(N, U, region(parameters=parameters, outputs=parameters[:1])), x)]


def loop_while(x, new_shape, varying):
    flag, carried = node(ops.Scalar(N > 1)), Value(x.type)
    new = node(ops.Random(x.dtype, as_shape(new_shape)))
    body = region(new, parameters=(carried,), outputs=(flag.output, new.output))
    return [flag, node(While(body, varying), flag.output, x)]


BROKEN_GRAPHS = [
    (1, out_of_order),
    (1, value_from_a_branch),
    (2, lambda x, count: [node(ops.Iota(M))]),
    (2, symbol_from_a_branch),
    (2, lambda x, count: [node(ops.Item(Symbol("u", limit=M)), count)]),
    (3, lambda x, count: [node(ops.Item(Symbol("n", 0, 7)), count)]),
    (4, mistyped),
    (7, in_both_branches),
    (7, of_another_node),
    (8, lambda x, count: [node(If(N > 1, region(sine(x), parameters=(Value(x.type),)), region(sine(x))))]),
    (8, carries_too_much),
    (8, lambda x, count: loop_while(x, [N, 5], ())),
    (9, lambda x, count: loop_while(x, [N, 4], (U,))),
]


def broken(invariant, stage):
    return pytest.raises(AssertionError, match=f"^after {stage}: invariant {invariant} is broken")


@pytest.mark.parametrize(("invariant", "build"), BROKEN_GRAPHS)
def test_a_broken_graph_is_refused(invariant, build):
    with broken(invariant, "a pass"):
        verify(with_nodes(build), "a pass")


def test_a_failure_names_the_source_line():
    verify(with_nodes(lambda x, count: loop_while(x, [N, 4], ())), "a pass")
    with pytest.raises(AssertionError, match=r"<Map \[f32\[n, 4\]\]>, from model.py:7"):
        verify(with_nodes(out_of_order), "a pass")


def test_a_broken_program_is_refused():
    program = program_of(lambda b, x, y: [b.map("sin", x), b.cast(y, DType.f64)], tensor(N), tensor(M))
    for changes in ({"inputs": program.inputs[:1]}, {"updates": (0, 0)}, {"updates": (1,)}):
        with broken(5, "a pass"):
            verify(replace(program, **changes), "a pass")
    with broken(6, "a pass"):
        verify(replace(program, inputs=program.inputs[:1], states=(State("past", None),)), "a pass")


def every_other_row_and_column(b, x):
    return b.slice(b.slice(x, 0, 0, 2, 2), 1, 0, 2, 2)


def twice_into_one_room(b, x):
    room = b.emit(Grow(0, size(4), size(9), U), x)
    return [b.emit(Overwrite(0, size(start)), room, x) for start in (4, 5)]


def convolution(b, x):
    image = b.reshape(x, [1, 4, 4])
    return b.emit(ops.Conv((1,), (1,), as_shape([0]), as_shape([0])), image, image)


BROKEN_LAYOUTS = [
    (10, lambda b, x: b.emit(Softmax(1), x)),
    (10, convolution),
    (11, lambda b, x: b.matmul(every_other_row_and_column(b, x), b.slice(x, 0, 0, 2))),
    (12, lambda b, x: b.emit(ops.Scan("add", 0), x)),
    (12, lambda b, x: b.emit(ops.Scan("add", 1), every_other_row_and_column(b, x))),
    (13, lambda b, x: x),
    (13, lambda b, x: b.transpose(b.map("sin", x), [1, 0])),
    (13, lambda b, x: [b.map("sin", x), b.reshape(b.map("sin", x), [16])]),
    (13, lambda b, x: b.conditional(b.item(b.cast(b.reduce("add", x, [0, 1]), DType.bool)), *[lambda: [x]] * 2)),
]


@pytest.mark.parametrize(("invariant", "build"), BROKEN_LAYOUTS)
def test_layout_establishes_what_a_plain_graph_lacks(invariant, build):
    program = program_of(build, tensor(4, 4))
    with broken(invariant, "layout"):
        verify_layout(program, program.graph, {})
    layout.lay_out(program)


@pytest.mark.parametrize(
    "build", [lambda b, x: b.emit(Overwrite(0, size(0)), b.emit(Dense(), x), x), twice_into_one_room]
)
def test_only_spare_room_is_overwritten(build):
    program = program_of(build, tensor(4, 4))
    with broken(14, "layout"):
        verify_layout(program, program.graph, {})


def test_layout_is_verified_with_the_graphs_own_invariants(monkeypatch):
    monkeypatch.setattr(layout, "own_outputs", lambda graph: replace(graph, nodes=graph.nodes[::-1]))
    with broken(1, "layout"):
        layout.lay_out(program_of(lambda b, x: b.map("cos", b.map("sin", x)), tensor(N)))
