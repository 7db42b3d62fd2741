"""Ops without an entry: PyTorch decomposes them, on tensors with symbolic sizes, into ops that have one.

A decomposition may branch on sizes. PyTorch records each such guard, and the front end must accept them all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from anyshape._compiler.lowering.context import Context
from anyshape._compiler.lowering.from_sympy import as_sympy, from_sympy
from anyshape._compiler.lowering.scalars import as_cond
from anyshape._compiler.lowering.table import Lowered, lookup, name_of
from anyshape._compiler.lowering.tensor import Tensor, Unsupported
from anyshape._compiler.sizes import Cond, Real, Size


def lower_by_decomposition(cx: Context, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
    tracer = _Decomposer(cx)
    try:
        with torch._C.DisableTorchFunction(), torch.no_grad(), FakeTensorMode(shape_env=tracer.sizes):
            given, named = tree_map(tracer.stand_in, (tuple(args), dict(kwargs)))
            with enable_python_dispatcher(), tracer:
                result = target(*given, **named)
            return Lowered(tracer.finish(result))
    except (RuntimeError, TypeError, ValueError, IndexError, KeyError, AssertionError, Unsupported) as error:
        raise Unsupported(name_of(target)) from error


@cache
def _decompositions() -> dict[Any, Any]:
    return {**decomposition_table, **core_aten_decompositions()}


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


class _Decomposer(TorchDispatchMode):
    def __init__(self, cx: Context) -> None:
        super().__init__()
        self.cx, self.sizes = cx, ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        self._numbers: dict[Size, Any] = {}
        self._symbols: dict[Any, Size] = {}
        self._values: dict[int, tuple[torch.Tensor, Tensor]] = {}
        self._arguments: set[int] = set()

    def stand_in(self, arg: Any) -> Any:
        if isinstance(arg, Tensor):
            fake = torch.empty([self.stand_in(dim) for dim in arg.shape], dtype=arg.dtype)
            self._values[id(fake)] = fake, arg
            self._arguments.add(_memory(fake))
            return fake
        if isinstance(arg, Real):
            if arg.constant is None:
                raise Unsupported("a float that is known only at run time")
            return arg.constant
        return self.cx.decide(arg) if isinstance(arg, Cond) else self._number(arg) if isinstance(arg, Size) else arg

    def _number(self, length: Size) -> Any:
        """PyTorch takes a symbolic size to be at least 2."""
        if length.constant is not None or not self.cx.decide(length >= 2):
            return self.cx.count(length)
        if length not in self._numbers:
            example, source = self.cx.example(length), ConstantSource(f"size{len(self._numbers)}")
            symbol = self.sizes.create_symbol(example, source, DimDynamic.DYNAMIC)
            self._symbols[symbol] = length
            self._numbers[length] = self.sizes.create_symintnode(symbol, hint=example, source=source)
        return self._numbers[length]

    def _lowered(self, arg: Any) -> Any:
        if isinstance(arg, torch.SymInt | torch.SymFloat | torch.SymBool):
            return from_sympy(self.cx.b, as_sympy(arg), self._symbols)
        return self._values[id(arg)][1] if isinstance(arg, torch.Tensor) else arg

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (lowering := lookup(op)) is None:
            return self._decompose(op, args, kwargs)
        is_literal = op is torch.ops.aten.lift_fresh.default and id(args[0]) not in self._values
        if not is_literal:
            lowered = lowering(self.cx, *tree_map(self._lowered, (args, kwargs)))
        else:
            with torch.utils._python_dispatch._disable_current_modes():
                lowered = Lowered(self.cx.constant(args[0].clone()))
        result = op(*args, **kwargs)
        for target, new in lowered.writes:
            self._overwrite(target, new)
        for fake, value in zip(tree_leaves(result), tree_leaves(lowered.result)):
            if isinstance(fake, torch.Tensor):
                self._values[id(fake)] = fake, value.like(value.value)
        return result

    def _decompose(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op.namespace == "prim":  # queries, such as a tensor's device
            return op(*args, **kwargs)
        with self:
            result = _decompositions().get(op, op.decompose)(*args, **kwargs)
        if result is NotImplemented:
            raise Unsupported(str(op))
        return result

    def _overwrite(self, target: Tensor, new: Tensor) -> None:
        """Other views of the same memory become unreadable, since nothing here replays views."""
        written = next(fake for fake, value in self._values.values() if value is target)
        if _memory(written) in self._arguments:
            raise Unsupported("a decomposition that writes to its argument")
        self._values = {key: pair for key, pair in self._values.items() if _memory(pair[0]) != _memory(written)}
        self._values[id(written)] = written, new

    def finish(self, result: Any) -> Any:
        if any(isinstance(leaf, torch.Tensor) and _memory(leaf) in self._arguments for leaf in tree_leaves(result)):
            raise Unsupported("a decomposition that gives a view of its argument")
        lowered = tree_map(self._lowered, tuple(result) if isinstance(result, tuple) else result)
        for guard in self.sizes.guards:
            if not self.cx.decide(as_cond(from_sympy(self.cx.b, guard.expr, self._symbols))):
                raise Unsupported("a decomposition whose guards do not hold")
        return lowered
