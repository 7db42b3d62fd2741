"""The tensors of a program's state, and how a leaf is read from them and put back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.state.forms import AbstractValue
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Kind
from anyshape._compiler.frontends.torch.hollow import as_stored
from anyshape._compiler.frontends.torch.lowering import graph_type
from anyshape._compiler.frontends.torch.lowering.tensor import as_pairs
from anyshape._compiler.ir.graph import Array, DType, Node, State, TensorType, Value, as_shape, ops
from anyshape._compiler.ir.sizes import Size, Symbol, eq, product, size, unused_name


@dataclass(frozen=True)
class Slot:
    """Holds a leaf in the graph parameters `olds`. It reads as `loaded`: a number, or a value of the graph.

    A tensor with several dims that vary is kept flat, with a number for each of those dims.
    """

    olds: tuple[Value, ...]
    loaded: Any
    dims: tuple[int | None, ...] = ()


class Slots:
    """Declares states, as parameters of the graph. `prefix` keeps their sizes apart from those of another set."""

    def __init__(self, operators: Operators, prefix: str) -> None:
        self._prefix = prefix
        self._ops, self._trace, self._b = operators, operators.trace, operators.trace.b
        self.states: dict[Value, State] = {}
        self.guards: set[Node] = set()  # only a state that was written from outside can fail one

    def declare(self, name: str, kind: Kind, known: AbstractValue, first: Any = None) -> Slot:
        """`first` is the number or tensor that it starts as, if that matters."""
        b, each = self._b, graph_type(kind.dtype, ())
        dtype, known = each.dtype, replace(known, dims=(*known.dims, *map(int, each.shape)))
        if kind.rank is None:
            old = self._state(name, dtype, (), None if first is None else np.array(first, dtype.numpy))
            return Slot((old,), wrap(self._trace, self._natural(old) if known.is_natural else b.item(old), kind.plain))
        if known.dims.count(None) <= 1:
            is_given = first is not None and None not in known.dims
            old = self._state(name, dtype, known.dims, self._array(first) if is_given else None)
            return Slot((old,), old, known.dims)
        flat = self._state(name, dtype, (None,), None)
        lengths = {
            n: self._state(f"{name}.shape[{n}]", DType.i64, (), None) for n, x in enumerate(known.dims) if x is None
        }
        shape = as_shape([self._natural(lengths[n]) if dim is None else dim for n, dim in enumerate(known.dims)])
        problem = f"state '{name}' does not have the size of its shape"
        self.guards.add(
            b.place(ops.Check(eq(flat.shape[0], product(shape)), (problem,)))
        )  # a fact would slow the solver
        return Slot((flat, *lengths.values()), b.emit(ops.Reshape(shape), flat), known.dims)

    def stored(self, slot: Slot, held: Any) -> dict[Value, Value]:
        """The new value of each of the slot's parameters. `held` is as in a `Leaf`."""
        b = self._b
        if isinstance(held, torch.Tensor):
            held = self._ops.read(held).value
        if not isinstance(held, Value):
            return {slot.olds[0]: b.scalar(held, slot.olds[0].dtype)}
        shape = as_shape([new if dim is None else dim for dim, new in zip(slot.dims, held.shape, strict=True)])
        lengths = [b.scalar(new, DType.i64) for dim, new in zip(slot.dims, shape, strict=True) if dim is None]
        if len(slot.olds) > 1:
            shape = (product(shape),)
        whole = held if shape == held.shape else b.emit(ops.Reshape(shape), held)
        return dict(zip(slot.olds, [whole, *lengths], strict=False))

    def _state(self, name: str, dtype: DType, dims: tuple[int | None, ...], initial: Array | None) -> Value:
        name = unused_name(name, {state.name for state in self.states.values()})
        taken = {symbol.name for symbol in self._b.example}
        length = Symbol(unused_name(f"{self._prefix}length_{len(self.states)}", taken))
        old = self._b.parameter(TensorType(dtype, as_shape([size(length) if dim is None else dim for dim in dims])))
        self.states[old] = State(name, initial, dims.index(None) if None in dims else None)
        return old

    def _natural(self, old: Value) -> Size:
        symbol = self._b.fresh(0)
        self.guards.add(self._b.place(ops.Item(symbol, (f"state '{self.states[old].name}' is negative",)), old))
        return size(symbol)

    def _array(self, tensor: torch.Tensor) -> Array:
        with self._ops.suspended():
            tensor = as_pairs(as_stored(tensor.detach()))
            return np.array(
                (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy(), order="C"
            )
