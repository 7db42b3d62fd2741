"""Kept lists, tuples and deques that grow from call to call, held as `Rows` or else as a form for each length."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.state.trees import Leaf, Reader, Rows, Table, parts
from anyshape._compiler.frontends.torch.capture.symbolic.appending import Irregular, ItemType, Stacker, tensors_in
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED, Splice, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Lessons, Retrace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import Kind, form_of, leaves_of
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
    spliced = [axis for item in items if isinstance(item, Splice) for axis in item.axes if axis is not None]
    tensors = [leaf for item in items if not isinstance(item, Splice) for leaf in leaves_of(item)]
    if not all(isinstance(leaf, torch.Tensor) for leaf in tensors):
        return (None,)
    shapes = [ops.read(tensor).shape for tensor in tensors]
    varying = [axis for axis, dims in enumerate(zip(*shapes)) if len(set(dims)) > 1 or dims[0].constant is None]
    return (*sorted({*spliced, *varying}, reverse=True), None)


def _rows(ops: Operators, container: Any, name: str, style: Any) -> Rows:
    axis, trace, items = style[-1], ops.trace, list(container)
    plain = tuple if type(container) is tuple else getattr(splice_in(items), "plain", list)
    forms = [item.form if isinstance(item, Splice) else form_of(ops, item) for item in items]
    form, kinds = forms[0], leaves_of(forms[0])
    axes = (axis,) * len(kinds)
    try:
        fits = axis is None or all(axis < (kind.rank or 0) for kind in kinds)
        if not (fits and kinds and _is_hashable(form)) or any(other != form for other in forms):
            raise Irregular
        values = Stacker(ops, ItemType(form, (), axes)).joined(items)
    except (Irregular, Rejected):
        raise trace.send(Retrace({style: UNROLLED})) from None
    origins = tuple(tensor for item in items for tensor in tensors_in(item))
    dtypes = [*(kind.dtype for kind in kinds), torch.int64]
    names = [name, *(f"{name}[:][{n}]" for n in range(1, len(kinds))), f"{name}.lengths"]
    stacks = (Leaf(Kind(dtype, x.rank), own, x, origins) for x, dtype, own in zip(values, dtypes, names, strict=False))
    return Rows(form, axes, tuple(stacks), plain, style)


def _is_hashable(form: Any) -> bool:
    """A list among the items could be changed in place, which rows of a tensor would not show."""
    return all(map(_is_hashable, form)) if isinstance(form, tuple) else not isinstance(form, list)
