"""Kept lists, tuples and deques that grow from call to call, held as `Rows` or else as a form for each length."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.state.trees import Leaf, Reader, Rows, Table, parts
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import (
    Fixed,
    Form,
    Irregular,
    NumberForm,
    Own,
    Record,
    TensorForm,
    common_form,
    leaves,
    with_leaves,
)
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.storing import store
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Lessons, Retrace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Kind, leaves_of
from anyshape._compiler.frontends.torch.lowering import torch_dtype
from anyshape._compiler.ir.graph import Rejected


class Lists:
    """The items of `Rows` are joined along one axis, or stacked. Each way is tried in turn, as a loop's styles are:
    a use that does not suit one, such as `torch.cat` along another axis, has the trace start over with the next.
    """

    def __init__(self) -> None:
        self._axes: dict[str, tuple[int | None, ...]] = {}  # by each growing list's name, the ways to try

    def styles(self, lessons: Lessons) -> dict[str, Any]:
        """By name, the first way to hold each list that has not failed. Lists with the same choices share a key."""
        untried = {name: [x for x in axes if (Rows, axes, x) not in lessons] for name, axes in self._axes.items()}
        return {name: (Rows, self._axes[name], axes[0]) for name, axes in untried.items() if axes}

    def reading(self, loaded: Table) -> Any:
        """The `collection` hook of a `Reader`, for a call that began with the state `loaded`."""
        lengths = {part.name: len(part.items) for part in parts(loaded) if isinstance(part, Table)}

        def collection(reader: Reader, items: Any, name: str) -> Rows | None:
            if type(items) not in (list, deque, tuple) or not items:
                return None
            if name not in self._axes and (splice_in(items) or 0 < lengths.get(name, 0) < len(items)):
                self._axes[name] = _axes(reader.ops, list(items))
            if style := self.styles(reader.ops.trace.lessons).get(name):
                return _rows(reader.ops, items, name, style)
            if splice := splice_in(items):
                raise splice.unroll()
            return None

        return collection


def _axes(ops: Operators, items: list[Any]) -> tuple[int | None, ...]:
    """The axes along which the items may differ, last first."""
    held = (leaf for item in items if isinstance(item, Splice) for leaf in leaves(item.form))
    spliced = [axis for leaf in held if isinstance(leaf, TensorForm) for axis in leaf.ragged]
    tensors = [leaf for item in items if not isinstance(item, Splice) for leaf in leaves_of(item)]
    if not all(isinstance(leaf, torch.Tensor) for leaf in tensors):
        return (None,)
    shapes = [ops.read(tensor).shape for tensor in tensors]
    varying = [axis for axis, dims in enumerate(zip(*shapes)) if len(set(dims)) > 1 or dims[0].constant is None]
    return (*sorted({*spliced, *varying}, reverse=True), None)


def _rows(ops: Operators, container: Any, name: str, style: Any) -> Rows:
    axis, trace, items = style[-1], ops.trace, list(container)
    plain = tuple if type(container) is tuple else getattr(splice_in(items), "plain", list)
    try:
        stored, numbers = store(ops, items), count()
        form = common_form(block.form for block in stored.blocks)
        held = (leaf for block in stored.blocks for leaf in leaves(block.form) if isinstance(leaf, TensorForm))
        if not _is_plain(form) or not leaves(form) or any(set(leaf.ragged) - {axis} for leaf in held):
            raise Irregular
        # The dims that must be equal are those of the first item.
        first = iter(leaves(stored.blocks[0].form))
        columns = stored.columns(with_leaves(form, lambda _: _held_along(next(first), axis, Own(next(numbers)))))
    except (Irregular, Rejected):
        raise trace.send(Retrace({style: UNROLLED})) from None
    stacks, parts_held = columns.stacks(), len(columns.parts)
    origins = tuple(tensor for stack in stacks for tensor in stack.origins)
    names = [name, *(f"{name}[:][{n}]" for n in range(1, parts_held)), f"{name}.lengths"]
    names += [f"{name}.lengths[{n}]" for n in range(1, len(stacks) - parts_held)]
    dtypes = (x.leaf.dtype if isinstance(x.leaf, TensorForm) else torch_dtype(x.leaf.stored) for x in stacks)
    kept = (
        Leaf(Kind(dtype, x.value.rank - dtype.is_complex), own, x.value, origins)
        for x, dtype, own in zip(stacks, dtypes, names)
    )
    return Rows(with_leaves(columns.form, _without_dims), tuple(kept), plain, style)


def _held_along(leaf: Any, axis: int | None, own: Own) -> Form:
    if isinstance(leaf, NumberForm) and axis is None:
        return NumberForm(leaf.plain, leaf.stored)
    if isinstance(leaf, NumberForm) or (axis is not None and axis >= len(leaf.shape)):
        raise Irregular
    return replace(leaf, shape=tuple(own if n == axis else dim for n, dim in enumerate(leaf.shape)), axis=axis or 0)


def _without_dims(leaf: Any) -> Form:
    is_tensor = isinstance(leaf, TensorForm)
    return replace(leaf, shape=tuple(x if isinstance(x, Own) else None for x in leaf.shape)) if is_tensor else leaf


def _is_plain(form: Form) -> bool:
    """A list among the items could be changed in place, which rows of a tensor would not show."""
    if isinstance(form, Record):
        return issubclass(form.kind, tuple) and all(map(_is_plain, form.fields))
    return isinstance(form, TensorForm | NumberForm) or (isinstance(form, Fixed) and isinstance(form.value, str | None))
