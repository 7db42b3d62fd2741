"""Gives PyTorch's size symbols their counterparts, as the inputs of a graph are declared."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

import sympy
import torch

from anyshape._compiler.frontends.torch.lowering import TorchValue, graph_type
from anyshape._compiler.frontends.torch.lowering.from_sympy import as_sympy, can_translate, from_sympy
from anyshape._compiler.ir.graph import Builder, DType, Input, TensorType
from anyshape._compiler.ir.sizes import Expr, Range, Size, Symbol, bounded, eq, size, unused_name


def as_range(bounds: Any) -> Range:
    """Of a `ValueRanges`, whose open ends are infinities."""
    low, high = (int(end) if end.is_Integer and abs(end) < 2**62 else None for end in (bounds.lower, bounds.upper))
    return low, high


def integers_of(example: Any) -> list[sympy.Basic]:
    """What a call tells by passing this value: a tensor's dims, or an integer itself."""
    if isinstance(example, torch.Tensor):
        return [as_sympy(dim) for dim in example.shape]
    return [as_sympy(example)] if isinstance(example, torch.SymInt) else []


class Symbols:
    """`known` maps each symbol that some input shows on its own, and each dim that is no function of those."""

    def __init__(self, b: Builder, range_of: Callable[[sympy.Basic], Range]) -> None:
        self.b, self.range_of = b, range_of
        self.known: dict[sympy.Basic, Expr] = {}
        self.inputs: list[Input] = []

    def learn(self, examples: Iterable[Any], taken: Container[str] = ()) -> None:
        """Takes in every input before any is declared, since a later one may show a symbol that an earlier uses.

        `taken` are the names that the user has given to other dims.
        """
        waiting = [(expr, isinstance(x, torch.Tensor)) for x in examples for expr in integers_of(x)]
        for expr, is_dim in sorted(waiting, key=lambda item: (not item[0].is_Symbol, not item[1])):
            if self.can_express(expr):
                continue
            linear = is_dim and len(expr.free_symbols) == 1 and expr.is_polynomial() and sympy.degree(expr) == 1
            unknown = next(iter(expr.free_symbols)) if linear else expr
            low, high = self.range_of(unknown)
            if is_dim and unknown == expr:
                low = max(low or 0, 0)
            if low is not None:
                name = unknown.name if unknown.is_Symbol else f"d{len(self.known)}"
                self.known[unknown] = bounded(unused_name(name, taken), low, high)
            elif is_dim:
                self.known[expr] = bounded(unused_name(f"d{len(self.known)}", taken), 0, None)

    def can_express(self, expr: sympy.Basic) -> bool:
        return can_translate(expr, self.known)

    def size(self, number: Any) -> Size:
        result = from_sympy(self.b, as_sympy(number), self.known)
        assert isinstance(result, Size)
        return result

    def declare(self, name: str, example: Any, dims: Iterable[Size] | None = None) -> TorchValue | Expr:
        """Adds a parameter of the example's type. `dims` replaces its own."""
        if isinstance(example, torch.Tensor):
            self.inputs.append(Input(name))
            shape = tuple(map(self.size, example.shape) if dims is None else dims)
            return TorchValue(self.b, self.b.parameter(graph_type(example.dtype, shape)), example.dtype)
        is_float, is_bool = isinstance(example, torch.SymFloat | float), isinstance(example, torch.SymBool | bool)
        value = self.b.parameter(TensorType(DType.f64 if is_float else DType.bool if is_bool else DType.i64, ()))
        known = self.size(example) if not (is_float or is_bool) and self.can_express(as_sympy(example)) else None
        symbol: Symbol | None = None if known is None else known.symbol
        self.inputs.append(Input(name, is_number=True, symbol=symbol))
        if symbol is not None:
            return size(symbol)
        number = self.b.item(value)
        if known is not None:
            assert isinstance(number, Size)
            self.b.require(eq(number, known), f"input '{name}': got ", number, ", expected ", known)
        return number
