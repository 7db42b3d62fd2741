"""The torch functions that take a list of run-time length, or give one."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.columns import Columns, Stack, entry, retyped
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import (
    Choice,
    Dim,
    Fixed,
    Irregular,
    NumberForm,
    Own,
    Record,
    Sublist,
    TensorForm,
)
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Int,
    apply,
    is_operand,
    specialized,
    type_of,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED, answers, shape_of
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, sequence_of, whole
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice, length_of_list, splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.storing import store
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced, fresh, like_any, new_view
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.capture.symbolic.trees import NUMBER_TYPES, leaves_of
from anyshape._compiler.frontends.torch.lowering import TorchValue, as_size, torch_dtype
from anyshape._compiler.ir.graph import DType, Value
from anyshape._compiler.ir.sizes import Size, ceil_div, eq, maximum, size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators


@answers("__iter__")
def _iterate(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    return iter(x.unbind(0))


@answers("unbind")
def _unbind(ops: Operators, func: Any, input: torch.Tensor, dim: Any = 0) -> Any:
    shape, dim = shape_of(ops, input), specialized(dim)
    if not -len(shape) <= dim < len(shape) or shape[dim].constant is not None:
        return DECLINED
    return SymbolicSequence(ops.trace, shape[dim], lambda index: input.select(dim, index))


def _cutting(args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The tensor, how to cut it, and the dim. Each function has its own names for the first two."""
    named = sorted((key not in ("tensor", "input"), key) for key in kwargs.keys() - {"dim"})
    given = [*args, *(kwargs[key] for _, key in named), kwargs.get("dim", 0)]
    return given[0], given[1], specialized(given[2])


@answers("split, split_with_sizes")
def _split(ops: Operators, func: Any, *args: Any, **kwargs: Any) -> Any:
    b, (x, piece, dim) = ops.trace.b, _cutting(args, kwargs)
    if (listed := _spliced(ops, piece)) is not None:
        length, sizes = shape_of(ops, x)[dim], ops.read(torch.tensor(listed, dtype=torch.int64)).value
        runs = Columns.of(ops.trace, run := Sublist(tuple, Own(0), Fixed(None, None)), sizes.shape[0], [], [sizes])
        smallest = b.reduce("min", b.concat([sizes, b.full([1], 0, DType.i64)], 0), [0], keep=True)
        b.require((least := entry(b, smallest, size(0), None)) >= 0, "cannot split off ", least, " entries")
        total = runs.offset(run, runs.count)
        b.require(eq(total, length), "pieces that sum to ", total, " cannot split a dim of size ", length)

        def listed_piece(index: Any) -> Any:
            place = as_size(unwrap(index))
            return x.narrow(dim, wrap(ops.trace, runs.offset(run, place)), wrap(ops.trace, runs.dim(run.length, place)))

        return sequence_of(ops.trace, runs.count, listed_piece)
    return _even_pieces(ops, x, piece, dim, size(1)) if is_operand(piece) else DECLINED


def _even_pieces(ops: Operators, x: torch.Tensor, piece: Any, dim: int, if_empty: Size) -> Any:
    b, length, step = ops.trace.b, shape_of(ops, x)[dim], as_size(unwrap(piece))
    count = b.facts.simplify(maximum(ceil_div(length, maximum(step, 1)), 1))
    if if_empty != 1:
        count = b.facts.simplify(b.either(eq(length, 0), if_empty, count))
    if count.constant is not None:
        return DECLINED
    b.require((step > 0) | (eq(step, 0) & eq(length, 0)), "cannot split into pieces of ", step)

    def item(index: Any) -> Any:
        return x.narrow(dim, index * piece, apply(ops.trace, "min", piece, wrap(ops.trace, length) - index * piece))

    return SymbolicSequence(ops.trace, count, item)


@answers("chunk")
def _chunk(ops: Operators, func: Any, *args: Any, **kwargs: Any) -> Any:
    x, chunks, dim = _cutting(args, kwargs)
    if not isinstance(chunks, Int):
        return DECLINED
    ops.trace.b.require((count := as_size(chunks.expr)) > 0, "cannot cut a tensor into ", count, " chunks")
    return _even_pieces(ops, x, wrap(ops.trace, ceil_div(shape_of(ops, x)[dim], count)), dim, count)


@answers("tensor_split")
def _tensor_split(ops: Operators, func: Any, *args: Any, **kwargs: Any) -> Any:
    trace, (x, cuts, dim) = ops.trace, _cutting(args, kwargs)
    cuts = cuts if (listed := _spliced(ops, cuts)) is None else torch.tensor(listed, dtype=torch.int64)
    cuts = cuts.item() if isinstance(cuts, torch.Tensor) and not cuts.ndim else cuts
    length = wrap(trace, shape_of(ops, x)[dim])
    if isinstance(cuts, Int):
        trace.b.require((count := as_size(cuts.expr)) > 0, "cannot cut a tensor into ", count, " sections")

        def end(index: Any) -> Any:
            return index * (length // cuts) + apply(trace, "min", length % cuts, index)

    elif isinstance(cuts, torch.Tensor) and (count := shape_of(ops, cuts)[0] + 1).constant is None:
        ends = torch.cat([cuts.new_zeros(1), cuts, cuts.new_full([1], length)])

        def end(index: Any) -> Any:
            return ends[index].item()

    else:
        return DECLINED
    others = (slice(None),) * (dim % x.ndim)
    return SymbolicSequence(trace, count, lambda index: x[(*others, slice(end(index), end(index + 1)))])


@answers("tolist")
def _tolist(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    trace, shape = ops.trace, shape_of(ops, x)
    if all(dim.constant is not None for dim in shape):
        if (known := ops.concrete(x)) is None:
            return DECLINED
        with internals.DisableTorchFunction():
            return func(known)
    if shape[0].constant is not None or x.is_complex():
        rows = sequence_of(trace, shape[0], lambda index: ops.call(func, (x[index],), {}), list)
        return ops.collect(rows) if isinstance(rows, SymbolicSequence) else trace.journal.created(rows)
    plain = float if x.is_floating_point() else bool if x.dtype == torch.bool else int
    numbers = ops.read(x.to(torch_dtype(NUMBER_TYPES[plain]))).value

    def columns(values: Value) -> Columns:
        count, *inner = values.shape
        if not inner:
            return Columns.of(trace, form := NumberForm(plain, values.dtype), count, [Stack(form, values)])
        rows = columns(retyped(trace.b, values, (count * inner[0], *inner[1:])))
        return Columns.of(trace, Sublist(list, inner[0], rows.form), count, [rows])

    if (lesson := ("tolist", trace.b.source)) in trace.lessons:
        return trace.journal.created([ops.call(func, (x[index],), {}) for index in range(trace.specialize(shape[0]))])
    splice = Splice.of(columns(retyped(trace.b, numbers, shape)), Retrace({lesson: True}), lambda x, _: fresh(trace, x))
    return trace.journal.created([splice])


def _spliced(ops: Operators, items: Any) -> list[Any] | None:
    """A sequence of unknown length as a list that holds a `Splice`."""
    items = ops.collect(items) if isinstance(items, SymbolicSequence) else items
    return items if splice_in(items) else None


@contextmanager
def _or_unrolled(splice: Any) -> Iterator[None]:
    try:
        yield
    except Irregular:
        raise splice.unroll() from None


def _without_none(columns: Columns) -> Columns:
    """A list that began as `[None] * n` must have been filled by now."""
    if not isinstance(columns.form, Choice):
        return columns
    others = [part for part in columns.parts if not isinstance(part.form, Fixed)]
    if len(others) != 1:
        raise Irregular
    columns.trace.check(eq(others[0].count, columns.count), TypeError, "a list of tensors or numbers holds None")
    return others[0].with_count(columns.count)


def _hold_along(splice: Any, form: Any, axis: int) -> None:
    """Starts over if the items come from a kept list that is held in a way that keeps them from differing on `axis`."""
    may_be_derived = any(other != axis for other in form.ragged)
    for source in (splice, *(splice.trace.kept_splices if may_be_derived else ())):
        if axis in source.untried_axes:
            raise source.unroll()


def _tensors(ops: Operators, items: list[Any], dim: int | None) -> list[Any]:
    """The tensors, with one for all those of each `Splice`: stacked, or else concatenated along `dim`."""
    ops.trace.b.require(length_of_list(items) > 0, "expected a non-empty list of tensors")

    def together(columns: Columns, rank: int) -> Traced:
        form: Any = columns.form
        axis = None if dim is None or not form.ragged else dim % rank
        shape: list[Dim] = [
            Own(0) if place == axis else columns.dim(x, size(0)) for place, x in enumerate(form.shape)
        ]  # fmt: skip
        (stack,) = columns.with_count(columns.count).converted(replace(form, shape=tuple(shape), axis=axis or 0)).parts
        value = TorchValue(ops.trace.b, stack.value, form.dtype)
        tensor = like_any(new_view(ops.trace, value), stack.origins, Retrace())
        if dim is None or form.ragged:
            return tensor
        return tensor.movedim(0, dim % rank).flatten(dim % rank, dim % rank + 1)  # type: ignore[return-value]

    def rank_of(columns: Columns) -> int:
        form = columns.form
        if not isinstance(form, TensorForm):
            raise Irregular
        rank = len(form.shape) - form.dtype.is_complex
        if dim is not None and not -rank <= dim < rank:
            raise Irregular
        return rank

    with _or_unrolled(splice_in(items)):
        runs = {item: _without_none(item.columns()) for item in items if isinstance(item, Splice)}
        ranks = list(map(rank_of, runs.values()))
        for splice, rank in zip(runs, ranks):
            if dim is not None:
                _hold_along(splice, runs[splice].form, dim % rank)
        ragged: Any = (getattr(columns.form, "ragged", ()) for columns in runs.values())
        # Dims that must be equal are read from the first item, which a part of the list may lack.
        if any(own not in ([], [None if dim is None else dim % rank]) for own, rank in zip(ragged, ranks)):
            columns = _without_none(store(ops, items).columns())
            return [together(columns, rank_of(columns))]
    made = dict(zip(runs, map(together, runs.values(), ranks), strict=True))
    return [made[x] if isinstance(x, Splice) else x.unsqueeze(0) if dim is None else x for x in items]


@answers("stack")
def _stack(ops: Operators, func: Any, tensors: Any, dim: Any = 0, **kwargs: Any) -> Any:
    if kwargs.keys() - {"axis"} or (items := _spliced(ops, tensors)) is None:
        return DECLINED
    return torch.cat(_tensors(ops, items, None)).movedim(0, kwargs.get("axis", dim)).contiguous()


@answers("cat, concat, concatenate")
def _cat(ops: Operators, func: Any, tensors: Any, dim: Any = 0, **kwargs: Any) -> Any:
    if kwargs.keys() - {"axis"} or (items := _spliced(ops, tensors)) is None:
        return DECLINED
    dim = specialized(kwargs.get("axis", dim))
    return torch.cat(_tensors(ops, items, dim), dim)


def _concatenation(widen: Callable[[Any], Any], dim: Callable[[int], int]) -> Callable[..., Any]:
    """One of numpy's kind, which first gives its tensors enough dims."""

    def query(ops: Operators, func: Any, tensors: Any, **kwargs: Any) -> Any:
        if kwargs or (items := _spliced(ops, tensors)) is None:
            return DECLINED
        rows = whole(items)
        widened = ops.collect(SymbolicSequence(ops.trace, rows.length, lambda index: widen(rows.item(index))))
        return ops.call(torch.cat, (widened, dim(whole(widened)[0].ndim)), {})

    return query


answers("vstack, row_stack")(_concatenation(torch.atleast_2d, lambda rank: 0))
answers("hstack")(_concatenation(torch.atleast_1d, lambda rank: min(rank - 1, 1)))
answers("dstack")(_concatenation(torch.atleast_3d, lambda rank: 2))
answers("column_stack")(_concatenation(lambda x: x if x.ndim > 1 else x.reshape(x.numel(), 1), lambda rank: 1))


def _scalars(columns: Columns) -> Iterator[Stack]:
    """The stacks of the numbers and tensors in the items, at any depth."""
    for part in columns.parts:
        yield from _scalars(part) if isinstance(part, Columns) else [part]


def _inferred(kinds: list[type | torch.dtype]) -> torch.dtype:
    def dtype_of(kind: Any) -> torch.dtype:
        return torch.tensor(next(iter(kind)) if issubclass(kind, enum.Enum) else kind(1)).dtype

    with internals.DisableTorchFunction():
        return reduce(torch.promote_types, (x if isinstance(x, torch.dtype) else dtype_of(x) for x in kinds))


def as_array(columns: Columns, dtype: torch.dtype) -> Value:
    """Numbers in nested lists, with an axis for the items and one for each level of nesting."""
    b, count, form = columns.trace.b, columns.count, columns.form
    if isinstance(form, NumberForm | TensorForm):
        shape = () if isinstance(form, NumberForm) else form.shape
        if any(dim != 1 for dim in shape):
            raise Irregular
        own = form.dtype if isinstance(form, TensorForm) else None
        return TorchValue(b, retyped(b, columns.parts[0].value, (count,)), own).to(dtype).value
    if isinstance(form, Record) and issubclass(form.kind, list | tuple) and form.fields:
        return b.concat([b.unsqueeze(as_array(field, dtype), 1) for field in columns.fields()], 1)
    if isinstance(form, Sublist):
        length = form.length
        if isinstance(length, Own):
            lengths = b.concat([columns.column(length), b.full([1], 0, DType.i64)], 0)
            length = entry(b, lengths, size(0), 0)
        rows = as_array(columns.converted(replace(form, length=length)).parts[0], dtype)
        return retyped(b, rows, (count, length, *rows.shape[1:]))
    if not isinstance(form, Choice):
        raise Irregular
    if any(isinstance(option.item, Fixed) for option in form.fields):
        return as_array(_without_none(columns), dtype)
    options, places, passed = [as_array(part, dtype) for part in columns.parts], b.full([count], 0, DType.i64), size(0)
    for option, rows in zip(form.fields, options, strict=True):
        place = b.map("add", b.slice(columns.offsets(option), 0, 0, count), passed)
        places, passed = (
            b.map("add", places, b.map("mul", place, columns.column(option.length))),
            passed + rows.shape[0],
        )
    return b.gather(b.concat(options, 0), 0, places)


@answers("tensor, as_tensor")
def _tensor(ops: Operators, func: Any, data: Any, dtype: Any = None, **kwargs: Any) -> Any:
    data = ops.collect(data) if isinstance(data, SymbolicSequence) else data
    if (splice := next(_splices(data), None)) is None:
        types = [type_of(x) for x in leaves_of(data)] if dtype is None else []
        if any(issubclass(x, np.generic) for x in types) and not any(issubclass(x, torch.Tensor) for x in types):
            # Lowering would take numpy's scalars for Python's.
            return ops.call(func, (data,), kwargs | {"dtype": _inferred([*set(types)])})
        return DECLINED
    with _or_unrolled(splice):
        columns = store(ops, data).columns()
        values = as_array(columns, chosen := dtype or _dtype_of(columns))
    if dtype is None and chosen != torch.get_default_dtype() and ops.trace.decide(eq(values.type.elements, 0)):
        return ops.call(torch.zeros, ([wrap(ops.trace, dim) for dim in values.shape],), kwargs)  # no item gives a type
    return ops.call(func, (fresh(ops.trace, TorchValue(ops.trace.b, values, chosen)),), kwargs)


@answers("new_tensor")
def _new_tensor(ops: Operators, func: Any, x: torch.Tensor, data: Any, dtype: Any = None, **kwargs: Any) -> Any:
    if not isinstance(data, SymbolicSequence) and next(_splices(data), None) is None:
        return DECLINED
    return _tensor(ops, torch.tensor, data, dtype or x.dtype, **kwargs)


@answers("__getitem__, __setitem__")
def _indexed(ops: Operators, func: Any, x: torch.Tensor, key: Any, *value: Any) -> Any:
    """A list of ints or bools indexes as a tensor of them does. So does one of 0-d tensors, beside other indices."""
    kinds = (list, range, tuple) if type(key) is tuple else (list, range)  # a tuple alone has an index for each axis

    def part(item: Any) -> Any:
        if not isinstance(sequence := whole(item), SymbolicSequence) or sequence.plain not in kinds:
            return item
        if (items := _spliced(ops, item)) is None:
            return item
        with _or_unrolled(splice_in(items)):
            form = (columns := store(ops, items).columns()).form
            if not isinstance(form, NumberForm | TensorForm) or form.stored.is_float:
                raise Irregular
            if isinstance(form, TensorForm) and (form.dtype != torch.int64 or type(key) is not tuple):
                raise Irregular
            values = as_array(columns, dtype := torch_dtype(form.stored))
            if values.rank != 1:
                raise Irregular
        return fresh(ops.trace, TorchValue(ops.trace.b, values, dtype))

    given = key if type(key) is tuple else (key,)
    parts = tuple(map(part, given))
    return DECLINED if all(map(operator.is_, parts, given)) else ops.call(func, (x, parts, *value), {})


def _splices(data: Any) -> Iterator[Splice]:
    for item in data if type(data) in (list, tuple) else ():
        yield from [item] if isinstance(item, Splice) else _splices(item)


def _dtype_of(columns: Columns) -> torch.dtype:
    """Where ints and floats mix, it depends on which there are."""
    found = [(x.leaf.dtype if isinstance(x.leaf, TensorForm) else x.leaf.plain, x.value) for x in _scalars(columns)]
    if not (kinds := {kind for kind, _ in found}):
        raise Irregular
    if kinds == {int, float}:
        floats = sum((value.shape[0] for kind, value in found if kind is float), size(0))
        return _inferred([float if columns.trace.decide(floats > 0) else int])
    return _inferred([*kinds])
