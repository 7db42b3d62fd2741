"""Tensors as the model sees them: they share memory and can be written to, while the graph's values never change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.aliasing import AliasGuess, Assumption, Writes, assuming
from anyshape._compiler.frontends.torch.capture.symbolic.strides import Strides, dense_strides, is_dense, order_of
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Refusal, Retrace, Trace
from anyshape._compiler.frontends.torch.lowering import TorchValue, Unsupported, write_back
from anyshape._compiler.frontends.torch.lowering.widening import Narrowings, merged
from anyshape._compiler.ir.graph import as_shape, ops
from anyshape._compiler.ir.graph.tracking import ANONYMOUS, History, Tracked


class FromEarlierCall(Exception):
    """Stands for a `requires_grad` that an earlier call may have set."""


class Cell(dict[str, Any]):
    """The part of a `Storage` that changes: its `value`, and the fork that made it `stale`, if one did."""


class Storage:
    """The memory under a tensor and its views.

    That of a `real` tensor has no value until it is written to. One that two branches left behind may be the memory of
    any of its `sources`. Writing to one of them then makes the others stale, and reading a stale one undoes the join.
    So does writing to one that `repeats`: several of its rows may stand for the same tensor.
    """

    def __init__(self, trace: Trace, value: TorchValue | None, real: torch.Tensor | None = None) -> None:
        self.trace, self.real = trace, real
        self.cell = Cell(value=value, stale=None, owner=self)
        self.sources: frozenset[Storage] = frozenset()
        self.fork: Fork | Retrace | Refusal | None = None
        self.repeats = self.is_from_earlier_call = False
        self._first = value
        self.is_part = real is not None and is_part(real)
        if real is None:
            trace.journal.created(self.cell)

    @cached_property
    def _constant(self) -> ops.Constant:
        assert self.real is not None
        op = self.trace.cx.constant(self.real).value.op
        assert isinstance(op, ops.Constant)
        return op

    @property
    def is_written(self) -> bool:
        return self.cell["value"] is not self._first or self.cell["stale"] is not None

    def read(self) -> TorchValue:
        if self.cell["stale"] is not None:
            raise self.trace.send(self.cell["stale"])
        return self.held()

    def held(self) -> TorchValue:
        b, value = self.trace.b, self.cell["value"]
        if value is None:
            assert self.real is not None
            return TorchValue(b, b.emit(self._constant), self.real.dtype)
        # Back inside the branch that made it, a joined tensor has that branch's dims again.
        if self.fork is not None and (shape := tuple(map(b.facts.simplify, value.value.shape))) != value.value.shape:
            return value.like(b.emit(ops.Reshape(shape), value.value))
        return value

    def write(self, value: TorchValue) -> None:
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


class Mark(NamedTuple):
    """Gives a value a history on the `Tape`. Its gradient goes on to the value itself if it `has_source`."""

    history: History
    has_source: bool
    is_detached: bool = False

    @property
    def is_stop(self) -> bool:
        return self.history is ANONYMOUS

    def put_on(self, x: TorchValue) -> TorchValue:
        return x.like(x.b.emit(Tracked(self.history), *[x.value] * (1 + self.has_source)))


STOP = Mark(ANONYMOUS, has_source=False)


@dataclass(frozen=True, eq=False)
class View:
    """How a tensor relates to its storage: it is the whole of it, or else `take(parent)`, as in `lambda x: x[1:]`.

    `first` is its value when it was made, at which time the storage held `then`. After a write, `take` is traced again
    on the new contents. Its strides are `layout()`, or else dense, provided that `assumption` holds. `links` has the
    groups of tensors that it may share memory with, each with the alias guesses that led to it. A `requires_grad` that
    is not known is the signal to raise if the model reads it.
    """

    storage: Storage
    first: TorchValue
    then: TorchValue | None
    parent: View | None = None
    take: Callable[[TorchValue], TorchValue] | None = None
    layout: Callable[[], Strides | None] | None = None
    assumption: Assumption | None = None
    links: Mapping[Writes, frozenset[AliasGuess]] = field(default_factory=lambda: {Writes(): frozenset()})
    narrowings: Narrowings = field(default_factory=dict)
    requires_grad: bool | BaseException = False
    is_leaf: bool = True
    mark: Mark | None = None

    @cached_property
    def strides(self) -> Strides | None:
        return dense_strides(self.first.shape) if self.layout is None else self.layout()

    @property
    def is_strided(self) -> bool:
        return self.layout is not None and not is_dense(self.first.shape, self.strides)

    def derived(
        self, value: TorchValue, take: Callable[[TorchValue], TorchValue], layout: Callable[[], Strides | None] | None
    ) -> View:
        return View(self.storage, value, self.storage.cell["value"], self, take, layout, self.assumption, self.links)

    def with_alias_guess(self, make_sure: Callable[[], None]) -> View:
        """This tensor, where eager may have made a copy in place of a view or the other way round."""
        guess = AliasGuess(self.storage.trace.journal.mark().time, make_sure)
        return replace(self, links={writes: guesses | {guess} for writes, guesses in self.links.items()})

    def read(self) -> TorchValue:
        for writes, guesses in self.links.items():
            writes.check(guesses)
        return self._read()

    def write(self, new: TorchValue) -> None:
        trace = self.storage.trace
        trace.observed.widening.require_mild(self.narrowings, self.first.dtype)
        for writes, guesses in self.links.items():
            writes.note(guesses, trace.journal.mark().time, self.storage.cell)
        self._write(new)

    def chain(self) -> list[View]:
        """This view, and those that it was taken from."""
        return [self, *(self.parent.chain() if self.parent else ())]

    def _read(self) -> TorchValue:
        return self._unmarked() if self.mark is None else self.mark.put_on(self._unmarked())

    def _unmarked(self) -> TorchValue:
        if self.parent is None or self.take is None:
            return self.storage.read()
        if self.storage.cell["value"] is self.then and self.storage.cell["stale"] is None:
            return self.first
        base, take = self.parent._read(), self.take
        return self.storage.trace.once(("view", base.value, self.first.value), lambda: take(base))

    def _write(self, new: TorchValue) -> None:
        if self.parent is None or self.take is None:
            return self.storage.write(new)
        trace, base, take = self.storage.trace, self.parent._read(), self.take
        key = ("write", base.value, self.first.value, new.value)
        return self.parent._write(trace.once(key, lambda: write_back(trace.cx, base, take, new)))


class Traced(torch.Tensor):
    """Has no data and no dims of its own: every use goes to the mode that `operators` installs."""

    view_of: View
    gradient: Traced | None = None  # its `grad`
    original: Traced  # only on what is that same object in eager, but has another history

    @staticmethod
    def __new__(cls, view: View, *, is_new: bool = True) -> Traced:
        self = internals.empty_wrapper(cls, view.first.dtype)
        self.view_of = view
        return view.storage.trace.journal.created(self) if is_new else self

    def __init__(self, view: View, *, is_new: bool = True) -> None:
        pass

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise Unsupported("a tensor of the model is used in another thread, or after the model has been compiled")

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise Unsupported(f"{func}, called from compiled code such as TorchScript or a C++ extension")

    def __hash__(self) -> int:
        """As a key of a dict or a set, one input is told from every other that is a key."""
        observed = self.view_of.storage.trace.observed
        if (given := observed.tensors.get(self.view_of.storage)) is not None and given[1] is self:
            for other in observed.hashed - {given[0]}:
                observed.identities.setdefault((min(given[0], other), max(given[0], other)), False)
            observed.hashed.add(given[0])
        return id(self)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(\u27e6{self.view_of.first.value.type}\u27e7)"  # marked as a placeholder


def memory_of(real: torch.Tensor) -> Any:
    """An array over the same memory, to test for overlap. Numpy has no bfloat16."""
    with internals.DisableTorchFunction():
        stored = real.detach().conj() if real.is_conj() else real.detach()
        return stored.view(torch.int16 if real.itemsize == 2 else real.dtype).numpy()


def is_part(real: torch.Tensor) -> bool:
    """Whether the memory under a tensor holds other things than its elements in order."""
    with internals.DisableTorchFunction():
        return real.layout != torch.strided or not real.is_contiguous() or real.storage_offset() > 0


def joined(trace: Trace, value: TorchValue, origins: Iterable[Traced], undo: Fork | Retrace) -> Traced:
    """A result of a region, which may be the same memory as any of `origins`."""
    origins = list(origins)
    views, is_loop = [origin.view_of for origin in origins], isinstance(undo, Retrace)
    apart = undo if isinstance(undo, Retrace) else Retrace({("apart", undo.source): True})

    def violation() -> Retrace | None:
        order = _common_order(views)
        return apart if order is None or (is_loop and order != sorted(order)) else None

    is_plain = all(view.layout is None for view in views)
    assumption = assuming((view.assumption for view in views), None if is_plain else violation)
    if undo in trace.observed.relied_on:
        enforce(trace, assumption)
    for view in views[1:] if is_loop else ():  # an iteration has seen only the narrowings of what the loop began with
        later = {given: x for given, x in view.narrowings.items() if given not in views[0].narrowings}
        trace.observed.widening.require_mild(later, view.first.dtype)
    layout = None if is_plain or is_loop else lambda: dense_strides(value.shape, _common_order(views))
    tensor = like_any(new_view(trace, value, layout, assumption), origins, apart)
    storage, storages = tensor.view_of.storage, [view.storage for view in views]
    storage.sources, storage.fork = frozenset(storages).union(*(other.sources for other in storages)), undo
    if all(map(is_parameter, origins)) and any(map(is_marked_as_parameter, origins)):
        mark_as_parameter(tensor)
    trace.journal.touch(trace.maybe_shared)
    trace.maybe_shared.append(storage)
    return tensor


def can_join(trace: Trace, fork: Fork, tensors: Sequence[Traced]) -> bool:
    """Tensors that differ in layout or in `requires_grad` are joined unless an earlier trace saw that matter."""
    views = [tensor.view_of for tensor in tensors]
    if len({(view.first.dtype, view.first.rank, type(x)) for view, x in zip(views, tensors)}) > 1:
        return False
    if any(map(is_marked_as_parameter, tensors)) and not all(map(is_parameter, tensors)):
        return False
    return ("apart", fork.source) not in trace.lessons or (
        _common_order(views) is not None and len({(view.requires_grad, view.is_leaf) for view in views}) == 1
    )


def carried(trace: Trace, value: TorchValue, firsts: Sequence[Traced], undo: Retrace) -> Traced:
    """A loop-carried tensor as an iteration begins. It is assumed dense, which `joined` checks if that matters."""
    assumption = Assumption(violation=lambda: trace.observed.relied_on.add(undo))
    return like_any(new_view(trace, value, assumption=assumption), firsts, undo)


def _common_order(views: Sequence[View]) -> list[int] | None:
    """That of the axes, if the tensors have no gaps and agree in it."""
    if all(is_dense(view.first.shape, view.strides) for view in views):
        return list(range(views[0].first.rank))
    order = order_of(views[0].first.shape, views[0].strides)
    fit = (
        order and view.first.rank == len(order) and is_dense(view.first.shape, view.strides, order) for view in views
    )
    return order if all(fit) else None


def like_any(view: View, origins: Sequence[Traced], apart: Retrace) -> Traced:
    views, links = [origin.view_of for origin in origins], dict(view.links)
    for writes, guesses in (link for other in views for link in other.links.items()):
        links[writes] = links.get(writes, guesses) | guesses
    alike = [other for other in views if other.first.dtype == view.first.dtype]
    grads = {(other.requires_grad, other.is_leaf) for other in alike} or {(False, True)}
    requires_grad, is_leaf = grads.pop() if len(grads) == 1 else (apart, False)
    narrowings = merged(other.narrowings for other in alike)
    kinds = {type(origin) for origin in origins}
    kind = kinds.pop() if len(kinds) == 1 else Traced
    return kind(replace(view, links=links, narrowings=narrowings, requires_grad=requires_grad, is_leaf=is_leaf))


def mark_as_parameter(tensor: Traced) -> None:
    """Makes `isinstance` take it for an `nn.Parameter`."""
    setattr(tensor, internals.PARAMETER_MARK, True)


def is_marked_as_parameter(tensor: Traced) -> bool:
    return internals.PARAMETER_MARK in vars(tensor)


def is_parameter(tensor: Traced) -> bool:
    view = tensor.view_of
    return is_marked_as_parameter(tensor) or (view.parent is None and isinstance(view.storage.real, torch.nn.Parameter))


def enforce(trace: Trace, assumption: Assumption | None) -> None:
    """Makes an assumption hold, by a limit on the inputs, or else raises its signal."""
    for part in assumption.ancestry() if assumption else ():
        if part.dense is not None:
            trace.observed.contiguous.add(part.dense)
        if part.violation is not None and (signal := part.violation()) is not None:
            raise trace.send(signal)


def new_view(
    trace: Trace,
    value: TorchValue,
    layout: Callable[[], Strides | None] | None = None,
    assumption: Assumption | None = None,
) -> View:
    return View(Storage(trace, value), value, value, layout=layout, assumption=assumption)


def view_of_real(storage: Storage, value: TorchValue, then: TorchValue | None) -> View:
    real = storage.real
    assert real is not None
    with internals.DisableTorchFunction():
        layout = None if real.is_contiguous() else partial(as_shape, real.stride())
        is_changed = ("requires_grad", id(real)) in storage.trace.lessons
        view = View(
            storage, value, then, layout=layout, requires_grad=FromEarlierCall() if is_changed else real.requires_grad
        )
        if not (real.requires_grad and storage.trace.b.tracks_gradients):
            return view
        return replace(view, mark=Mark(History(is_leaf=True), has_source=False))


def fresh(trace: Trace, value: TorchValue) -> Traced:
    return Traced(new_view(trace, value))
