"""Subscripts: reading and writing `x[...]`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.lowering.arguments import Number, reject
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.mutation import write_back
from anyshape._compiler.frontends.torch.lowering.ops.creation import tensor
from anyshape._compiler.frontends.torch.lowering.ops.views import select_entry, slice_dim
from anyshape._compiler.frontends.torch.lowering.table import Sharing, lowers
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, as_tensor
from anyshape._compiler.ir import recipes
from anyshape._compiler.ir.graph import Value
from anyshape._compiler.ir.sizes import Cond, Size, eq, maximum, size

_SEQUENCES = (list, tuple, range, np.ndarray)


def _is_mask(item: Any) -> bool:
    return isinstance(item, TorchValue) and item.dtype in (torch.bool, torch.uint8)


def _is_basic(item: Any) -> bool:
    if isinstance(item, TorchValue):
        return not item.rank and not _is_mask(item)
    return not isinstance(item, (bool, Cond, *_SEQUENCES))


def _items(index: Any) -> list[Any]:
    """PyTorch reads a short list as a tuple if it holds more than numbers."""
    if isinstance(index, tuple):
        return list(index)
    is_nested = isinstance(index, list) and len(index) < 32 and not all(isinstance(x, int | Size) for x in index)
    return index if is_nested else [index]


def _as_index(cx: Context, item: Any) -> TorchValue:
    """An empty list has no type of its own."""
    return tensor(cx, item, torch.int64 if isinstance(item, list | tuple | range) and not item else None)


def _apply_basic(cx: Context, x: TorchValue, index: Any) -> tuple[TorchValue, list[TorchValue | None]]:
    """The view that ints, slices and `None` give, and the tensors that index its dims."""
    items = [item if _is_basic(item) else _as_index(cx, item) for item in _items(index)]
    spans = [item.rank if _is_mask(item) else int(item is not None and item is not ...) for item in items]
    if sum(spans) > x.rank:
        reject(cx, f"too many indices for a tensor of rank {x.rank}")
    skipped, axis = x.rank - sum(spans), 0
    indices: list[TorchValue | None] = []
    for item in items:
        if item is ...:
            axis, indices, skipped = axis + skipped, indices + [None] * skipped, 0
        elif item is None or (_is_mask(item) and not item.rank):
            x, axis = x.unsqueeze(axis), axis + 1
            indices.append(None if item is None else item.reshape(1))
        elif isinstance(item, slice):
            x, axis = slice_dim(cx, x, axis, item.start, item.stop, 1 if item.step is None else item.step), axis + 1
            indices.append(None)
        elif _is_basic(item):
            x = select_entry(cx, x, axis, item)
        else:
            axis += item.rank if _is_mask(item) else 1
            indices.append(item)
    return x, indices


@dataclass(frozen=True)
class _Access:
    """Checked indices for adjacent axes, from `axis` on, of the tensor permuted by `order`."""

    order: list[int]
    axis: int
    indices: list[Value]


def _access(cx: Context, x: TorchValue, indices: Sequence[TorchValue | None]) -> _Access:
    found: dict[int, Value] = {}
    axis = 0
    for index in indices:
        if index is not None and _is_mask(index):
            mask = cx.b.conform(index.value, x.shape[axis : axis + index.rank], "the mask")
            found.update(enumerate(recipes.coordinates(cx.b, mask), axis))
            axis += index.rank
            continue
        if index is not None:
            if index.dtype.is_floating_point or axis >= x.rank:
                reject(cx, "these tensors cannot index this one")
            found[axis] = cx.b.checked_index(index.value, x.shape[axis], wrap=True)
        axis += 1
    if not found:
        raise Unsupported("indexing by no tensor")
    if max(found) - min(found) < len(found):
        return _Access(list(range(x.rank)), min(found), list(found.values()))
    return _Access([*found, *(axis for axis in range(x.rank) if axis not in found)], 0, list(found.values()))


@lowers("index _unsafe_index")
def index(cx: Context, input: TorchValue, indices: Sequence[TorchValue | None]) -> TorchValue:
    access = _access(cx, input, indices)
    return input.like(cx.b.gather(input.permute(*access.order).value, access.axis, *access.indices))


@lowers("index_put _unsafe_index_put _index_put_impl")
def index_put(
    cx: Context,
    input: TorchValue,
    indices: Sequence[TorchValue | None],
    values: TorchValue,
    accumulate: bool = False,
    unsafe: bool = False,
) -> TorchValue:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    values = values.to(input.dtype)
    if len(given) == 1 and _is_mask(given[0][1]) and values.elements == 1:  # needs no count of the mask
        axis, mask = given[0]
        shape = input.shape[axis : axis + mask.rank]
        mask = mask.like(cx.b.conform(mask.value, shape, "the mask")).reshape(
            *shape, *[1] * (input.rank - axis - mask.rank)
        )
        return mask.choose(input + values.reshape() if accumulate else values.reshape(), input)
    access = _access(cx, input, indices)
    combiner = ("max" if input.dtype == torch.bool else "add") if accumulate else None
    result = cx.b.scatter(input.permute(*access.order).value, access.axis, access.indices, values.value, combiner)  # type: ignore[arg-type]
    return input.like(result).permute(*map(access.order.index, range(input.rank)))


def _clamped(x: TorchValue, indices: Sequence[TorchValue | None]) -> list[TorchValue | None]:
    return [None if index is None else index.clamp(-n, n - 1) for index, n in zip(indices, x.shape, strict=False)]


@lowers("_unsafe_masked_index")
def masked_index(
    cx: Context, input: TorchValue, mask: TorchValue, indices: Sequence[TorchValue | None], fill: Number
) -> TorchValue:
    """Where the mask is false, an index may be out of range. An empty dim gets one entry of `fill` to read."""
    added = [
        size(0) if n >= len(indices) or indices[n] is None else maximum(1 - dim, 0) for n, dim in enumerate(input.shape)
    ]
    filler = as_tensor(cx.b, fill, input.dtype)
    x = input.like(cx.b.pad(input.value, [0] * input.rank, added, filler.value))
    return mask.choose(index(cx, x, _clamped(x, indices)), filler)


@lowers("_unsafe_masked_index_put_accumulate")
def masked_index_add(
    cx: Context, input: TorchValue, mask: TorchValue, indices: Sequence[TorchValue | None], values: TorchValue
) -> TorchValue:
    if cx.decide(eq(input.elements, 0)):
        return input
    return index_put(cx, input, _clamped(input, indices), mask.choose(values, values.full(0)), accumulate=True)


def _sharing(input: TorchValue, index: Any) -> Sharing:
    return "view" if all(map(_is_basic, _items(index))) else "never"


@lowers("Tensor.__getitem__", _sharing)
def get_item(cx: Context, input: TorchValue, subscript: Any) -> TorchValue:
    view, indices = _apply_basic(cx, input, subscript)
    return index(cx, view, indices) if any(x is not None for x in indices) else view.like(view.value)


@lowers("Tensor.__setitem__")
def set_item(cx: Context, input: TorchValue, subscript: Any, value: Number) -> None:
    view, indices = _apply_basic(cx, input, subscript)
    new = as_tensor(cx.b, value, input.dtype)
    is_advanced = any(x is not None for x in indices)
    room = index(cx, view, indices).rank if is_advanced and new.elements != 1 else 0 if is_advanced else view.rank
    new = new.squeeze(*range(new.rank - room))
    if is_advanced:
        new = index_put(cx, view, indices, new)
    cx.write(input, write_back(cx, input, lambda base: _apply_basic(cx, base, subscript)[0], new))
