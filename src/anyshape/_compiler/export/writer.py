"""What the writers of both formats share: scopes, size arithmetic, and broadcasts that wait until they are needed."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar, TypeVar

import numpy as np

from anyshape._compiler.export.formulas import FORMULAS
from anyshape._compiler.ir.graph import Array, DType, Graph, Node, Op, Program, Shape, Source, TensorType, Value, ops
from anyshape._compiler.ir.graph.binding import observations
from anyshape._compiler.ir.graph.numerics import compute
from anyshape._compiler.ir.sizes import REAL_FUNCTIONS, Atom, Expr, Interpreter, Size, Symbol, eq, size
from anyshape._errors import CompileError

T = TypeVar("T")
_MOST_FOLDED = 4096


class CannotExport(CompileError):
    def __init__(self, reason: str, source: Source | None) -> None:
        super().__init__(f"cannot export: {reason}" + (f" (at {source})" if source else ""))
        self.reason = reason


@dataclass(frozen=True, eq=False)
class Exported:
    """A tensor of the exported model: the format's own `handle`, or a constant, written out only where it is used."""

    type: TensorType
    handle: Any = None
    array: Array | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)


def constant(data: Any, dtype: DType | None = None) -> Exported:
    array = np.asarray(data, dtype and dtype.numpy)
    return Exported(ops.Constant(array).infer(), array=array)


def unit_axes(longer: Shape, shorter: Shape) -> list[int] | None:
    """The dims of 1 without which `longer` is `shorter`, if there are such."""
    axes: list[int] = []
    for axis, dim in enumerate(longer):
        if shorter[axis - len(axes) :][:1] != (dim,):
            axes.append(axis)
    return axes if len(longer) - len(axes) == len(shorter) and all(longer[axis] == 1 for axis in axes) else None


def interface_names(program: Program) -> tuple[list[str], list[str]]:
    """Distinct names for the inputs and the results. `batch['query'][0]` becomes `batch.query.0`."""
    count = len(program.results)
    results = program.result_names or (["output"] if count == 1 else [f"output_{n}" for n in range(count)])
    names: list[str] = []
    for name in [*(x.name for x in program.inputs), *results]:
        plain = re.sub(r"\['?([^\]']*)'?\]", r".\1", name).lstrip(".") or "output"
        while plain in names:
            plain += "_"
        names.append(plain)
    return names[: len(program.inputs)], names[len(program.inputs) :]


def ranges(program: Program) -> str:
    """What the sizes must satisfy for the exported model's results to mean anything."""
    bounds = [
        ("" if x.low is None else f"{x.low} <= ") + x.name + ("" if x.high is None else f" <= {x.high}")
        for x in program.sizes
    ]
    checks = [node.op.cond for node in program.graph.nodes if isinstance(node.op, ops.Check)]
    return ", ".join([*bounds, *(str(cond) for cond in checks if cond.symbols.issubset(program.sizes))])


class Writer(ABC):
    """The tensor held for a value has its rank, but may keep a dim of 1 where the value repeats along that axis."""

    format: ClassVar[str]
    functions: ClassVar[Container[str]]
    """The element-wise functions that `primitive` takes."""
    functions_on_doubles: ClassVar[Container[str]]
    """Those of them that engines also compute on f64, and to its precision."""

    def __init__(self) -> None:
        self.source: Source | None = None
        self._tensors: dict[Value, Exported] = {}
        self._made: ChainMap[Hashable, Any] = ChainMap()
        self._definitions: ChainMap[Hashable, Callable[[], Exported]] = ChainMap()
        self._sizes = _Sizes(self)

    @abstractmethod
    def primitive(self, function: str, type: TensorType, *operands: Exported) -> Exported:
        """Each operand is 0-d, or has the result's rank and broadcasts to it."""

    @abstractmethod
    def convert(self, x: Exported, dtype: DType, bitwise: bool = False) -> Exported: ...

    @abstractmethod
    def expand(self, x: Exported, shape: Shape) -> Exported: ...

    @abstractmethod
    def dim(self, x: Exported, axis: int) -> Exported:
        """As a 0-d i64."""

    @abstractmethod
    def transpose(self, x: Exported, order: Sequence[int]) -> Exported: ...

    @abstractmethod
    def operation(self, node: Node) -> Exported | Sequence[Exported]:
        """Writes a node that is particular to the format."""

    def refuse(self, what: str) -> CannotExport:
        return CannotExport(f"{self.format} has no form of {what}", self.source)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What has been made for `key` in this region or one around it."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = self._made, self._definitions
        self._made, self._definitions = self._made.new_child(), self._definitions.new_child()
        try:
            yield
        finally:
            self._made, self._definitions = outer

    def define(self, symbol: Symbol, value: Exported) -> None:
        self._definitions[symbol] = lambda: value

    def read_dims(self, symbols: Sequence[Symbol], values: Sequence[Value], tensors: Sequence[Exported]) -> None:
        """Takes each of `symbols` from a tensor of which it is a whole dim."""
        for value, tensor in zip(values, tensors, strict=True):
            for axis, dim in enumerate(value.shape):
                if dim.symbol in symbols:
                    self._definitions[dim.symbol] = partial(self.dim, tensor, axis)

    def size(self, expr: Expr | int) -> Exported:
        """A 0-d i64, f64 or bool."""
        return self._sizes(size(expr) if isinstance(expr, int) else expr)

    def definition(self, expr: Hashable) -> Callable[[], Exported] | None:
        return self._definitions.get(expr)

    def write_program(self, program: Program, graph: Graph, arguments: Sequence[Exported]) -> list[Exported]:
        """`graph` is the program's, legalized."""
        for seen in observations(program):
            argument = arguments[seen.parameter]
            read = (lambda x=argument: x) if seen.axis is None else partial(self.dim, argument, seen.axis)
            if seen.solves is not None:
                self._definitions[seen.solves] = partial(self._solve, read, *seen.expected.split(seen.solves))
            if seen.expected.symbols and seen.expected.symbol is None:
                self._definitions[seen.expected] = read
        return self.write(graph, arguments)

    def _solve(self, read: Callable[[], Exported], slope: Size, rest: Size) -> Exported:
        value = read() if rest == 0 else self.map("sub", read(), self.size(rest))
        return value if slope == 1 else self.map("div", value, int(slope))

    def write(self, graph: Graph, arguments: Sequence[Exported]) -> list[Exported]:
        self._tensors.update(zip(graph.parameters, arguments, strict=True))
        for node in graph.nodes:
            self.source = node.source
            results = self.write_node(node)
            tensors = [results] if isinstance(results, Exported) else results
            self._tensors.update(zip(node.outputs, tensors, strict=True))
            self.read_dims(node.op.binds, node.outputs, tensors)
        return [self.full(value) for value in graph.outputs]

    def compact(self, value: Value) -> Exported:
        return self._tensors[value]

    def full(self, value: Value, axes: Sequence[int] | None = None) -> Exported:
        """The value's tensor, stretched along `axes`, by default all of them."""
        x = self._tensors[value]
        stretched = range(x.rank) if axes is None else [axis % x.rank for axis in axes]
        shape = tuple(value.shape[n] if n in stretched and dim == 1 else dim for n, dim in enumerate(x.shape))
        if shape == x.shape:
            return x
        if x.array is not None and _is_small(shape):
            return constant(np.broadcast_to(x.array, tuple(map(int, shape))))
        return self.once(("expand", x, shape), lambda: self.expand(x, shape))

    def write_node(self, node: Node) -> Exported | Sequence[Exported]:
        inputs = [self._tensors[value] for value in node.inputs]
        match op := node.op:
            case ops.Constant(array):
                return constant(array)
            case ops.Scalar(expr):
                return self.size(expr)
            case ops.Iota(length) if _is_small([length]):
                return constant(np.arange(int(length)), DType.i64)
            case ops.Item(symbol):
                self.define(symbol, inputs[0])
                return ()
            case ops.Check():
                return ()
            case ops.Map(function):
                return self.map(function, *inputs)
            case ops.Cast(dtype, bitwise):
                return self.convert(inputs[0], dtype, bitwise=True) if bitwise else self.cast(inputs[0], dtype)
            case ops.Broadcast(shape):
                if all(dim == 1 or eq(dim, wanted).proved for dim, wanted in zip(inputs[0].shape, shape, strict=True)):
                    return inputs[0]
                return self.expand(inputs[0], shape)
            case ops.Transpose(order):
                (x,) = inputs
                return self.transpose(x, order) if x.array is None else constant(x.array.transpose(order))
            case ops.Reshape() | ops.Slice() if not op.symbols and inputs[0].shape == node.inputs[0].shape:
                if inputs[0].array is not None:
                    return _folded(op, inputs[0].dtype, inputs[0].array)
        return self.operation(node)

    def cast(self, x: Exported, dtype: DType) -> Exported:
        if x.dtype == dtype:
            return x
        if x.array is not None and _is_small(x.shape):
            return _folded(ops.Cast(dtype), dtype, x.array)
        if x.dtype.is_float and dtype.is_integer and dtype.bytes < 8:
            x = self.convert(x, DType.i64)
        return self.convert(x, dtype)

    def map(self, function: str, *operands: Exported | float) -> Exported:
        """Numbers take the type of the last tensor."""
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Exported))
        tensors = [x if isinstance(x, Exported) else constant(x, dtype) for x in operands]
        columns = zip(*(x.shape for x in tensors if x.rank), strict=True)
        shape = tuple(min(dims, key=lambda dim: (dim == 1, dim.depth, len(dim.symbols))) for dims in columns)
        type = TensorType(DType.bool if function in ops.COMPARISONS else dtype, shape)
        arrays = [x.array for x in tensors if x.array is not None]
        if len(arrays) == len(tensors) and _is_small(shape):
            return _folded(ops.Map(function), type.dtype, *np.broadcast_arrays(*arrays))
        if function in ("div", "rem") and dtype.is_integer and not _is_safe_divisor(tensors[1]):
            return self._guarded_division(function, type, *tensors)
        if function in (self.functions_on_doubles if dtype == DType.f64 else self.functions):
            return self.primitive(function, type, *tensors)
        if function not in FORMULAS:
            raise self.refuse(function)
        return FORMULAS[function](self.map, *tensors)

    def _guarded_division(self, function: str, type: TensorType, a: Exported, b: Exported) -> Exported:
        """Engines trap on a divisor of 0, which padding and unused branches of `where` may hold."""
        is_zero = self.map("eq", b, 0)
        return self.map("where", is_zero, 0, self.primitive(function, type, a, self.map("where", is_zero, 1, b)))


def _is_small(shape: Sequence[Size]) -> bool:
    elements = TensorType(DType.bool, tuple(shape)).elements.constant
    return elements is not None and elements <= _MOST_FOLDED and not any(dim.symbols for dim in shape)


def _is_safe_divisor(x: Exported) -> bool:
    return x.array is not None and bool(x.array.all())


def _folded(op: Op, dtype: DType, *arrays: Array) -> Exported:
    return constant(compute(op.map_expressions(int), dtype, *arrays))


class _Sizes(Interpreter):
    """Scalar expressions as ops on 0-d tensors."""

    def __init__(self, writer: Writer) -> None:
        f, cast = writer.map, writer.cast
        renamed = {"fmod": "rem"}
        operations: dict[str, Callable[..., Exported]] = {
            **{name: partial(f, name) for name in ("add", "mul", "min", "max")},
            **{
                f"real_{name}": partial(f, renamed.get(name, name))
                for name in [*REAL_FUNCTIONS, "lt", "le", "eq", "ne"]
            },
            "int": lambda n: constant(n, DType.i64),
            "float": lambda x: constant(x, DType.f64),
            "floordiv": self._floor_divide,
            "select": partial(f, "where"),
            "real_select": partial(f, "where"),
            "to_int": lambda x: cast(x, DType.i64),
            "to_real": lambda n: cast(n, DType.f64),
            "real_single": lambda x: cast(cast(x, DType.f32), DType.f64),
            "nonnegative": lambda n: f("le", 0, n),
            "zero": lambda n: f("eq", n, 0),
            "nonzero": lambda n: f("ne", n, 0),
            "real_not_lt": lambda a, b: f("not", f("lt", a, b)),
            "real_not_le": lambda a, b: f("not", f("le", a, b)),
            "all": lambda *conds: reduce(partial(f, "and"), conds) if conds else constant(True),
            "any": lambda *conds: reduce(partial(f, "or"), conds) if conds else constant(False),
        }
        super().__init__(operations, self._unbound)
        self._writer = writer

    def __call__(self, expr: Expr | Atom | Symbol) -> Any:
        return self._writer.once(("size", expr), self._writer.definition(expr) or partial(self.visit, expr))

    def visit(self, expr: Expr | Atom | Symbol) -> Any:
        if isinstance(expr, Atom) and expr.op == "floordiv" and ((expr.args[0] >= 0) & (expr.args[1] > 0)).proved:
            return self._writer.primitive("div", TensorType(DType.i64, ()), *map(self, expr.args))
        return super().visit(expr)

    def _floor_divide(self, a: Exported, b: Exported) -> Exported:
        f = self._writer.map
        rest = f("rem", a, b)
        rounded_up = f("and", f("ne", rest, 0), f("xor", f("lt", rest, 0), f("lt", b, 0)))
        return f("sub", f("div", a, b), self._writer.cast(rounded_up, DType.i64))

    @staticmethod
    def _unbound(symbol: Symbol) -> Exported:
        raise AssertionError(f"nothing gives {symbol} a value")
