"""The table of operators, and the builder that their translations work with.

A translation is `function(b, *inputs, **attributes)`, so its signature says what it supports: a node with any other
input or attribute is refused. The linter allows no translation an unused parameter, so an attribute is read, refused,
or listed in `ignores` with the reason. An omitted input is None. A parameter that was an attribute in old opsets and
is an input in new ones takes either.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
import onnx

from anyshape._compiler.frontends.onnx.files import HALF_ROUNDINGS, computed_type
from anyshape._compiler.ir.graph import Builder, DType, Value
from anyshape._compiler.ir.graph.contents import Contents, read_entries
from anyshape._compiler.ir.sizes import Cond, Real, Size, Symbol, eq, size
from anyshape._errors import CompileError

MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Joined:
    """A sequence whose length is known only at run time. Its items are `data[start:end]`, for each of `ends`.

    Their `axis` has been moved to the front. If it is None, they were stacked on a new axis.
    """

    data: Value
    ends: Value
    axis: int | None


@dataclass(frozen=True)
class Tail:
    """A sequence as one iteration of a loop sees it: earlier items are out of reach, and `added` goes at the end."""

    added: Value | None = None


# A sequence of known length is a list, and an empty optional is None.
Item: TypeAlias = Value | list[Value] | Joined | Tail | None
Ints: TypeAlias = Value | Sequence[int]
Subgraph: TypeAlias = Callable[..., list[Any]]
Translation = TypeVar("Translation", bound=Callable[..., Any])

OPERATORS: dict[tuple[str, str], Callable[..., Any]] = {}
IGNORED: dict[tuple[str, str], Mapping[str, str]] = {}

FLOAT8 = "it concerns results in 8-bit floats, which are refused"
PRECISION = "it names a precision to work in, and float32 or better is used"


def operator(
    *names: str, domain: str = "", ignores: Mapping[str, str] | None = None
) -> Callable[[Translation], Translation]:
    """A translation gives its one output, or a tuple of them. `ignores` says of attributes why they do not matter."""

    def register(function: Translation) -> Translation:
        OPERATORS.update(((domain, name), function) for name in names)
        IGNORED.update(((domain, name), ignores or {}) for name in names)
        return function

    return register


class Refused(CompileError):
    """Something about the node being translated is not supported. The importer adds which node that is."""


@dataclass(frozen=True)
class Context:
    """What the file says around a node. `ranks` are hints by tensor name; `stored` gives tensors' own types."""

    node: onnx.NodeProto = field(default_factory=onnx.NodeProto)
    opset: int = 0
    ranks: Mapping[str, int] = field(default_factory=dict)
    stored: Mapping[str, int] = field(default_factory=dict)


class NodeBuilder(Builder):
    """`winners` says, of two dims that meet in a broadcast, which one the result is known to have."""

    def __init__(self, winners: Mapping[tuple[Size, Size], Size], is_half_model: bool) -> None:
        super().__init__()
        self._is_half_model = is_half_model
        self.context = Context()
        self.contents = Contents()
        self._winners = winners
        self._undecided: dict[tuple[Size, Size], Size] = {}

    def _meet(self, a: Size, b: Size, shapes: Sequence[Sequence[Size]]) -> Size:
        if (winner := self._winners.get((a, b))) is not None:
            self.require(
                eq(a, b) | eq(b if winner == a else a, 1), "cannot broadcast dims of ", a, " and ", b, " to ", winner
            )
            return winner
        result = super()._meet(a, b, shapes)
        if result not in (a, b):
            self._undecided[a, b] = result
        return result

    def new_winners(self, inputs: Set[Symbol]) -> dict[tuple[Size, Size], Size]:
        """The broadcasts of input sizes that later checks have decided."""
        return {
            pair: dim
            for pair, result in self._undecided.items()
            for dim in pair
            if result.symbols <= inputs and self.facts.prove(eq(result, dim))
        }

    @property
    def opset(self) -> int:
        return self.context.opset

    @property
    def op_type(self) -> str:
        return self.context.node.op_type

    @property
    def output_count(self) -> int:
        return len(self.context.node.output)

    @contextmanager
    def as_operator(self, op_type: str, opset: int) -> Iterator[None]:
        """Lets a fused operator use the translation of a standard one."""
        outer = self.context
        self.context = replace(outer, node=onnx.NodeProto(op_type=op_type, output=outer.node.output), opset=opset)
        try:
            yield
        finally:
            self.context = outer

    def wants(self, output: int) -> bool:
        return output < self.output_count and bool(self.context.node.output[output])

    def stored_type(self, input: int) -> int | None:
        """The ONNX element type of an input, which may have been widened since. None if it is not known."""
        names = self.context.node.input
        return self.context.stored.get(names[input]) if input < len(names) else None

    def convert(self, x: Value, element_type: int) -> Value:
        """A cast to a half type rounds, except in a half-precision model, which runs as its float32 copy."""
        x = self.cast(x, computed_type(element_type))
        rounds = element_type in HALF_ROUNDINGS and not self._is_half_model
        return self.map(HALF_ROUNDINGS[element_type], x) if rounds else x

    def rank_hint(self, output: int = 0) -> int | None:
        """A hint may be stale, so whoever follows it checks it at run time."""
        return self.context.ranks.get(self.context.node.output[output])

    def output_rank(self, rank: Size) -> int:
        """A rank that may depend on the length of an input, as a number."""
        known = self.rank_hint() if rank.constant is None else rank.constant
        if known is None:
            self.refuse(f"the rank of its result is {rank}, which must be known at compile time")
        self.require(eq(rank, known), f"{self.op_type} was compiled for a result of rank {known}, not ", rank)
        return known

    def refuse(self, reason: str) -> NoReturn:
        raise Refused(reason)

    def choice(self, name: str, given: Any, options: Mapping[Any, Any]) -> Any:
        return options[self.one_of(name, given, options)]

    def one_of(self, name: str, given: Any, options: Container[Any]) -> Any:
        if given not in options:
            self.refuse(f"{name}={given!r} is not supported")
        return given

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            self.refuse(f"axis {axis} is out of range for {rank} dims")
        return axis % rank

    def vector(self, ints: Ints) -> Value:
        if not isinstance(ints, Value):
            return self.constant(np.array(ints, np.int64).reshape(-1))
        return self.cast(self.reshape(ints, [ints.type.elements]), DType.i64)

    def known(self, ints: Ints) -> list[int] | None:
        """The entries, if they are the same in every call."""
        vector = self.vector(ints)
        if vector.constant is not None:
            return vector.constant.tolist()
        entries: list[Any] | None = self.contents(vector)
        return None if entries is None or any(entry.symbols for entry in entries) else list(map(int, entries))

    def sizes(self, ints: Ints, count: int) -> list[Size]:
        return self._entries(self.vector(ints), count)

    def size(self, number: Value | int) -> Size:
        return self.sizes(number, 1)[0] if isinstance(number, Value) else size(number)

    def reals(self, numbers: Value, count: int) -> list[Real]:
        return self._entries(self.cast(numbers, DType.f64), count)

    def truth(self, flag: Value) -> Cond:
        return self._entries(self.cast(flag, DType.bool), 1)[0]

    def only(self, x: Value) -> Value:
        """The one element of `x`, as a 0-d tensor."""
        return self.reshape(x, [])

    def along(self, x: Value, axis: int, rank: int) -> Value:
        """The entries of `x` laid along one axis of `rank`."""
        return self.reshape(x, [x.type.elements if n == axis else 1 for n in range(rank)])

    def _entries(self, x: Value, count: int) -> list[Any]:
        flat = self.conform(self.reshape(x, [x.type.elements]), [count], f"an input of {self.op_type}")
        return [self.facts.simplify(entry) for entry in read_entries(self, flat)]  # type: ignore[type-var]
