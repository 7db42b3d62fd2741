"""Ops that hold regions."""

from __future__ import annotations

from dataclasses import dataclass

from anyshape._compiler.ir.graph.ir import Graph, Op
from anyshape._compiler.ir.graph.ops import expect, may_match
from anyshape._compiler.ir.graph.types import DType, TensorType
from anyshape._compiler.ir.sizes import Cond, Size, Symbol, select, size

_FLAG = TensorType(DType.bool, ())


@dataclass(frozen=True)
class If(Op):
    """Runs one of two regions, which take no parameters and give tensors of the same types and ranks.

    A result dim that depends on a symbol bound in a branch gets a new symbol: `escapes` lists (result, axis, symbol).
    """

    cond: Cond
    then: Graph
    otherwise: Graph
    escapes: tuple[tuple[int, int, Symbol], ...] = ()

    def infer(self) -> tuple[TensorType, ...]:  # type: ignore[override]
        escapes = {(index, axis): size(symbol) for index, axis, symbol in self.escapes}
        types = []
        for index, (a, b) in enumerate(zip(self.then.outputs, self.otherwise.outputs, strict=True)):
            expect(a.dtype == b.dtype and a.rank == b.rank, self, a.type, b.type)
            dims = enumerate(zip(a.shape, b.shape, strict=True))
            types.append(TensorType(a.dtype, tuple(escapes.get((index, n), select(self.cond, *d)) for n, d in dims)))
        return tuple(types)

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return tuple(dict.fromkeys(symbol for _, _, symbol in self.escapes))

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    def __repr__(self) -> str:
        return f"If({self.cond})"


@dataclass(frozen=True)
class For(Op):
    """Runs `body` for each `index` below `count`, which is not negative.

    The inputs are carried between iterations as the body's parameters and first outputs, and keep their shapes. Any
    further outputs are stacked on a new first axis, so their shapes may not depend on the iteration.
    """

    count: Size
    index: Symbol
    body: Graph

    def infer(self, *carried: TensorType) -> tuple[TensorType, ...]:
        for first, parameter, output in zip(carried, self.body.parameters, self.body.outputs, strict=False):
            expect(first.dtype == parameter.dtype == output.dtype, self, first, output.type)
            expect(may_match(first.shape, output.shape), self, first, output.type)
        stacked = [value.type for value in self.body.outputs[len(carried) :]]
        expect(not any(x.symbols & {self.index, *self.body.bound_symbols} for x in stacked), self, *stacked)
        return (*carried, *(TensorType(x.dtype, (self.count, *x.shape)) for x in stacked))

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def __repr__(self) -> str:
        return f"For({self.index} < {self.count})"


@dataclass(frozen=True)
class While(Op):
    """Runs `body` as long as a 0-d flag is true.

    The inputs, and the body's outputs, are the flag and then the carried tensors. Each of `varying` is a whole dim of
    a parameter: inside the body it is that dim in this iteration, and after the loop its last value.
    """

    body: Graph
    varying: tuple[Symbol, ...] = ()

    def infer(self, flag: TensorType, *carried: TensorType) -> tuple[TensorType, ...]:  # type: ignore[override]
        expect(flag == self.body.outputs[0].type == _FLAG, self, flag)
        for first, parameter, output in zip(carried, self.body.parameters, self.body.outputs[1:], strict=True):
            expect(first.dtype == parameter.dtype == output.dtype, self, first, output.type)
            expect(len(first.shape) == parameter.rank == output.rank, self, first, output.type)
        return tuple(parameter.type for parameter in self.body.parameters)

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.varying

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def __repr__(self) -> str:
        return f"While({', '.join(map(str, self.varying))})"
