"""Tensors as the model sees them: they share memory and can be written to, while the graph's values never change."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.strides import Strides, dense_strides, is_dense
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Retrace, Trace
from anyshape._compiler.frontends.torch.lowering import Tensor, Unsupported, write_back
from anyshape._compiler.ir.graph import ops


class Cell(dict[str, Any]):
    """The part of a `Storage` that changes: its `value`, and the fork that made it `stale`, if one did."""


class Storage:
    """The memory under a tensor and its views.

    That of a `real` tensor has no value until it is written to. One that two branches left behind may be the memory of
    any of its `sources`. Writing to one of them then makes the others stale, and reading a stale one undoes the join.
    So does writing to one that `repeats`: several of its rows may stand for the same tensor.
    """

    def __init__(self, trace: Trace, value: Tensor | None, real: torch.Tensor | None = None) -> None:
        self.trace, self.real = trace, real
        self.cell = Cell(value=value, stale=None, owner=self)
        self.sources: frozenset[Storage] = frozenset()
        self.fork: Fork | Retrace | None = None
        self.repeats = self.is_from_earlier_call = False
        self._first = value
        self.is_part = real is not None and is_part(real)
        if real is None:
            trace.journal.born(self.cell)

    @cached_property
    def _constant(self) -> ops.Constant:
        assert self.real is not None
        op = self.trace.cx.constant(self.real).value.op
        assert isinstance(op, ops.Constant)
        return op

    @property
    def is_written(self) -> bool:
        return self.cell["value"] is not self._first or self.cell["stale"] is not None

    def read(self) -> Tensor:
        if self.cell["stale"] is not None:
            raise self.trace.send(self.cell["stale"])
        return self.held()

    def held(self) -> Tensor:
        b, value = self.trace.b, self.cell["value"]
        if value is None:
            assert self.real is not None
            return Tensor(b, b.emit(self._constant), self.real.dtype)
        # Back inside the branch that made it, a joined tensor has that branch's dims again.
        if self.fork is not None and (shape := tuple(map(b.facts.simplify, value.shape))) != value.shape:
            return value.like(b.emit(ops.Reshape(shape), value.value))
        return value

    def write(self, value: Tensor) -> None:
        if self.repeats and self.fork is not None:
            raise self.trace.send(self.fork)
        self._set("value", value)
        for source in self.sources:
            source._set("stale", self.fork)
        for joined in self.trace.maybe_shared:
            if joined is not self and (self in joined.sources or self.sources & joined.sources):
                joined._set("stale", joined.fork)

    def tell_apart(self, other: Storage) -> None:
        """Undoes the join that has left it open whether the two are one."""
        if self.fork is not None and other in self.sources:
            raise self.trace.send(self.fork)
        if other is not self and any(x.is_from_earlier_call for x in (self, *self.sources)):
            raise self.trace.refuse(
                "the model asks whether a tensor is one from an earlier call", "compare their values"
            )

    def _set(self, key: str, item: Any) -> None:
        self.trace.journal.touch(self.cell)
        self.cell[key] = item


@dataclass(frozen=True, eq=False)
class View:
    """`take` of the `parent`, or else the whole storage. It read as `first` while the storage held `then`."""

    storage: Storage
    first: Tensor
    then: Tensor | None
    parent: View | None = None
    take: Callable[[Tensor], Tensor] | None = None
    layout: Callable[[], Strides | None] | None = None

    @cached_property
    def strides(self) -> Strides | None:
        return dense_strides(self.first.shape) if self.layout is None else self.layout()

    @property
    def is_strided(self) -> bool:
        return self.layout is not None and not is_dense(self.first.shape, self.strides)

    def read(self) -> Tensor:
        if self.parent is None or self.take is None:
            return self.storage.read()
        if self.storage.cell["value"] is self.then and self.storage.cell["stale"] is None:
            return self.first
        base, take = self.parent.read(), self.take
        return self.storage.trace.once(("view", base.value, self.first.value), lambda: take(base))

    def write(self, new: Tensor) -> None:
        if self.parent is None or self.take is None:
            return self.storage.write(new)
        trace, base, take = self.storage.trace, self.parent.read(), self.take
        key = ("write", base.value, self.first.value, new.value)
        return self.parent.write(trace.once(key, lambda: write_back(trace.cx, base, take, new)))


class Traced(torch.Tensor):
    """Has no data and no dims of its own: every use goes to the mode that `operators` installs."""

    view_of: View

    @staticmethod
    def __new__(cls, view: View, *, is_new: bool = True) -> Traced:
        self = torch.Tensor._make_wrapper_subclass(cls, (0,), dtype=view.first.dtype)
        self.view_of = view
        return view.storage.trace.journal.born(self) if is_new else self

    def __init__(self, view: View, *, is_new: bool = True) -> None:
        pass

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise Unsupported("a tensor of the model is used in another thread, or after the model has been compiled")

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise Unsupported(f"{func}, called from compiled code such as TorchScript or a C++ extension")

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(\u27e6{self.view_of.first.value.type}\u27e7)"  # marked as a placeholder


def is_part(real: torch.Tensor) -> bool:
    """Whether the memory under a tensor holds other things than its elements in order."""
    with torch._C.DisableTorchFunction():
        return real.layout != torch.strided or not real.is_contiguous() or real.storage_offset() > 0


def joined(trace: Trace, value: Tensor, origins: Iterable[Traced], undo: Fork | Retrace) -> Traced:
    """A result of a region, which may be the same memory as any of `origins`."""
    tensor = fresh(trace, value)
    storage, storages = tensor.view_of.storage, [origin.view_of.storage for origin in origins]
    storage.sources, storage.fork = frozenset(storages).union(*(other.sources for other in storages)), undo
    trace.journal.touch(trace.maybe_shared)
    trace.maybe_shared.append(storage)
    return tensor


def fresh(trace: Trace, value: Tensor, layout: Callable[[], Strides | None] | None = None) -> Traced:
    return Traced(View(Storage(trace, value), value, value, layout=layout))
