"""Writing through a view, as a new value for the tensor that it views."""

from __future__ import annotations

from collections.abc import Callable

from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.tensor import TorchValue, Unsupported, from_parts, parts_of
from anyshape._compiler.ir.graph import Value, ops
from anyshape._compiler.ir.recipes.slicing import replace_slice


def write_back(cx: Context, base: TorchValue, view: Callable[[TorchValue], TorchValue], new: TorchValue) -> TorchValue:
    """`base` after `view(base).copy_(new)`. `view` repeats the view ops on whatever tensor it is given."""
    b = cx.b
    viewed = view(base)
    if viewed.value.dtype != base.value.dtype:
        raise Unsupported("writing through a view of another dtype")
    new = new.to(viewed.dtype).broadcast(viewed.shape)
    update = new.value
    with b.region():
        probe = b.parameter(base.value.type)
        seen = view(base.like(probe))
        steps = _invertible_steps(probe, seen.value)
        conjugates = seen.dtype.is_complex and parts_of(seen)[1].value.op == ops.Map("neg")
    if base.dtype.is_complex and viewed.dtype.is_complex and steps != []:
        real, imag = parts_of(new)
        parts = zip(parts_of(base), (real, -imag if conjugates else imag), strict=True)
        return from_parts(*(write_back(cx, old, view, part) for old, part in parts))
    if steps is None:
        where = view(cx.iota(base.elements).reshape(*base.shape))
        return base.like(
            b.reshape(b.scatter(b.reshape(base.value, [base.elements]), 0, [where.value], update), base.shape)
        )
    parents = [base.value]
    for op in steps[:-1]:
        parents.append(b.emit(op, parents[-1]))
    for op, parent in zip(reversed(steps), reversed(parents)):
        if isinstance(op, ops.Slice):
            update = replace_slice(b, parent, op.axis, op.start, op.step, update)
        elif isinstance(op, ops.Transpose):
            update = b.transpose(update, [op.order.index(axis) for axis in range(parent.rank)])
        update = b.reshape(update, parent.shape)
    return base.like(update)


def _invertible_steps(start: Value, end: Value) -> list[ops.Reshape | ops.Transpose | ops.Slice] | None:
    steps: list[ops.Reshape | ops.Transpose | ops.Slice] = []
    while end is not start:
        if not isinstance(end.op, ops.Reshape | ops.Transpose | ops.Slice):
            return None
        steps.insert(0, end.op)
        (end,) = end.inputs
    return steps
