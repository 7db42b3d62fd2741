"""Graph values with operators, so that a recipe reads as the mathematics it stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from anyshape._compiler.ir.graph import Builder, DType, Shape, Value, ops
from anyshape._compiler.ir.sizes import SizeLike


class Formula:
    """Operators broadcast, and numbers take the tensor's type. `==` is identity: compare with `eq` and `ne`."""

    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value = b, value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank

    def like(self, value: Value) -> Self:
        """Another value, of the same element type."""
        return type(self)(self.b, value)

    def apply(self, function: str, *operands: Any) -> Self:
        """One of the graph's element-wise functions. `self` only supplies the builder."""
        return self.like(self.b.map(function, *(x.value if isinstance(x, Formula) else x for x in operands)))

    def map(self, function: str) -> Self:
        return self.apply(function, self)

    def with_derivative(self, like: Callable[[], Formula]) -> Self:
        return self.like(self.b.with_derivative(self.value, lambda: self.b.cast(like().value, self.value.dtype)))

    def cast(self, dtype: DType) -> Formula:
        return Formula(self.b, self.b.cast(self.value, dtype))

    def __add__(self, other: Any) -> Self:
        return self.apply("add", self, other)

    def __mul__(self, other: Any) -> Self:
        return self.apply("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Self:
        return self.apply("sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply("sub", other, self)

    def __truediv__(self, other: Any) -> Self:
        return self.apply("div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply("div", other, self)

    def __neg__(self) -> Self:
        return self.map("neg")

    def __lt__(self, other: Any) -> Self:
        return self.apply("lt", self, other)

    def __le__(self, other: Any) -> Self:
        return self.apply("le", self, other)

    def __gt__(self, other: Any) -> Self:
        return self.apply("lt", other, self)

    def __ge__(self, other: Any) -> Self:
        return self.apply("le", other, self)

    def eq(self, other: Any) -> Self:
        return self.apply("eq", self, other)

    def ne(self, other: Any) -> Self:
        return self.apply("ne", self, other)

    def __and__(self, other: Any) -> Self:
        return self.apply("and", self, other)

    def __or__(self, other: Any) -> Self:
        return self.apply("or", self, other)

    def __invert__(self) -> Self:
        return self.map("not")

    def __abs__(self) -> Self:
        return self.map("abs")

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value")

    def choose(self, then: Any, otherwise: Any) -> Self:
        """Element-wise, by this mask."""
        return self.apply("where", self, then, otherwise)

    def clamp(self, low: Any = None, high: Any = None) -> Self:
        raised = self if low is None else self.apply("max", self, low)
        return raised if high is None else self.apply("min", raised, high)

    def exp(self) -> Self:
        return self.map("exp")

    def log(self) -> Self:
        return self.map("log")

    def sqrt(self) -> Self:
        return self.map("sqrt")

    def square(self) -> Self:
        return self * self

    def reshape(self, *shape: SizeLike) -> Self:
        return self.like(self.b.reshape(self.value, shape))

    def broadcast(self, shape: Sequence[SizeLike]) -> Self:
        return self.like(self.b.broadcast(self.value, shape))

    def unsqueeze(self, axis: int) -> Self:
        return self.like(self.b.unsqueeze(self.value, axis))

    def squeeze(self, *axes: int) -> Self:
        return self.like(self.b.squeeze(self.value, *axes))

    def permute(self, *order: int) -> Self:
        return self.like(self.b.transpose(self.value, order))

    def move_axis(self, source: int, destination: int) -> Self:
        return self.like(self.b.move_axis(self.value, source, destination))

    def swap_axes(self, first: int = -2, second: int = -1) -> Self:
        order = list(range(self.rank))
        order[first], order[second] = order[second], order[first]
        return self.permute(*order)

    def along(self, axis: int, rank: int) -> Self:
        """This vector, shaped to broadcast along one axis of a tensor."""
        return self.reshape(*(self.value.type.elements if n == axis % rank else 1 for n in range(rank)))

    def slice(self, axis: int, start: SizeLike, length: SizeLike, step: SizeLike = 1) -> Self:
        return self.like(self.b.slice(self.value, axis, start, length, step))

    def pick(self, axis: int, position: SizeLike) -> Self:
        return self.slice(axis, position, 1).squeeze(axis)

    def gather(self, axis: int, *indices: Formula) -> Self:
        return self.like(self.b.gather(self.value, axis, *(index.value for index in indices)))

    def gather_along(self, axis: int, index: Formula) -> Self:
        """As `torch.gather`, for indices that are known to be in range."""
        return self.like(self.b.gather(self.value, 0, *self.b.along_axis(index.value, axis)))

    def reduce(self, combiner: ops.Combiner, *axes: int, keep: bool = False) -> Self:
        return self.like(self.b.reduce(combiner, self.value, axes, keep=keep))

    def sum(self, *axes: int, keep: bool = False) -> Self:
        """Over the given axes only: none means none."""
        return self.reduce("add", *axes, keep=keep)

    def mean(self, *axes: int, keep: bool = False) -> Self:
        return self.like(self.b.mean(self.value, axes, keep=keep))

    def scan(self, combiner: ops.Combiner, axis: int) -> Self:
        return self.like(self.b.emit(ops.Scan(combiner, axis % self.rank), self.value))

    def __matmul__(self, other: Formula) -> Self:
        return self.like(self.b.matmul(self.value, other.value))

    def __repr__(self) -> str:
        return repr(self.value.type)


def positions(b: Builder, length: SizeLike, axis: int = 0, rank: int = 1) -> Formula:
    return Formula(b, b.iota(length, axis, rank))
