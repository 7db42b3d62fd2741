"""Intrinsics for `torch.nn.attention.flex_attention`. As in eager, only its `mask_mod` says what a block mask hides."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.attention import flex_attention as flex

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.python.source import interpreted
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork
from anyshape._compiler.frontends.torch.lowering import TorchValue, Unsupported, as_size, as_tensor
from anyshape._compiler.frontends.torch.lowering.ops.flex_attention import Modifier, at_each_position, flex_attention
from anyshape._compiler.ir.sizes import eq

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter


class _BlockMask(flex.BlockMask):
    """Has no tables of blocks."""

    def __init__(self, mask_mod: Any, batch: Any, heads: Any, lengths: tuple[Any, Any], block: Any) -> None:
        self.mask_mod, self.seq_lengths, self.leading = mask_mod, lengths, (batch, heads)
        self.BLOCK_SIZE = block if isinstance(block, tuple) else (block, block)

    @property
    @interpreted
    def shape(self) -> tuple[int, ...]:
        return *self.leading, *self.seq_lengths

    def to(self, device: Any) -> _BlockMask:
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in flex.BlockMask.__annotations__:
            raise AttributeError(name)
        raise Unsupported(f"`{name}` of a block mask that is made in the model")


@replaces(flex.create_block_mask)
def _create_block_mask(
    py: Interpreter, function: Any, mask_mod: Any, B: Any, H: Any, Q_LEN: Any, KV_LEN: Any, device: Any = None,
    BLOCK_SIZE: Any = 128, *options: Any, **named: Any,
) -> _BlockMask:  # fmt: skip
    batch, heads = (1 if dim is None else dim for dim in (B, H))
    return py.journal.created(_BlockMask(mask_mod, batch, heads, (Q_LEN, KV_LEN), BLOCK_SIZE))


@replaces(flex.create_mask)
def _create_mask(
    py: Interpreter, function: Any, mod_fn: Any, B: Any, H: Any, Q_LEN: Any, KV_LEN: Any, device: Any = None
) -> Traced:
    cx, modifier = py.trace.cx, _modifier(py, mod_fn)
    shape = [as_size(1 if dim is None else unwrap(dim)) for dim in (B, H, Q_LEN, KV_LEN)]

    def lower() -> list[TorchValue]:
        if not internals.is_score_mod(mod_fn):
            return [at_each_position(cx, modifier, shape, torch.int64).broadcast(shape)]
        scores = at_each_position(cx, modifier, shape, torch.int64, cx.full([1] * 4, 0.0))
        return [scores.ne(-torch.inf).broadcast(shape)]

    return fresh(py.trace, _step(py, (function, *shape), lower)[0])


@replaces(flex.flex_attention)
def _flex_attention(
    py: Interpreter, function: Any, query: Any, key: Any, value: Any, score_mod: Any = None, block_mask: Any = None,
    scale: Any = None, enable_gqa: bool = False, return_lse: bool = False, kernel_options: Any = None, *,
    return_aux: Any = None,
) -> Any:  # fmt: skip
    trace, (q, k, v) = py.trace, map(py.ops.read, (query, key, value))
    if any(x.rank != 4 for x in (q, k, v)):
        raise eager(NotImplementedError("query, key, and value must be 4D tensors"))
    if not enable_gqa:
        trace.check(eq(q.shape[1], k.shape[1]), ValueError, "queries have ", q.shape[1], " heads, keys ", k.shape[1])
    if block_mask is None:
        trace.check(eq(q.shape[0], k.shape[0]), ValueError, "the batches of queries and keys differ")
    else:
        for made, x in zip(py.attribute(block_mask, "seq_lengths"), (q, k), strict=True):
            length = as_size(unwrap(made))
            trace.check(eq(length, x.shape[2]), ValueError, "the block mask is for ", length, ", not ", x.shape[2])
    mask_mod = None if block_mask is None else py.attribute(block_mask, "mask_mod")
    score, mask = (None if x is None else _modifier(py, x) for x in (score_mod, mask_mod))
    factor = py.ops.read(scale) if isinstance(scale, torch.Tensor) else unwrap(scale)
    step = (function, q.value, k.value, v.value)
    results = _step(py, step, lambda: flex_attention(trace.cx, q, k, v, score, mask, factor, torch.int64))
    result, spread, largest = (fresh(trace, py.ops.tape.computed("flex_attention", x, [q, k, v])) for x in results)
    if return_aux is not None:
        return result, flex.AuxOutput(spread if return_aux.lse else None, largest if return_aux.max_scores else None)
    return (result, spread) if return_lse else result


def _modifier(py: Interpreter, function: Any) -> Modifier:
    def lower(*entries: TorchValue) -> TorchValue:
        mark = py.journal.mark()
        result = py.call(function, [fresh(py.trace, x) for x in entries], {})
        value = py.ops.read(result) if isinstance(result, torch.Tensor) else as_tensor(py.trace.b, unwrap(result))
        if any(changed is not py.trace.maybe_shared for changed, _ in py.journal.changes(mark).values()):
            raise Unsupported("a score_mod or mask_mod that changes what outlasts it")
        py.journal.undo(mark)
        return value

    return lower


def _step(py: Interpreter, key: Any, lower: Callable[[], Any]) -> Any:
    """One step of the trace, although the model's own functions run within it."""
    trace, began = py.trace, py.journal.mark().time

    def compute() -> Any:
        try:
            with trace.unlogged():
                return lower()
        except Fork as fork:
            if fork.before < began:
                raise
            problem = "a score_mod or mask_mod whose paths cannot be joined"
        except Unsupported as error:
            problem = str(error)
        raise trace.refuse(f"{problem} cannot be compiled", "compute it before the call, and index the result")

    return trace.once(key, compute)
