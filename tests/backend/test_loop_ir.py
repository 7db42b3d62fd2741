"""The loop IR's passes, printer and verifier. test_generated_loops.py checks what the loops compute."""

import re
from dataclasses import replace
from textwrap import dedent

import pytest

from anyshape._compiler.backend import codegen, loops
from anyshape._compiler.backend.codegen.weights import WeightSection
from anyshape._compiler.backend.fuse import schedule
from anyshape._compiler.backend.fuse.steps import Kernel
from anyshape._compiler.backend.layout import lay_out
from anyshape._compiler.backend.loops import ir
from anyshape._compiler.backend.loops.accumulators import expand_reductions, widen_sums
from anyshape._compiler.backend.loops.cancellation import add_polls
from anyshape._compiler.backend.loops.hoisting import hoist
from anyshape._compiler.backend.loops.interchange import interchange
from anyshape._compiler.backend.loops.parallelism import parallelize
from anyshape._compiler.backend.loops.prefetching import prefetch_rows
from anyshape._compiler.backend.loops.splitting import split_at_choices
from anyshape._compiler.backend.loops.strips import distribute
from anyshape._compiler.backend.loops.tiling import tile
from anyshape._compiler.backend.loops.vectors import choose_widths
from anyshape._compiler.backend.loops.verify import verify
from anyshape._compiler.backend.memory import plan_memory
from anyshape._compiler.ir.graph import DType, Softmax
from anyshape._compiler.ir.sizes import Symbol, ceil_div, minimum, size
from backend.native import B, M, N, program_of, tensor

LONG = size(Symbol("long"))


def lowered(build, *types):
    """The procedures of a graph's nests."""
    steps = schedule(lay_out(program_of(build, *types)))
    return [loops.lower(step.nest)[0] for step in steps if isinstance(step, Kernel)]


def after(procedure, *passes):
    for transform in passes:
        procedure = transform(procedure)
        verify(procedure, transform.__name__)
    return procedure


def assert_body(procedure, expected):
    lines = loops.show(procedure).splitlines()[2 if procedure.tasks else 1 :]
    assert dedent("\n".join(lines)) == dedent(expected).strip("\n")


def found(procedure, kind):
    return [statement for statement in ir.walk(procedure.body) if isinstance(statement, kind)]


def centered(columns=M):
    return lowered(lambda b, x: b.map("sub", x, b.reduce("add", x, [1], keep=True)), tensor(N, columns))[0]


def sums(axis, *shape, dtype=DType.f32):
    return lowered(lambda b, x: b.reduce("add", x, [axis]), tensor(*shape, dtype=dtype))[0]


def test_lowering_does_everything_for_each_element():
    assert loops.show(centered(), "centered") == dedent("""\
        centered(x0: f32[], x1: f32[]) over [i0 < n] by i1 < m:
          parallel for i0 in row..row + rows:
            parallel for i1 in column..column + columns:
              v0: f32 = reduce add over r1 < m:
                v1: f32 = x0[i0*m + r1]
                yield v1
              v2: f32 = x0[i0*m + i1]
              v3: f32 = sub(v2, v0)
              x1[i0*m + i1] = v3
        """)


def test_merged_loops_leave_one_counter():
    [procedure] = lowered(lambda b, x, y: b.map("add", x, y), tensor(B, N, 96), tensor(96))
    assert "over [i1 < b*n] by i2 < 96" in loops.show(procedure)
    assert ir.plain_names(found(procedure, ir.Store)[0].position) == "96*i1 + i2"


def test_layers_of_one_form_are_optimized_once():
    first, second = lowered(lambda b, x, y: [b.map("mul", x, 2.0), b.map("mul", y, 2.0)], tensor(N), tensor(N))
    assert loops.optimize(first) is loops.optimize(second)


def test_zeros_of_two_signs_are_different_forms():
    first, second = lowered(lambda b, x: [b.map("mul", x, 0.0), b.map("mul", x, -0.0)], tensor(N))
    assert first != second


def test_hoisting_moves_a_reduction_out_of_the_columns():
    assert_body(
        after(centered(), hoist),
        """
        parallel for i0 in row..row + rows:
          v0: f32 = reduce add over r1 < m:
            v1: f32 = x0[i0*m + r1]
            yield v1
          parallel for i1 in column..column + columns:
            v2: f32 = x0[i0*m + i1]
            v3: f32 = sub(v2, v0)
            x1[i0*m + i1] = v3
        """,
    )


def test_hoisting_moves_no_load_out_of_a_loop_that_may_not_run():
    x, v = ir.Array("x", DType.f32), ir.Variable("v", DType.f32)
    body = ir.Load(v, x, size(0)), ir.Store(x, size(0), v, "add")

    def hoisted(extent):
        axis = ir.Axis(ir.local_symbol("i"), extent)
        return hoist(ir.Procedure((x,), (), axis, ir.nested(ir.Kind.ORDERED, [axis], body))).body

    assert [type(statement) for statement in hoisted(N)] == [ir.For]
    assert [type(statement) for statement in hoisted(N + 1)] == [ir.Load, ir.For]


def test_rows_stay_whole_where_parts_would_repeat_a_reduction():
    procedure = after(centered(), hoist, parallelize)
    assert loops.show(procedure).splitlines()[1] == "  tasks of whole rows; work 2*n*m + 3*n*m"
    assert "for i1 in 0..m:" in loops.show(procedure)


@pytest.mark.parametrize(("columns", "is_cut"), [(64, False), (65, True), (M, True)])
def test_only_long_rows_are_cut(columns, is_cut):
    [procedure] = lowered(lambda b, x, y: b.map("add", x, y), tensor(N, columns), tensor(columns))
    assert after(procedure, hoist, parallelize).tasks.cuts_columns == is_cut


def test_work_counts_a_reduction_that_left_every_loop():
    assert after(sums(0, N, dtype=DType.i32), hoist, parallelize).tasks.work == ((2, N), (1,))


@pytest.mark.parametrize(("length", "accumulator"), [(63, DType.f32), (64, DType.f64), (M, DType.f64)])
def test_long_sums_are_widened(length, accumulator):
    assert found(after(centered(length), widen_sums), ir.Reduce)[0].accumulator == accumulator


def test_a_reduction_gets_its_own_loop_over_a_strip():
    assert_body(
        after(sums(0, 9, M), hoist, distribute),
        """
        parallel for line in row..row + rows:
          parallel for left in column..column + columns step 256:
            right = min(column + columns, left + 256)
            allocate v0_strip: f32[256]
            parallel for i1 in left..right:
              v0: f32 = reduce add over r0 < 9:
                v1: f32 = x0[r0*m + i1]
                yield v1
              v0_strip[i1 - left] = v0
            parallel for i1 in left..right:
              v0: f32 = v0_strip[i1 - left]
              x1[i1] = v0
        """,
    )


def test_a_sum_down_columns_runs_across_them():
    assert_body(
        after(sums(0, N, 5), hoist, parallelize, widen_sums, distribute, interchange),
        """
        parallel for line in row..row + rows:
          allocate v0_strip: f64[256]
          parallel for i1 in 0..5:
            v0_strip[i1] = 0
          reduction for r0 in 0..n:
            parallel for i1 in 0..5:
              v1: f32 = x0[i1 + 5*r0]
              v0_strip[i1] add= v1
          parallel for i1 in 0..5:
            v0_wide: f64 = v0_strip[i1]
            v0: f32 = cast(v0_wide)
            x1[i1] = v0
        """,
    )


def test_a_sum_along_rows_is_not_interchanged():
    procedure = after(sums(1, N, M), hoist, distribute)
    assert interchange(procedure) == procedure


def test_floats_are_summed_in_lanes_and_integers_are_not():
    floats, integers = (after(sums(0, 1000, dtype=dtype), hoist, expand_reductions) for dtype in (DType.f32, DType.i32))
    assert dedent("""\
        allocate v0_total: f32[16] = 0
        allocate v0_terms: f32[256]
        reduction for first in 0..1000 step 256:
          end = min(first + 256, 1000)
          reduction for r0 in first..end:
            v1: f32 = x0[r0]
            v0_terms[r0 - first] = v1
          v0_total add= lanes of v0_terms[:end - first]
        v0_total[0] = add of the lanes
        """) in loops.show(floats).replace("\n  ", "\n")
    assert "v0_total[0] add= v1" in loops.show(integers)
    assert not found(integers, ir.ReduceIntoLanes)


def test_only_a_reduction_that_may_be_long_polls():
    def expanded(rows):
        x = tensor(rows, 4, dtype=DType.i32)
        [procedure] = lowered(lambda b, x: b.reduce("max", b.slice(x, 1, 0, 3), [0, 1]), x)
        return after(procedure, hoist, expand_reductions)

    assert add_polls(expanded(1000)) == expanded(1000)
    assert dedent("""\
        reduction for start in 0..long step 16384:
          stop = min(start + 16384, long)
          reduction for r0 in start..stop:
            reduction for r1 in 0..3:
              v1: i32 = x0[4*r0 + r1]
              v0_total[0] max= v1
          poll 3*stop - 3*start
        """) in loops.show(after(expanded(LONG), add_polls)).replace("\n  ", "\n")


def test_each_long_reduction_of_a_whole_tensor_gets_a_procedure_for_its_partial_results():
    def stages(length):
        [procedure] = lowered(lambda b, x: b.emit(Softmax(0), x), tensor(length))
        return [stage.procedure for stage in loops.optimize(procedure)]

    maxima, totals, rest = stages(LONG)
    assert [stage.tasks.rows for stage in (maxima, totals)] == [minimum(ceil_div(LONG, 4096), 256)] * 2
    assert [array.dtype for array in totals.arguments if array.length] == [DType.f32, DType.f64]
    assert rest.tasks.cuts_columns
    assert len(stages(N)) == 1


def test_a_scatter_shares_only_the_loops_that_decide_where_it_writes():
    def kinds(indices):
        def build(b, x, index, updates):
            return b.scatter(x, 0, indices(b, index), updates, "add")

        procedure = lowered(build, tensor(B, N, 64), tensor(B, M, 64, dtype=DType.i64), tensor(B, M, 64))[-1]
        tasks = after(procedure, hoist, parallelize).tasks
        return [loop.kind.value for loop in found(procedure, ir.For)], tasks.rows, tasks.cuts_columns

    def along_the_middle(b, index):
        columns = b.constant(list(range(64)), DType.i64)
        return [b.broadcast(x, index.shape) for x in (b.iota(B, 0, 3), index, b.reshape(columns, [1, 1, 64]))]

    assert kinds(along_the_middle) == (["parallel", "ordered", "parallel"], B, True)
    assert kinds(lambda b, index: [index] * 3) == (["parallel", "ordered"], 1, False)


def test_a_program_lists_each_form_of_loop_once():
    def build(b, x, y):
        return b.map("exp", x), b.map("exp", y), b.map("tanh", b.matmul(x, b.transpose(y, [1, 0])))

    layout = lay_out(program_of(build, tensor(N, M), tensor(N, M)))
    steps = schedule(layout)
    text = codegen.generate(layout, steps, plan_memory(steps, layout.program.sizes), WeightSection()).show_loops()
    assert [line for line in text.splitlines() if line.startswith("#")] == [
        "# exp -> f32[n, m]",
        "# matmul, tanh -> f32[n, n]",
    ]
    assert "= block[" in text


def transposed(*shape):
    [procedure] = lowered(lambda b, x: b.map("neg", b.transpose(x, [0, 2, 1])), tensor(*shape))
    return after(procedure, hoist, parallelize)


def test_a_transpose_runs_by_strips_unless_its_rows_are_short():
    tiled = after(transposed(B, N, M), tile)
    loops_in_order = [(ir.plain_names(loop.counter), loop.step) for loop in found(tiled, ir.For)]
    assert (loops_in_order, tiled.tasks.fewest_rows) == ([("left", 32), ("line", 1), ("i2", 1)], 32)
    assert tile(transposed(B, 96, M)) == transposed(B, 96, M)


def test_vectors_hold_neighbouring_rows_of_three_elements():
    widths = [loop.width for loop in found(after(transposed(B, 3, M), tile, choose_widths), ir.For)]
    assert widths == [ir.Width.SCALAR, ir.Width.VECTOR, ir.Width.UNROLLED]


def test_gathered_rows_are_prefetched_with_no_index_read_past_the_end():
    def prefetches(width):
        *_, procedure = lowered(lambda b, x, index: b.gather(x, 0, index), tensor(N, width), tensor(M, dtype=DType.i64))
        lines = loops.show(after(procedure, hoist, parallelize, prefetch_rows)).splitlines()
        return [line.strip() for line in lines if "ahead" in line]

    load, _, prefetch = prefetches(48)
    assert load == "v0_ahead0: i64 = x1[min(i0 + 8, row + rows - 1)]"
    assert re.fullmatch(r"prefetch x\d\[48\*\w+_ahead:\]\[:48\]", prefetch)
    assert prefetches(3) == []


def test_a_loop_is_split_at_the_edges_of_padding():
    [procedure] = lowered(lambda b, x: b.pad(x, [0, 2], [0, 1]), tensor(N, 10))
    split = after(procedure, parallelize, split_at_choices)
    assert [(int(loop.start), int(loop.stop)) for loop in found(split, ir.For)[1:]] == [(0, 2), (2, 12), (12, 13)]
    assert (len(found(split, ir.If)), len(found(split, ir.Load))) == (0, 1)


def test_a_choice_that_depends_on_data_stays():
    def build(b, x, index):
        return b.gather(b.pad(x, [1], [0]), 0, index)

    [procedure] = lowered(build, tensor(N), tensor(M, dtype=DType.i64))
    assert found(procedure, ir.If)
    assert split_at_choices(procedure) == procedure


@pytest.mark.parametrize(("columns", "width"), [(7, ir.Width.UNROLLED), (8, ir.Width.VECTOR), (M, ir.Width.VECTOR)])
def test_innermost_loops_get_a_width(columns, width):
    [procedure] = lowered(lambda b, x, y: b.map("add", x, y), tensor(N, columns), tensor(columns))
    assert [loop.width for loop in found(after(procedure, choose_widths), ir.For)] == [ir.Width.SCALAR, width]


def changing(kind, change):
    return lambda procedure: procedure.rewritten(lambda x: change(x) if isinstance(x, kind) else None)


def store_in(reduce):
    terms, term = ir.split_yield(reduce.body)
    return [reduce.with_blocks((*terms, ir.Store(terms[0].array, terms[0].position, term), ir.Yield(term)))]


def few_lanes(procedure):
    lanes = ir.Array("few", DType.f32, 8)
    return replace(procedure, body=(ir.Allocate(lanes), ir.ReduceLanes("add", lanes), *procedure.body))


@pytest.mark.parametrize(
    ("invariant", "damage"),
    [
        (1, changing(ir.Compute, lambda x: [])),
        (2, changing(ir.Compute, lambda x: [x, x])),
        (3, changing(ir.Store, lambda x: [replace(x, value=ir.Constant(0, DType.i32))])),
        (4, changing(ir.Yield, lambda x: [])),
        (4, changing(ir.Store, lambda x: [x, ir.Yield(x.value)])),
        (5, changing(ir.Reduce, store_in)),
        (6, changing(ir.Store, lambda x: [replace(x, position=size(0))])),
        (7, changing(ir.For, lambda x: [replace(x, width=ir.Width.VECTOR)])),
        (8, few_lanes),
        (9, lambda procedure: replace(procedure, tasks=replace(procedure.tasks, cuts_columns=True))),
    ],
)
def test_the_verifier_names_the_pass_and_the_invariant(invariant, damage):
    with pytest.raises(AssertionError, match=f"after damage: invariant {invariant} of the loop IR is broken at"):
        verify(damage(after(centered(), hoist, parallelize)), "damage")
