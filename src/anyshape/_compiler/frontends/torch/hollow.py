"""Runs a large half-precision model in float32 without a float32 copy of its weights.

A *hollow* tensor has the type and strides of that copy, but its memory is never touched, so the system gives it none.
Views of it are hollow too. An op that reads one is handed the numbers that it stands for, widened on the spot.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from anyshape._compiler.frontends.torch import internals

_HALVES = (torch.float16, torch.bfloat16)
_MOST_COPIED = 160 << 20  # elements, in all
_FEWEST_HOLLOW = 1 << 16
_BLOCK_ELEMENTS = 1 << 24
_DIRECT_READS = (torch.Tensor.numpy, torch.Tensor.tolist, torch.Tensor.__array__, torch.Tensor.__dlpack__)

aten = torch.ops.aten
_in_force: ContextVar[tuple[Widener, ...]] = ContextVar("wideners", default=())


class Widener(internals.TorchDispatchMode):
    """Its hollow tensors may be used only inside `reading`, and the halves behind them must not change."""

    def __init__(self) -> None:
        super().__init__()
        self._pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # each hollow tensor and its half, by address
        self._is_loading = False
        self._block = torch.empty(0, dtype=torch.float32)

    def widened(self, half: torch.Tensor) -> torch.Tensor:
        if half.numel() < _FEWEST_HOLLOW or not half.is_contiguous():
            return half.float()
        hollow = torch.empty(half.shape, dtype=torch.float32)
        self._pairs[hollow.data_ptr()] = hollow, half
        return hollow.view(half.shape)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """In here, this thread's casts from half precision to float32 are `widened`."""
        self._is_loading = True
        try:
            with self:
                yield
        finally:
            self._is_loading = False

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A small model gets real copies, since following every op would slow it down."""
        if sum(half.numel() for _, half in self._pairs.values()) <= _MOST_COPIED:
            self._fill(list(self._pairs))
            yield
            return
        token = _in_force.set((*_in_force.get(), self))
        try:
            with self, _DirectReads():
                yield
        finally:
            _in_force.reset(token)

    def half_behind(self, x: torch.Tensor) -> torch.Tensor | None:
        if (pair := self._pairs.get(_address(x))) is None:
            return None
        return pair[1].as_strided(x.shape, x.stride(), pair[1].storage_offset() + x.storage_offset())

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with internals.DisableTorchFunction():
            return self._run(op, args, kwargs or {})

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        is_loaded = self._is_loading and internals.is_cast(op, kwargs, torch.float32)
        if is_loaded and args[0].dtype in _HALVES and args[0].is_cpu:
            return self.widened(args[0])
        hollows = [x for x in internals.tree_leaves((args, kwargs)) if _address(x) in self._pairs]
        if not hollows:
            return op(*args, **kwargs)
        if internals.is_mutating(op) or any(x.dtype != torch.float32 for x in hollows):
            self._fill(set(map(_address, hollows)))
            return op(*args, **kwargs)
        if op.is_view:
            views = op(*args, **kwargs)
            if all(_address(x) in self._pairs for x in internals.tree_leaves(views)):  # `reshape` may have copied
                return views
        if len(hollows) == 1 and (half := self.half_behind(hollows[0])) is not None:
            if op is aten.embedding.default:
                return op(half, *args[1:], **kwargs).float()
            if op in (aten.mm.default, aten.bmm.default, aten.addmm.default) and hollows[0] is args[-1]:
                return self._product(op, args[:-1], half, kwargs)
        args, kwargs = internals.tree_map_only(torch.Tensor, self._solid, (args, kwargs))
        return op(*args, **kwargs)

    def _fill(self, addresses: Iterable[int]) -> None:
        """Makes hollow tensors ordinary ones."""
        for address in addresses:
            hollow, half = self._pairs.pop(address)
            hollow.copy_(half.detach())

    def _solid(self, x: torch.Tensor) -> torch.Tensor:
        return x if (half := self.half_behind(x)) is None else _distinct(half).float().expand(x.shape)

    def _product(self, op: Any, operands: Any, half: torch.Tensor, kwargs: Any) -> torch.Tensor:
        """Widens a block of columns at a time, always into the same memory, since fresh pages are slow to get."""
        *bias, left = operands
        width = max(_BLOCK_ELEMENTS // max(_distinct(half)[..., :1].numel(), 1), 1)
        result = left.new_empty(*left.shape[:-1], half.shape[-1])
        for start in range(0, half.shape[-1], width):
            columns = slice(start, start + width)
            block = _distinct(half[..., columns])
            strides = torch.empty_like(block, device="meta").stride()
            wide = self._block.resize_(block.numel()).as_strided(block.shape, strides).copy_(block)
            terms = [x.expand(result.shape)[..., columns] for x in bias]
            result[..., columns] = op(*terms, left, wide.expand(half[..., columns].shape), **kwargs)
        return result


class _DirectReads(TorchFunctionMode):
    """Serves the methods that read a tensor's memory without an op."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DIRECT_READS and (half := as_stored(args[0])) is not args[0]:
            args = half.float(), *args[1:]
        return func(*args, **(kwargs or {}))


def as_stored(x: torch.Tensor) -> torch.Tensor:
    """The half-precision tensor behind a hollow one, and any other as it is."""
    halves = (widener.half_behind(x) for widener in _in_force.get())
    return next((half for half in halves if half is not None), x)


def _distinct(x: torch.Tensor) -> torch.Tensor:
    """Undoes `expand`."""
    return x[tuple(slice(None if stride else 1) for stride in x.stride())]


def _address(x: object) -> int:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter)
    if is_plain and isinstance(x, torch.Tensor) and x.layout == torch.strided and internals.has_storage(x):
        return x.untyped_storage().data_ptr()
    return 0
