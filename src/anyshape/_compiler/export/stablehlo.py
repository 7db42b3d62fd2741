"""A program as a StableHLO module.

Where dims vary, it keeps to the ops that IREE compiles: there is no `dynamic_reshape`, `dynamic_pad`,
`dynamic_gather` or `reduce_window`, and a `gather` that indexes every varying axis does most of their work.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from anyshape._compiler.export.legalize import legalize, scan_by_doubling
from anyshape._compiler.export.stablehlo_text import TextWriter, integers, is_fixed, type_text
from anyshape._compiler.export.writer import Exported, constant, interface_names, ranges, unit_axes
from anyshape._compiler.ir.graph import (
    DType,
    For,
    Graph,
    If,
    Node,
    Op,
    Pool,
    Program,
    Rewriter,
    Shape,
    TensorType,
    Value,
    While,
    as_shape,
    ops,
    rule,
)
from anyshape._compiler.ir.sizes import Size, eq, maximum, product, size


def save_stablehlo(program: Program, path: Path) -> None:
    rules = [scan_by_doubling, _nonzero_by_sorting, _undecided_broadcast_as_gather]
    graph, writer = legalize(program.graph, _has_op, rules), _StableHloWriter()
    input_names, result_names = interface_names(program)
    inputs = [Exported(value.type, f"%arg{n}") for n, value in enumerate(graph.parameters)]
    outputs = writer.conformed(writer.write_program(program, graph, inputs), graph.outputs)
    writer.place("func.return", [], *outputs)
    notes = [f"%arg{n} is {name}: {x.type}" for n, (name, x) in enumerate(zip(input_names, inputs, strict=True))]
    notes += [f"result {n} is {name}: {x.type}" for n, (name, x) in enumerate(zip(result_names, graph.outputs))]
    notes += [f"bounds: {ranges(program)}"] * bool(program.sizes)
    notes += [f"buckets: {json.dumps(program.notes['buckets'])}"] if "buckets" in program.notes else []
    parameters = ", ".join(f"{x.handle}: {type_text(x.type)}" for x in inputs)
    with path.open("w", encoding="utf-8") as file:
        file.writelines("// " + re.sub(r"\s", " ", note) + "\n" for note in notes)
        file.write(
            f"module {{\n  func.func @main({parameters}) -> ({', '.join(type_text(x.type) for x in outputs)}) {{\n"
        )
        file.writelines(f"    {line}\n" for line in writer.lines)
        file.write("  }\n}\n")


def _has_op(op: Op, x: Value, *others: Value) -> bool:
    return (isinstance(op, ops.Conv) and x.dtype == others[0].dtype) or (isinstance(op, Pool) and is_fixed(x.shape))


@rule(ops.Nonzero)
def _nonzero_by_sorting(b: Rewriter, op: ops.Nonzero, mask: Value) -> Value:
    flags = b.cast(mask, DType.i64)
    (count,) = b.place(ops.Item(b.fresh(limit=mask.shape[0])), b.reduce("add", flags, [0])).op.binds
    return b.emit(ops.ArgSort(0, True, size(count)), flags)


@rule(ops.Broadcast)
def _undecided_broadcast_as_gather(b: Rewriter, op: ops.Broadcast, x: Value) -> Value | None:
    """For a dim that only the call shows to be 1 or not."""
    gathered = x
    for axis, (dim, wanted) in enumerate(zip(x.shape, op.shape, strict=True)):
        if dim != 1 and not eq(dim, wanted).proved:
            gathered = b.gather(gathered, axis, b.map("min", b.iota(wanted), dim - 1))
    return None if gathered is x else b.broadcast(gathered, op.shape)


class _StableHloWriter(TextWriter):
    def conformed(self, tensors: Sequence[Exported], values: Sequence[Value]) -> list[Exported]:
        """The tensors, with the types that the values print as. No element changes."""
        return [self._retyped(x, value.type) for x, value in zip(tensors, values, strict=True)]

    def _retyped(self, x: Exported, type: TensorType) -> Exported:
        if type_text(x.type) == type_text(type):
            return x
        axes = integers(range(x.rank))
        attributes = {"broadcast_dimensions": axes, "known_nonexpanding_dimensions": axes}
        return self.emit("dynamic_broadcast_in_dim", type, x, self.vector(x.shape), **attributes)

    def operation(self, node: Node) -> Exported | Sequence[Exported]:
        op = node.op
        if op.regions:
            return self._control(node) if node.outputs else ()
        type = node.outputs[0].type
        if isinstance(op, ops.Gather):
            return self._gather(op.axis, type, self.full(node.inputs[0]), [self.compact(x) for x in node.inputs[1:]])
        inputs = [self.full(value) for value in node.inputs]
        match op:
            case ops.Iota():
                return self.iota(type.shape, 0)
            case ops.Random(dtype, shape):
                uniform = "#stablehlo<rng_distribution UNIFORM>"
                ends = constant(0, dtype), constant(1, dtype)
                return self.place("rng", [type], *ends, self.vector(shape), rng_distribution=uniform)[0]
            case ops.Reshape(shape):
                return self._reshape(inputs[0], shape)
            case ops.Slice():
                return self._slice(op, inputs[0])
            case ops.Concat(axis):
                return self.concat(
                    [self.conform(x, ops.with_dim(type.shape, axis, x.shape[axis])) for x in inputs], axis
                )
            case ops.Pad():
                return self._pad(op, *inputs)
            case ops.Scatter():
                return self._scatter(op, *inputs)
            case ops.Reduce(combiner, axes):
                return self._reshape(self._reduce(combiner, inputs[0], axes), type.shape)
            case ops.ArgSort():
                return self._arg_sort(op, inputs[0])
            case ops.MatMul():
                return self._matmul(type, *inputs)
            case ops.Conv():
                return self._convolution(op, type, *inputs)
            case Pool():
                return self._pool(op, type, inputs[0])
        raise self.refuse(op.__class__.__name__)

    def _reshape(self, x: Exported, shape: Shape) -> Exported:
        if x.shape == shape:
            return x
        if is_fixed(x.shape + shape):
            return self.emit("reshape", TensorType(x.dtype, shape), x)
        if 0 in shape:
            return self.expand(constant(0, x.dtype), shape)
        essential = tuple(dim for dim in shape if dim != 1)
        if (dropped := unit_axes(x.shape, essential)) is not None:
            x = self._reduce("max", x, dropped) if dropped else x
            return x if x.shape == shape else self.spread(x, shape, [n for n, dim in enumerate(shape) if dim != 1])
        # The dims at either end that stay as they are need no arithmetic.
        same = [a == b for a, b in zip(x.shape, shape)] + [False]
        first = same.index(False)
        last = ([a == b for a, b in zip(x.shape[first:][::-1], shape[first:][::-1])] + [False]).index(False)
        old, new = range(first, x.rank - last), range(first, len(shape) - last)
        number = constant(0, DType.i64)
        for axis in new:
            number = self.map("add", self.map("mul", number, self.size(shape[axis])), self.iota(shape, axis))
        indices = {}
        for axis in old:
            stride = product(x.shape[axis + 1 : old.stop])
            index = number if stride == 1 else self.map("div", number, self.size(stride))
            indices[axis] = index if axis == first else self.map("rem", index, self.size(x.shape[axis]))
        return self._select(x, shape, indices, new)

    def _gather(self, axis: int, type: TensorType, x: Exported, indices: Sequence[Exported]) -> Exported:
        made = range(axis, axis + indices[0].rank)
        ones = as_shape([1] * len(type.shape))
        placed = (self._reshape(index, ones[:axis] + index.shape + ones[made.stop :]) for index in indices)
        return self._select(x, type.shape, dict(enumerate(placed, axis)), made)

    def _select(self, x: Exported, shape: Shape, indices: Mapping[int, Exported], made: range) -> Exported:
        """Replaces the adjacent axes of `x` that `indices` names by the axes `made` of `shape`.

        The indices broadcast to `shape`. Of the other axes, fixed ones are sliced whole and varying ones are indexed.
        """
        others = zip((n for n in range(x.rank) if n not in indices), (n for n in range(len(shape)) if n not in made))
        indices, sliced = dict(indices), []
        for old, new in others:
            if x.shape[old].symbols or x.shape[old] == 0:
                indices[old] = self.iota(shape, new)
            else:
                sliced.append(new)
        if not indices:
            return self.spread(x, shape, sliced)
        batch = tuple(dim for n, dim in enumerate(shape) if n not in sliced)
        axes, columns = sorted(indices), []
        for index in map(indices.__getitem__, axes):
            if index.rank:
                index = self._reshape(index, tuple(dim for n, dim in enumerate(index.shape) if n not in sliced))
            stacked = batch + as_shape([1])
            columns.append(self.spread(index, stacked, range(index.rank)) if axes[1:] else self.conform(index, batch))
        numbers = f"offset_dims = {sliced}, collapsed_slice_dims = {axes}, start_index_map = {axes}"
        return self.emit(
            "gather",
            TensorType(x.dtype, shape),
            x,
            self.concat(columns, len(batch)),
            dimension_numbers=f"#stablehlo.gather<{numbers}, index_vector_dim = {len(batch)}>",
            slice_sizes=integers(1 if n in indices else dim for n, dim in enumerate(x.shape)),
        )

    def _slice(self, op: ops.Slice, x: Exported) -> Exported:
        type, zeros, ones = op.infer(x.type), as_shape([0] * x.rank), as_shape([1] * x.rank)
        if op.length == 0:
            return self.expand(constant(0, x.dtype), type.shape)
        if type.shape == x.shape:
            return x
        starts, steps = ops.with_dim(zeros, op.axis, op.start), ops.with_dim(ones, op.axis, op.step)
        ends = ops.with_dim(x.shape, op.axis, op.start + maximum((op.length - 1) * op.step + 1, 0))
        if is_fixed(starts + ends + x.shape):
            bounds = {"start_indices": integers(starts), "limit_indices": integers(ends), "strides": integers(steps)}
            return self.emit("slice", type, x, **bounds)
        return self.emit("real_dynamic_slice", type, x, *map(self.vector, (starts, ends, steps)))

    def _pad(self, op: ops.Pad, x: Exported, fill: Exported) -> Exported:
        shape = op.infer(x.type, fill.type).shape
        if is_fixed(op.low + op.high):
            amounts = {"edge_padding_low": integers(op.low), "edge_padding_high": integers(op.high)}
            return self.emit(
                "pad", TensorType(x.dtype, shape), x, fill, **amounts, interior_padding=integers([0] * x.rank)
            )
        for axis, amounts_here in enumerate(zip(op.low, op.high, strict=True)):
            before, after = (
                [] if amount == 0 else [self.expand(fill, ops.with_dim(x.shape, axis, amount))]
                for amount in amounts_here
            )
            x = self.concat([*before, x, *after], axis)
        return x

    def _combining(self, combiner: str | None, dtype: DType) -> list[list[str]]:
        """The region that combines an old element with a new one. Without a combiner, the new one wins."""
        return [self.region([TensorType(dtype, ())] * 2, lambda a, b: [self.map(combiner, a, b) if combiner else b])]

    def _reduce(self, combiner: ops.Combiner, x: Exported, axes: Sequence[int]) -> Exported:
        """Drops the axes."""
        type = TensorType(x.dtype, tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes))
        start = constant(ops.identity(combiner, x.dtype), x.dtype)
        return self.place(
            "reduce", [type], x, start, regions=self._combining(combiner, x.dtype), dimensions=integers(axes)
        )[0]

    def _scatter(self, op: ops.Scatter, x: Exported, updates: Exported, index: Exported) -> Exported:
        window = [axis for axis in range(x.rank) if axis != op.axis]
        numbers = (
            f"#stablehlo.scatter<update_window_dims = {window}, inserted_window_dims = [{op.axis}], "
            f"scatter_dims_to_operand_dims = [{op.axis}], index_vector_dim = 1>"
        )
        column = self._reshape(index, index.shape + as_shape([1]))
        regions = self._combining(op.combiner, x.dtype)
        return self.place("scatter", [x.type], x, column, updates, regions=regions, scatter_dimension_numbers=numbers)[
            0
        ]

    def _arg_sort(self, op: ops.ArgSort, x: Exported) -> Exported:
        def precedes(a: Exported, b: Exported, i: Exported, j: Exported) -> list[Exported]:
            """Ties go by index, so the order does not rest on the engine's sort being stable."""
            a, b = (b, a) if op.descending else (a, b)

            def is_less(a: Exported, b: Exported) -> Exported:
                less = self.map("lt", a, b)
                if not x.dtype.is_float:
                    return less
                return self.map("or", less, self.map("and", self.map("eq", a, a), self.map("ne", b, b)))

            tied = self.map("and", self.map("not", is_less(b, a)), self.map("lt", i, j))
            return [self.map("or", is_less(a, b), tied)]

        positions = self.conform(self.iota(x.shape, op.axis), x.shape)
        compare = self.region([TensorType(dtype, ()) for dtype in (x.dtype, x.dtype, DType.i64, DType.i64)], precedes)
        _, order = self.place("sort", [x.type, positions.type], x, positions, regions=[compare], dimension=op.axis)
        return self._slice(ops.Slice(op.axis, size(0), op.count, size(1)), order)

    def _matmul(self, type: TensorType, a: Exported, b: Exported) -> Exported:
        if b.rank < a.rank and not is_fixed(a.shape):  # IREE would flatten the rows with a dynamic reshape
            b = self.spread(b, a.shape[:-2] + b.shape, [a.rank - 2, a.rank - 1])
        batch = list(range(b.rank - 2))
        numbers = (
            f"#stablehlo.dot<lhs_batching_dimensions = {batch}, rhs_batching_dimensions = {batch}, "
            f"lhs_contracting_dimensions = [{a.rank - 1}], rhs_contracting_dimensions = [{b.rank - 2}]>"
        )
        return self.emit("dot_general", type, a, b, dot_dimension_numbers=numbers)

    def _convolution(self, op: ops.Conv, type: TensorType, x: Exported, weight: Exported) -> Exported:
        space = ", ".join(map(str, range(len(op.strides))))
        return self.emit(
            "convolution",
            type,
            x,
            weight,
            dimension_numbers=f"#stablehlo.conv<[b, f, {space}]x[o, i, {space}]->[b, f, {space}]>",
            window_strides=integers(op.strides),
            padding=_padding(op.low, op.high),
            rhs_dilation=integers(op.dilations),
            feature_group_count=op.groups,
            batch_group_count=1,
        )

    def _pool(self, op: Pool, type: TensorType, x: Exported) -> Exported:
        return self.place(
            "reduce_window",
            [type],
            x,
            constant(ops.identity(op.combiner, x.dtype), x.dtype),
            regions=self._combining(op.combiner, x.dtype),
            window_dimensions=integers(op.window),
            window_strides=integers(op.strides),
            window_dilations=integers(op.dilations),
            padding=_padding(op.low, op.high),
        )[0]

    def _control(self, node: Node) -> Sequence[Exported]:
        op, inputs = node.op, [self.full(value) for value in node.inputs]
        if isinstance(op, If):

            def branch(graph: Graph) -> list[str]:
                return self.region([], lambda: self.conformed(self.write(graph, ()), node.outputs))

            cond = self.size(op.cond)
            return self.place("if", [x.type for x in node.outputs], cond, regions=list(map(branch, op.regions)))
        if isinstance(op, For):
            return self._for_loop(op, inputs, node.outputs)
        assert isinstance(op, While)

        def step(_: Exported, *carried: Exported) -> list[Exported]:
            self.read_dims(op.varying, op.body.parameters, carried)
            flag, *following = self.write(op.body, carried)
            return [flag, *self.conformed(following, op.body.parameters)]

        types = [inputs[0].type, *(value.type for value in op.body.parameters)]
        first = [inputs[0], *self.conformed(inputs[1:], op.body.parameters)]
        return self.place(
            "while", types, *first, regions=[self.region(types, lambda x, *_: [x]), self.region(types, step)]
        )[1:]

    def _for_loop(self, op: For, inputs: Sequence[Exported], results: Sequence[Value]) -> Sequence[Exported]:
        """The stacks start as zeros, and each iteration writes its row."""
        count = self.size(op.count)

        def iteration(index: Exported, *carried: Exported) -> list[Exported]:
            self.define(op.index, index)
            outputs = self.write(op.body, carried[: len(inputs)])
            for n in range(len(inputs), len(outputs)):
                row = self._reshape(outputs[n], as_shape([1, *outputs[n].shape]))
                starts = [index, *[self.size(0)] * outputs[n].rank]
                outputs[n] = self.emit("dynamic_update_slice", carried[n].type, carried[n], row, *starts)
            return [self.map("add", index, 1), *self.conformed(outputs, results)]

        stacks = [self.expand(constant(0, value.dtype), value.shape) for value in results[len(inputs) :]]
        first = [self.size(0), *self.conformed([*inputs, *stacks], results)]
        types = [x.type for x in first]
        regions = [self.region(types, lambda index, *_: [self.map("lt", index, count)]), self.region(types, iteration)]
        return self.place("while", types, *first, regions=regions)[1:]


def _padding(low: Sequence[Size], high: Sequence[Size]) -> str:
    return f"dense<{[[int(a), int(b)] for a, b in zip(low, high, strict=True)]}> : tensor<{len(low)}x2xi64>"
