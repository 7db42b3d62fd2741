"""What a model keeps from one call to the next: tensors that it writes to, and attributes that it reads and sets."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.containers import leaves_of
from anyshape._compiler.frontends.torch.capture.dependence import affected
from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter
from anyshape._compiler.frontends.torch.capture.symbolic.merging import ABSENT
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number, is_number, kind_of, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.queries import shape_of
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, Traced, View, fresh
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES
from anyshape._compiler.frontends.torch.lowering import Tensor, graph_dtype
from anyshape._compiler.ir.graph import Source, State, TensorType, Value, as_shape, ops
from anyshape._compiler.ir.sizes import Symbol, eq, size
from anyshape._errors import CompileError


@dataclass
class Kept:
    """A tensor or a number as it is before the first call. If the model rebinds it, `home` has its owner and name."""

    first: Any
    home: tuple[Any, str] | None = None
    growing: int | None = None


@dataclass
class Rebinding:
    owner: Any
    name: str
    first: Any
    last: Any
    source: Source | None


@dataclass
class Memory:
    """Grows as traces find more. Tensors go by id, and numbers by their owner's id and their name."""

    kept: dict[Any, Kept] = field(default_factory=dict)
    found: dict[Any, Kept] = field(default_factory=dict)

    def declare(self, py: Interpreter, names: dict[int, str]) -> tuple[list[State], list[Value]]:
        """Adds a graph parameter for each state, and has the trace read tensors from theirs."""
        b, states, values = py.trace.b, [], []
        for index, kept in enumerate(self.kept.values()):
            name = names.get(id(kept.first)) or (kept.home[1] if kept.home else f"state_{index}")
            if not isinstance(kept.first, torch.Tensor):
                dtype = NUMBER_TYPES[type(kept.first)]
                states.append(State(name, np.array(kept.first, dtype.numpy)))
                values.append(b.parameter(TensorType(dtype, ())))
                continue
            with py.ops.suspended():
                first, shape = kept.first.detach(), as_shape(kept.first.shape)
                dtype = graph_dtype(first.dtype)
                initial = np.array(
                    (first.float() if first.is_floating_point() and first.itemsize < 4 else first).numpy(), order="C"
                )
                if kept.growing is not None:
                    shape = ops.with_dim(shape, kept.growing, size(Symbol(f"length_{index}")))
                states.append(State(name, None if kept.growing is not None else initial, kept.growing))
                values.append(b.parameter(TensorType(dtype, shape)))
                value = Tensor(b, values[-1], first.dtype)
                storage = Storage(py.trace, value, kept.first)
                py.ops.lifted[id(kept.first)] = kept.first, Traced(View(storage, value, value), is_new=False)
        return states, values

    def begin_call(self, py: Interpreter, values: list[Value]) -> None:
        for kept, value in zip(self.kept.values(), values, strict=True):
            if kept.home is not None and not isinstance(kept.first, torch.Tensor):
                py.set_attribute(*kept.home, wrap(py.trace, py.trace.b.item(value)))

    def end_call(self, py: Interpreter, values: list[Value]) -> tuple[Traced, ...]:
        """The new value of each state."""
        b, updates = py.trace.b, []
        for kept, value in zip(self.kept.values(), values, strict=True):
            last = kept.first if kept.home is None else getattr(*kept.home)
            if is_number(last) and kind_of(last) is type(kept.first):
                new = Tensor(b, b.scalar(unwrap(last), value.dtype))
            elif isinstance(last, torch.Tensor) and _change(py, kept.first, last) in ((), (kept.growing,)):
                new = py.ops.read(last)
                dims = (
                    value.shape
                    if kept.growing is None
                    else ops.with_dim(value.shape, kept.growing, new.shape[kept.growing])
                )
                new = new.like(b.reshape(new.value, dims))
            else:
                assert kept.home is not None
                raise _unkept(kept.home[1], py.attributes_set[id(kept.home[0]), kept.home[1]][1])
            updates.append(fresh(py.trace, new))
        return tuple(updates)

    def notice(self, py: Interpreter, rebindings: list[Rebinding], inputs: list[Value]) -> None:
        """Sorts the attributes that a call has set into state and mere caches, which each call can do without."""
        found: dict[Any, Kept] = {}
        caching = set()
        for change in rebindings:
            first, last, home = change.first, change.last, (change.owner, change.name)
            if id(first) in self.kept and self.kept[id(first)].home is not None:
                continue
            if isinstance(first, torch.Tensor) and isinstance(last, torch.Tensor):
                axes = _change(py, first, last)
                if axes == () or (
                    axes is not None
                    and len(axes) == 1
                    and 0 in first.shape[axes[0] :][:1]
                    and _has_data(py, last, inputs)
                ):
                    found[id(first)] = Kept(first, home, axes[0] if axes else None)
                    continue
            if type(first) in NUMBER_TYPES and is_number(last) and kind_of(last) is type(first):
                if isinstance(last, Number) or last != first:
                    found[id(change.owner), change.name] = Kept(first, home)
            elif _has_data(py, last, inputs):
                raise _unkept(change.name, change.source)
            elif any(isinstance(leaf, torch.Tensor) for leaf in leaves_of(last)):
                caching.add(id(change.owner))
        for key, kept in found.items():
            if not isinstance(key, tuple) or key[0] not in caching:  # such a number tells how much is cached
                self.found.setdefault(key, kept)

    def learn(
        self,
        py: Interpreter,
    ) -> bool:
        """Takes up what a trace has found, and says if it is news."""
        for key, (tensor, _) in py.ops.written.items():
            if not py.journal.birth(tensor):
                self.found.setdefault(key, Kept(tensor))
        # A lone flag marks some set-up as done, which is as well done in every call.
        if all(type(kept.first) is bool for kept in (self.kept | self.found).values()):
            self.found.clear()
        news = {key: kept for key, kept in self.found.items() if key not in self.kept}
        news |= {key: x for key, x in self.found.items() if x.home and key in self.kept and not self.kept[key].home}
        self.kept, self.found = self.kept | news, {}
        for key in news.keys() & py.ops.written.keys():
            _check_alone(py, *py.ops.written[key])
        return bool(news)


def rebound(py: Interpreter) -> list[tuple[Any, str, Any, Source | None]]:
    """The attributes of lasting objects that the trace has set, with their values now."""
    owners = ((owner, name, source) for (_, name), (owner, source) in py.attributes_set.items())
    return [(x, name, getattr(x, name, ABSENT), at) for x, name, at in owners if not py.journal.birth(x)]


def _change(py: Interpreter, first: torch.Tensor, last: torch.Tensor) -> tuple[int, ...] | None:
    """The axes along which two tensors may differ in length, or None if they differ in more than that."""
    before, after = shape_of(py.ops, first), shape_of(py.ops, last)
    if first.dtype != last.dtype or len(before) != len(after):
        return None
    return tuple(axis for axis, dims in enumerate(zip(before, after)) if py.trace.b.known(eq(*dims)) is not True)


def _has_data(py: Interpreter, held: Any, inputs: list[Value]) -> bool:
    values = {leaf.view_of.first.value for leaf in leaves_of(held) if isinstance(leaf, Traced)}
    return bool(values) and not values.isdisjoint(affected(py.trace.b.nodes_in_scope(), inputs, lambda _: False))


def _check_alone(py: Interpreter, tensor: torch.Tensor, source: Source | None) -> None:
    def memory(x: torch.Tensor) -> Any:
        return x.detach().view(-1)[:0].numpy() if x.itemsize < 4 and x.is_floating_point() else x.detach().numpy()

    for other, _ in py.ops.lifted.values():
        same_block = other is not tensor and other.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
        if same_block and np.shares_memory(memory(tensor), memory(other)):
            raise CompileError(
                f"the model writes to a tensor that shares its memory with another of its tensors:\n  {source}\n"
                "To compile it, keep one of them, and take the other from it as a view in each call."
            )


def _unkept(name: str, source: Source | None) -> CompileError:
    return CompileError(
        f"the model keeps '{name}' from one call to the next, and its type or shape changes:\n  {source}\n"
        "To compile it, start it as a buffer of its final shape, or pass it in and return it."
    )
