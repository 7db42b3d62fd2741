"""What a lowering may ask of the front end that calls it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.hollow import as_stored
from anyshape._compiler.frontends.torch.lowering.tensor import (
    Scalar,
    TorchValue,
    Unsupported,
    as_pairs,
    as_tensor,
    graph_type,
)
from anyshape._compiler.ir.graph import Builder, Value, ops
from anyshape._compiler.ir.graph.weights import BFloat16Weight, Float16Weight, as_constant
from anyshape._compiler.ir.sizes import Cond, Size, SizeLike, eq, size

T = TypeVar("T")

_ROUNDINGS = {torch.float16: "round_f16", torch.bfloat16: "round_bf16"}
_WEIGHTS = {torch.float16: Float16Weight, torch.bfloat16: BFloat16Weight}


class Context:
    """A front end that traces at example sizes gives two functions.

    `decide` says whether a condition holds at the example, and restricts the trace to the sizes with the same answer.
    `example` gives a size's value at the example, and restricts nothing. Without them, an op whose structure depends
    on a size is `Unsupported`.

    The graph holds half precision as float32. A type in `widened`, which is that of some parameter or input, is
    computed as float32 too. Any other is there because the model casts to it, and is rounded as in eager.
    """

    def __init__(
        self, b: Builder, decide: Callable[[Cond], bool] | None = None, example: Callable[[Size], int] | None = None
    ) -> None:
        self.b = b
        self._decide, self._example = decide, example
        self.writes: list[tuple[TorchValue, TorchValue]] = []
        self.widened: set[torch.dtype] = set()
        self.decompositions: dict[Hashable, dict[Hashable, Any]] = {}  # by call and by case: see `fallback`

    def decide(self, cond: Cond | bool) -> bool:
        if not isinstance(cond, Cond):
            return bool(cond)
        known = self.b.facts.simplify(cond)
        if known.proved or known.refuted:
            return known.proved
        if self._decide is None:
            raise Unsupported(f"a result whose structure depends on whether {cond}")
        return self._decide(cond)

    def example(self, length: Size) -> int:
        if (known := self.b.facts.simplify(length).constant) is not None:
            return known
        if self._example is None:
            raise Unsupported(f"a result whose structure depends on the size {length}")
        return self._example(length)

    def count(self, length: SizeLike) -> int:
        """A size as a plain int, where it sets a number of results or an attribute of a kernel."""
        known = self.example(size(length))
        self.decide(eq(length, known))
        return known

    def may_fix(self, length: Size) -> bool:
        """Whether `count` may hold it to the example's value, since nobody has asked for it to vary."""
        return False

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """For a loop whose results lead to a decision. The lowering then runs again, and must meet the same loop."""
        return build()

    def write(self, target: TorchValue, new: TorchValue) -> TorchValue:
        """Records that the op leaves `new` in its argument `target`."""
        new = self.rounded(new)
        self.writes.append((target, new))
        return new

    def rounds(self, dtype: object) -> bool:
        return dtype in _ROUNDINGS and dtype not in self.widened

    def rounded(self, x: TorchValue) -> TorchValue:
        """With only the precision that its type has."""
        if not self.rounds(x.dtype) or x.value.op == ops.Map(_ROUNDINGS[x.dtype]):
            return x
        return x.like(self.b.map(_ROUNDINGS[x.dtype], x.value))

    def tensor(self, value: Value, dtype: torch.dtype | None = None) -> TorchValue:
        return TorchValue(self.b, value, dtype)

    def constant(self, data: torch.Tensor) -> TorchValue:
        """Shares the memory of `data`, which must not change, unless it is small and has to be widened."""
        dtype = graph_type(data.dtype, ()).dtype
        if data.layout != torch.strided:
            raise Unsupported(f"tensors of layout {data.layout}")
        with internals.DisableTorchFunction():
            stored = as_pairs(as_stored(data.detach()))
            if stored.dtype in _WEIGHTS:
                bits = stored.resolve_neg().view(torch.int16).numpy(force=True)
                return TorchValue(self.b, self.b.emit(as_constant(_WEIGHTS[stored.dtype](bits))), data.dtype)
            return TorchValue(self.b, self.b.constant(stored.numpy(force=True), dtype), data.dtype)

    def full(
        self, shape: Sequence[SizeLike], fill: Scalar | TorchValue, dtype: torch.dtype | None = None
    ) -> TorchValue:
        for dim in shape:
            self.b.require(size(dim) >= 0, "a tensor cannot have a dim of ", dim)
        return as_tensor(self.b, fill, dtype).broadcast(shape)

    def iota(self, length: SizeLike, axis: int = 0, rank: int = 1) -> TorchValue:
        return TorchValue(self.b, self.b.iota(length, axis, rank))
