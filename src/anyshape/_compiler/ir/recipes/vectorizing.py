"""Applies a function of single entries to whole tensors at once, as `vmap` does.

A value of the function that depends on its parameters is *batched*: it gets the arguments' axes in front of its own,
each 1 where it does not vary. A number that is read from such a value, as an index is, becomes a batched tensor too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from anyshape._compiler.ir.graph import Builder, DType, Graph, If, Node, Shape, Value, ops
from anyshape._compiler.ir.graph.inlining import Inliner, free_values
from anyshape._compiler.ir.graph.tracking import Tracked
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.sizes import Cond, Symbol, size
from anyshape._compiler.ir.sizes.walk import Interpreter
from anyshape._errors import CompileError


class NotVectorizable(CompileError):
    pass


def vectorized(b: Builder, function: Graph, arguments: Sequence[Value]) -> list[Value]:
    """The parameters are 0-d, and the arguments of one rank. The results broadcast with them in their first axes."""
    vectorizer = _Vectorizer(b, function, arguments[0].rank)
    return list(map(vectorizer.lifted, function.outputs, vectorizer.copy(function, arguments)))


class _Vectorizer(Inliner):
    def __init__(self, b: Builder, function: Graph, rank: int) -> None:
        super().__init__(b, function)
        self._rank = rank
        self._numbers: dict[Symbol, Formula] = {}

    def lifted(self, original: Value, copy: Value) -> Value:
        """With the batch's axes, whether it varies or not."""
        return self.reshape(copy, [1] * (self._rank + original.rank - copy.rank) + list(copy.shape))

    def copy_node(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        op = node.op
        if isinstance(op, Tracked):
            return inputs[: op.count]
        used = [*node.inputs, *(value for region in op.regions for value in free_values(region))]
        symbols = op.symbols.union(*(inner.op.symbols for region in op.regions for inner in region.walk()))
        if all(self.copies[x].rank == x.rank for x in used) and symbols.isdisjoint(self._numbers):
            return super().copy_node(node, inputs)
        self.source = node.source
        if not all(value.type.symbols.isdisjoint(self._numbers) for value in node.outputs):
            raise NotVectorizable("a shape that depends on the entry")
        if isinstance(op, If):
            return self._branch(op)
        result = self._batched(op, [Formula(self, self.lifted(*pair)) for pair in zip(node.inputs, inputs)])
        return () if result is None else (result.value,)

    def _batched(self, op: Any, inputs: list[Formula]) -> Formula | None:
        rank = self._rank
        lead = inputs[0].shape[:rank] if inputs else ()
        match op:
            case ops.Item(symbol, None):
                self._numbers[symbol] = inputs[0]
                return None
            case ops.Check(cond, message):
                holds = self._as_tensor(cond)
                everywhere = self.item(holds.reduce("min", *range(holds.rank)).value)
                assert isinstance(everywhere, Cond)
                is_shown = [isinstance(part, str) or part.symbols.isdisjoint(self._numbers) for part in message]
                parts = (part if shown else "of some position" for part, shown in zip(message, is_shown))
                self.require(everywhere, *(part if isinstance(part, str) else self.updated(part) for part in parts))
                return None
            case ops.Scalar(expr):
                return self._as_tensor(expr)
            case ops.Map(function):
                return inputs[0].apply(function, *inputs)
            case ops.Cast():
                return inputs[0].like(self.emit(op, inputs[0].value))
            case ops.Reshape(shape):
                return inputs[0].reshape(*lead, *map(self.updated, shape))
            case ops.Broadcast(shape):
                return inputs[0].broadcast([*lead, *map(self.updated, shape)])
            case ops.Transpose(order):
                return inputs[0].permute(*range(rank), *(rank + axis for axis in order))
            case ops.Reduce(combiner, axes):
                return inputs[0].reduce(combiner, *(rank + axis for axis in axes), keep=True)
            case ops.Slice(axis, start, length, step) if start.symbols.isdisjoint(self._numbers):
                return inputs[0].slice(rank + axis, *map(self.updated, (start, length, step)))
            case ops.Slice(axis, start, length, step):
                run = positions(self, self.updated(length)) * self.updated(step)
                return self._gathered(inputs[0], axis, [self._as_tensor(start).unsqueeze(-1) + run])
            case ops.Gather(axis):
                return self._gathered(inputs[0], axis, inputs[1:])
            case ops.Concat(axis):
                lead = self._common_lead(inputs)
                pieces = [x.broadcast([*lead, *x.shape[rank:]]).value for x in inputs]
                return Formula(self, self.concat(pieces, rank + axis))
            case ops.MatMul():
                left, right = inputs
                return left @ right.reshape(*right.shape[:rank], *[1] * (left.rank - right.rank), *right.shape[rank:])
        raise NotVectorizable(type(op).__name__)

    def _common_lead(self, inputs: Sequence[Formula]) -> Shape:
        return self.broadcast_shape(*(x.shape[: self._rank] for x in inputs))

    def _gathered(self, x: Formula, axis: int, indices: Sequence[Formula]) -> Formula:
        """Where `x` varies too, each entry of the batch reads its own part of it."""
        rank, count, own = self._rank, len(indices), indices[0].rank - self._rank
        varying = [each for each in range(rank) if x.shape[each] != 1]
        x = x.squeeze(*(each for each in range(rank) if each not in varying))
        first = len(varying)
        before, read = range(first, first + axis), range(first + axis, first + axis + count)
        x = x.permute(*range(first), *read, *before, *range(read.stop, x.rank))
        batch = [positions(self, dim, each, rank + own) for each, dim in zip(varying, x.shape)]
        found = x.gather(0, *batch, *indices)
        end = rank + own + axis
        return found.permute(*range(rank), *range(rank + own, end), *range(rank, rank + own), *range(end, found.rank))

    def _branch(self, op: If) -> Sequence[Value]:
        if not op.cond.symbols.isdisjoint(self._numbers):
            raise NotVectorizable("a branch on the entry")

        def side(region: Graph) -> list[Value]:
            return list(map(self.lifted, region.outputs, self.copy(region, ())))

        return self.conditional(self.updated(op.cond), lambda: side(op.then), lambda: side(op.otherwise))

    def _as_tensor(self, expr: Any) -> Formula:
        def leaf(symbol: Symbol) -> Formula:
            if symbol in self._numbers:
                return self._numbers[symbol]
            if symbol.real:
                raise NotVectorizable("arithmetic on floats that are read from tensors")
            return Formula(self, self.scalar(self.updated(size(symbol)), DType.i64))

        operations = {**_ON_TENSORS, "int": lambda n: Formula(self, self.constant(n, DType.i64))}
        try:
            return Interpreter(operations, leaf)(expr)
        except KeyError as missing:
            raise NotVectorizable(f"'{missing.args[0]}' of a number that is read from a tensor") from None


_ON_TENSORS: dict[str, Callable[..., Formula]] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": lambda x, y: x.clamp(high=y),
    "max": Formula.clamp,
    "select": Formula.choose,
    "nonnegative": lambda x: x >= 0,
    "zero": lambda x: x.eq(0),
    "nonzero": lambda x: x.ne(0),
    "all": lambda *conds: reduce(operator.and_, conds),
    "any": lambda *conds: reduce(operator.or_, conds),
}
