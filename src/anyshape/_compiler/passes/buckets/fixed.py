"""The fixed-shape form of a program for one bucket."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anyshape._compiler.ir.graph import (
    Attention,
    Builder,
    DType,
    For,
    Graph,
    If,
    Input,
    Node,
    Normalize,
    Op,
    PackedAttention,
    Pool,
    Program,
    Softmax,
    TensorType,
    Value,
    While,
    as_shape,
    decompose,
    ops,
    prune,
)
from anyshape._compiler.ir.graph.rewrite import symbols_of
from anyshape._compiler.ir.sizes import Size, Symbol, size
from anyshape._compiler.passes.buckets import masking, movement
from anyshape._compiler.passes.buckets.capacity import Bucket, CannotPad
from anyshape._compiler.passes.buckets.padded import Padded, PaddedBuilder
from anyshape._format.structure import Group, Leaf, Parameter

# A form gives the result with at least its real part, or None to have the op decomposed first.
_FORMS: dict[type[Op], Callable[..., Value | None]] = {
    ops.Reshape: movement.reshape,
    ops.Broadcast: movement.broadcast,
    ops.Slice: movement.slice_,
    ops.Unfold: movement.unfold,
    ops.Concat: movement.concat,
    ops.Pad: movement.pad,
    ops.Gather: movement.gather,
    ops.Scatter: movement.scatter,
    ops.Reduce: masking.reduce,
    ops.ArgSort: masking.arg_sort,
    ops.Fourier: masking.fourier,
    ops.Nonzero: masking.nonzero,
    ops.MatMul: masking.matmul,
    ops.Conv: masking.convolution,
    Softmax: masking.softmax,
    Normalize: masking.normalize,
    Pool: masking.pool,
    Attention: masking.attention,
}


def fix_shapes(program: Program, bucket: Bucket) -> Program:
    """Takes the padded graph parameters, then a 0-d i64 for each of `passed_sizes`.

    Gives the padded outputs, then a 0-d i64 for each of `found_sizes`.
    """
    graph, b = program.graph, _Padder(program.graph, bucket)
    names = [*(x.name for x in program.inputs), *(state.name for state in program.states)]
    parameters = []
    for name, value in zip(names, graph.parameters, strict=True):
        rooms = [b.capacities.of(dim) for dim in value.shape]
        if None in rooms:
            raise CannotPad(f"'{name}'", f"the size {value.shape[rooms.index(None)]} has no upper bound", None)
        parameters.append(b.parameter(TensorType(value.dtype, as_shape(b.rooms(value.shape)))))
    inputs = [*program.inputs, *(Input(state.name) for state in program.states)]
    for symbol in passed_sizes(program, bucket):
        b.parameter(TensorType(DType.i64, ()))
        inputs.append(Input(f"size_{symbol.name}", is_number=True, symbol=symbol))
    outputs = b.copy(graph, parameters)
    outputs += [b.scalar(b.actual(size(symbol)), DType.i64) for symbol in found_sizes(program)]
    result_names = (*program.result_names, *(f"size_{x.name}" for x in found_sizes(program)))
    return Program(
        prune(b.finish(outputs)),
        tuple(inputs),
        tuple(Parameter(x.name, Leaf(n, "int" if x.symbol else "tensor")) for n, x in enumerate(inputs)),
        (Group("tuple", tuple(map(Leaf, range(len(outputs))))),),
        result_names=result_names if len(result_names) == len(outputs) else (),
    )


def passed_sizes(program: Program, bucket: Bucket) -> list[Symbol]:
    """The real sizes that travel as further inputs."""
    given = {x.symbol for x in program.inputs}
    return [x for x in program.sizes if x not in given and (x not in bucket or bucket[x] != x.low)]


def found_sizes(program: Program) -> list[Symbol]:
    """The sizes of outputs that only running the graph tells."""
    symbols = frozenset().union(*(value.type.symbols for value in program.graph.outputs))
    return sorted(symbols - set(program.sizes), key=lambda symbol: (symbol.depth, symbol.order))


class _Padder(PaddedBuilder):
    """The copy of each value has the capacities of the original's shape."""

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        self.node, self.source = node, node.source or self.source
        shapes = [self.rooms(value.shape) for value in node.outputs]
        return [self.fit(value, shape) for value, shape in zip(self._outputs(node, inputs), shapes, strict=True)]

    def _outputs(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        match op := node.op:
            # A scan meets its padding last.
            case ops.Constant() | ops.Quantize() | ops.Cast() | ops.Transpose() | ops.Scan():
                return [self.emit(op, *inputs)]
            case ops.Map():
                return [self.emit(op, *(self.fit(x, self.rooms(node.output.shape)) for x in inputs))]
            case ops.Scalar(expr):
                return [self.scalar(self.actual(expr), node.output.dtype)]
            case ops.Iota() | ops.Random():
                return [self.emit(op.map_expressions(lambda dim: size(self.room(dim))))]
            case ops.Check() | ops.Item():
                return super().copy_node(node, inputs)
            case If():
                return self._branches(op, node.outputs)
            case For():
                return self._for_loop(op, inputs)
            case While(body):

                def step(carried: Sequence[Value]) -> list[Value]:
                    flag, *following = self.copy(body, carried)
                    return [flag, *self._fitted(following, body.parameters)]

                return self.while_loop(inputs[0], self._fitted(inputs[1:], body.parameters), step)
        if type(op) not in _FORMS and not isinstance(op, PackedAttention):
            raise self.refuse("what padding would do to it is not known")
        form = _FORMS.get(type(op))
        padded = (Padded(value, original.shape) for value, original in zip(inputs, node.inputs, strict=True))
        result = form(self, op, *padded) if form else None
        return self._decomposed(node, inputs) if result is None else [result]

    def _fitted(self, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
        return [self.fit(value, self.rooms(other.shape)) for value, other in zip(values, like, strict=True)]

    def _decomposed(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        b = Builder(symbol.name for symbol in symbols_of(self.graph))
        result = decompose(b, node.op, *(b.parameter(value.type) for value in node.inputs))
        assert result is not None
        return self.copy(b.finish([result]), inputs)

    def _branches(self, op: If, results: Sequence[Value]) -> Sequence[Value]:
        """A size that is bound in a branch leaves it as a further result."""
        places = {symbol: (index, axis) for index, axis, symbol in op.escapes}

        def branch(region: Graph) -> list[Value]:
            outputs = self._fitted(self.copy(region, ()), results)
            dims = (region.outputs[index].shape[axis] for index, axis in places.values())
            return outputs + [self.scalar(self.actual(dim), DType.i64) for dim in dims]

        outputs = self.conditional(self.actual(op.cond), lambda: branch(op.then), lambda: branch(op.otherwise))
        for symbol, value in zip(places, outputs[len(results) :], strict=True):
            self.bind(symbol, value)
        return outputs[: len(results)]

    def _for_loop(self, op: For, inputs: Sequence[Value]) -> Sequence[Value]:
        """Takes every iteration that the bucket has room for, and does nothing in those past the real count."""
        stacked = op.body.outputs[len(inputs) :]

        def iteration(index: Size, carried: Sequence[Value]) -> Sequence[Value]:
            self.define(op.index, index)
            return self.conditional(
                index < self.actual(op.count),
                lambda: self._fitted(self.copy(op.body, carried), [*op.body.parameters, *stacked]),
                lambda: [*carried, *(self.zeros(value.shape, value.dtype) for value in stacked)],
            )

        return self.for_loop(self.room(op.count), self._fitted(inputs, op.body.parameters), iteration)
