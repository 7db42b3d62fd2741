"""Sparse tensors, as their entries' positions and values. None is made dense unless the model asks for that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import torch

from anyshape._compiler.frontends.torch.capture.composed.dispatch import Call, Composed, makes
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import is_operand, unwrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.lowering import as_cond

aten = torch.ops.aten

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


class Sparse(Composed):
    """`places` is `[sparse dims, entries]` in any layout, and `entries` has a row for each.

    `is_merged` says whether eager's tensor is coalesced. It is None after an op that leaves that, and the order of
    the entries, open.
    """

    noun, remedy = "sparse", "call .to_dense() first, or work on its indices and values"

    def __init__(
        self, ops: Operators, places: Any, entries: Any, dims: Sequence[Any], form: torch.layout, is_merged: bool | None
    ) -> None:
        super().__init__(ops)
        self.places, self.entries, self.dims, self.form, self.is_merged = places, entries, tuple(dims), form, is_merged

    @classmethod
    def of(cls, ops: Operators, real: torch.Tensor) -> Self | None:
        if real.layout not in (COO, CSR, CSC) or (real.layout != COO and real.dim() != 2):
            return None
        if real.layout == COO:
            return cls(ops, aten._indices(real), aten._values(real).detach(), real.shape, COO, real.is_coalesced())
        rows = real if real.layout == CSR else real.t()
        counts = rows.crow_indices().diff()
        places = torch.stack([torch.arange(len(counts)).repeat_interleave(counts), rows.col_indices().long()])
        return cls(
            ops, places if rows is real else places.flip(0), real.values().detach(), real.shape, real.layout, True
        )

    @property
    def sparse_dims(self) -> tuple[Any, ...]:
        return self.dims[: self.places.shape[0]]

    def holding(self, entries: Any, *, is_view: bool = False) -> Sparse:
        return Sparse(
            self.ops, self.places if is_view else self.places.clone(), entries, self.dims, self.form, self.is_merged
        )

    def flat_places(self, axes: Sequence[int]) -> Any:
        """Counted row-major over some of the sparse axes."""
        flat = self.places[axes[0]] if axes else self.places.new_zeros(self.places.shape[1])
        for axis in axes[1:]:
            flat = flat * self.dims[axis] + self.places[axis]
        return flat

    def merged(self, form: torch.layout | None = None) -> Sparse:
        """With one entry for each place, in the order of that layout."""
        form = form or self.form
        if self.is_merged and (form == CSC) == (self.form == CSC):
            return Sparse(self.ops, self.places, self.entries, self.dims, form, True)
        axes = [1, 0] if form == CSC else range(len(self.sparse_dims))
        distinct, owners = torch.unique(self.flat_places(axes), return_inverse=True)
        count = distinct.shape[0]
        places = self.places.new_zeros(len(axes), count).index_copy(1, owners, self.places)
        return Sparse(self.ops, places, _summed(self.entries, owners, count), self.dims, form, True)


def _summed(rows: Any, owners: Any, count: Any) -> Any:
    return rows.new_zeros(count, *rows.shape[1:]).index_add(0, owners, rows)


def _rows_of(starts: Any, count: Any) -> Any:
    """Of each entry, from where each row starts."""
    return _summed(torch.ones_like(starts[1:]), starts[1:], count + 1)[:count].cumsum(0)


def _starts_of(rows: Any, count: Any) -> Any:
    return _summed(torch.ones_like(rows), rows + 1, count + 1).cumsum(0)


def _require(call: Call, holds: Any, message: str) -> None:
    call.ops.trace.check(
        as_cond(unwrap(holds.item() if isinstance(holds, torch.Tensor) else holds)), RuntimeError, message
    )


def _checked(call: Call, x: Sparse) -> Sparse:
    """PyTorch leaves this to the caller, and may then read outside its memory."""
    _require(call, x.places.shape[1] == x.entries.shape[0], "a sparse tensor needs as many indices as values")
    for axis, dim in enumerate(x.sparse_dims):
        _require(
            call, ((x.places[axis] >= 0) & (x.places[axis] < dim)).all(), "an index of a sparse tensor is out of range"
        )
    return x


def _extent(indices: Any) -> Any:
    return torch.cat([indices + 1, indices.new_zeros(1)]).max().item()


@makes("sparse_coo_tensor")
def from_coordinates(
    call: Call, indices: Any, values: Any, size: Any = None, *, dtype: Any = None, is_coalesced: Any = None, **_: Any
) -> Sparse:
    places, entries = torch.as_tensor(indices).long(), torch.as_tensor(values, dtype=dtype)
    dims = [*(_extent(row) for row in places), *entries.shape[1:]] if size is None else size
    return _checked(call, Sparse(call.ops, places, entries, dims, COO, bool(is_coalesced)))


@makes("sparse_csr_tensor")
def _from_rows(
    call: Call, crow_indices: Any, col_indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **_: Any
) -> Any:
    starts, columns = (torch.as_tensor(x).long() for x in (crow_indices, col_indices))
    entries = torch.as_tensor(values, dtype=dtype)
    if starts.dim() != 1 or entries.dim() != 1:
        return DECLINED
    count, dims = columns.shape[0], size or (starts.shape[0] - 1, _extent(columns))
    _require(call, starts.shape[0] == dims[0] + 1, "a CSR tensor needs one more row index than it has rows")
    is_rising = (starts[0] == 0) & (starts[-1] == count) & (starts.diff() >= 0).all()
    _require(call, is_rising, "the row indices of a CSR tensor must rise from 0 to its number of values")
    rows = _rows_of(starts, count)
    return _checked(call, Sparse(call.ops, torch.stack([rows, columns]), entries, dims, CSR, True))


@makes("to_sparse to_sparse_coo to_sparse_csr to_sparse_csc")
def _to_sparse(call: Call, x: Any, *, layout: Any = None) -> Any:
    form = layout or {"csr": CSR, "csc": CSC}.get(call.function.__name__[-3:], COO)
    if form not in (COO, CSR, CSC) or (form != COO and x.dim() != 2) or not x.dim():
        return DECLINED
    if not isinstance(x, Sparse):
        places = x.nonzero().T
        x = Sparse(call.ops, places, x[tuple(places)], x.shape, COO, True)
    if x.form == form:
        return x
    return Sparse(call.ops, x.places, x.entries, x.dims, COO, None) if x.form == CSC and form == COO else x.merged(form)


_ABOUT: dict[str, Any] = {
    "shape": lambda x: torch.Size(x.dims),
    "size": lambda x, dim=None: torch.Size(x.dims) if dim is None else x.dims[dim],
    "len": lambda x: x.dims[0],
    **dict.fromkeys(["dim", "ndim", "ndimension"], lambda x: len(x.dims)),
    "numel": lambda x: math.prod(x.dims),
    "layout": lambda x: x.form,
    "is_sparse": lambda x: x.form == COO,
    "is_sparse_csr": lambda x: x.form == CSR,
    "sparse_dim": lambda x: len(x.sparse_dims),
    "dense_dim": lambda x: x.entries.dim() - 1,
    "is_coalesced": lambda x: DECLINED if x.is_merged is None else x.is_merged or x.entries.shape[0] < 2,
    "_nnz": lambda x: DECLINED if x.is_merged is None else x.entries.shape[0],
    "_indices": lambda x: DECLINED if x.is_merged is None else x.places,
    "_values": lambda x: DECLINED if x.is_merged is None else x.entries.detach(),
    "col_indices": lambda x: x.places[1] if x.form == CSR else DECLINED,
    "row_indices": lambda x: x.places[0] if x.form == CSC else DECLINED,
    "coalesce": Sparse.merged,
}
for _name, _answer in _ABOUT.items():
    Sparse.handles(_name)(lambda call, x, *args, _answer=_answer, **kwargs: _answer(x, *args, **kwargs))


@Sparse.handles("dtype device requires_grad is_floating_point is_complex is_cpu is_cuda is_meta is_nested is_quantized")
def _as_its_values(call: Call, x: Sparse) -> Any:
    return call.again(x.entries)


@Sparse.handles("indices values")
def _parts(call: Call, x: Sparse) -> Any:
    if x.is_merged is None:
        return DECLINED
    if not x.is_merged:
        _require(call, x.entries.shape[0] < 2, "a sparse tensor must be coalesced first")
    return x.places if call.function.__name__ == "indices" else x.entries


@Sparse.handles("crow_indices ccol_indices")
def _starts(call: Call, x: Sparse) -> Any:
    axis = int(x.form == CSC)
    return _starts_of(x.places[axis], x.dims[axis])


@makes("_convert_indices_from_coo_to_csr")
def _compressed(call: Call, rows: Any, size: Any, *, out_int32: bool = False) -> Any:
    _require(call, (rows.diff() >= 0).all() & (rows >= 0).all(), "row indices must be sorted to be compressed")
    return _starts_of(rows, size).to(torch.int32 if out_int32 else torch.int64)


@Sparse.handles("_coalesced")
def _take_as_merged(call: Call, x: Sparse, coalesced: bool) -> Any:
    if x.is_merged is None:
        return DECLINED
    call.ops.trace.journal.touch(x)
    x.is_merged = coalesced
    return x


@Sparse.handles("to float double half bfloat16 long int cpu clone detach neg")
def _of_its_values(call: Call, x: Any, *args: Any, **kwargs: Any) -> Any:
    if call.is_in_place or not isinstance(x, Sparse):
        return DECLINED
    entries = call.again(x.entries, *args, **kwargs)
    new, old = (call.ops.lift(values).view_of.storage for values in (entries, x.entries))
    return x.holding(entries, is_view=new is old)


@Sparse.handles("abs sqrt square relu tanh sin sign log1p expm1")
def _of_each_value(call: Call, x: Sparse) -> Any:
    return DECLINED if call.is_in_place or call.function.__name__ == "__bool__" else _of_its_values(call, x.merged())


@Sparse.handles("mul div")
def _scaled(call: Call, x: Any, other: Any) -> Any:
    is_division = "div" in call.function.__name__
    if not isinstance(x, Sparse) and not is_division:
        x, other = other, x
    if call.is_in_place or not isinstance(x, Sparse) or isinstance(other, Sparse):
        return DECLINED
    if is_operand(other) or not other.dim():
        return x.holding(x.entries / other if is_division else x.entries * other)
    if is_division or other.dim() > len(x.dims):
        return DECLINED
    product = x.entries * other.expand(x.dims)[tuple(x.places)]
    return Sparse(call.ops, x.places, product, x.dims, x.form, x.is_merged or None)


@Sparse.handles("add sub")
def _added(call: Call, x: Any, other: Any, *, alpha: Any = 1) -> Any:
    if call.is_in_place or not isinstance(other, Sparse):
        return DECLINED
    entries = other.entries * (-alpha if "sub" in call.function.__name__ else alpha)
    if not isinstance(x, Sparse):
        return x + _to_dense(call, other.holding(entries))
    for mine, theirs in zip(x.dims, other.dims, strict=True):
        _require(call, mine == theirs, "sparse tensors of different shapes cannot be added")
    both = Sparse(
        call.ops, torch.cat([x.places, other.places], 1), torch.cat([x.entries, entries]), x.dims, x.form, None
    )
    return both.merged() if x.form != COO else both


@Sparse.handles("t mT transpose")
def _transposed(call: Call, x: Sparse, dim0: int = -2, dim1: int = -1) -> Any:
    order, first, second = list(range(len(x.dims))), dim0 % len(x.dims), dim1 % len(x.dims)
    if call.is_in_place or max(first, second) >= (count := len(x.sparse_dims)):
        return DECLINED
    if first == second:
        return x
    order[first], order[second] = second, first
    form, dims = {COO: COO, CSR: CSC, CSC: CSR}[x.form], [x.dims[axis] for axis in order]
    entries = x.entries.clone() if form == COO else x.entries  # only the compressed layouts give a view
    return Sparse(call.ops, x.places[order[:count]], entries, dims, form, x.is_merged and form != COO)


@Sparse.handles("T")
def _reversed(call: Call, x: Sparse) -> Any:
    return _transposed(call, x) if len(x.dims) <= 2 else DECLINED


@Sparse.handles("to_dense")
def _to_dense(call: Call, x: Sparse) -> Any:
    return x.entries.new_zeros(x.dims).index_put(tuple(x.places), x.entries, accumulate=True)


makes("to_dense")(lambda call, x: x)


@Sparse.handles("sum _sparse_sum")
def _sum(call: Call, x: Sparse, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    entries, count = x.entries.to(dtype or x.entries.dtype), len(x.sparse_dims)
    if dim is None:
        return entries.sum()
    axes = {axis % len(x.dims) for axis in (dim if isinstance(dim, list | tuple) else [dim])}
    if not axes or max(axes) >= count or not entries.is_floating_point():
        return DECLINED
    if keepdim:
        places = x.places * torch.tensor([[axis not in axes] for axis in range(count)])
        dims = [1 if axis in axes else length for axis, length in enumerate(x.dims)]
        return Sparse(call.ops, places, entries, dims, x.form, None).merged()
    if not (kept := [axis for axis in range(count) if axis not in axes]):
        return entries.sum(0)
    dims = [length for axis, length in enumerate(x.dims) if axis not in axes]
    return Sparse(call.ops, x.places[kept], entries, dims, COO, None).merged()


@Sparse.handles("_sparse_softmax")
def _softmax(call: Call, x: Sparse, dim: int) -> Any:
    """Over the entries that there are."""
    x = x.merged()
    if len(x.dims) != 2 or len(x.sparse_dims) != 2:
        return DECLINED
    lines, count = x.places[1 - dim % 2], x.dims[1 - dim % 2]
    peaks = x.entries.new_full([count], -math.inf).scatter_reduce(0, lines, x.entries.detach(), "amax")
    powers = (x.entries - peaks[lines]).exp()
    return x.holding(powers / _summed(powers, lines, count)[lines])


@Sparse.handles("mm spmm matmul mv bmm _sparse_mm")
def _product(call: Call, left: Any, right: Any, reduce: str = "sum") -> Any:
    """Each entry adds a multiple of one row of the dense matrix to one row of the result."""
    if call.is_reflected:
        left, right = right, left
    if isinstance(left, Sparse) and isinstance(right, Sparse):
        raise call.refuse("a product of two sparse tensors", "multiply by one after the other")
    if isinstance(right, Sparse):
        if len(right.dims) != 2 or not left.dim():
            return DECLINED
        flipped = Sparse(call.ops, right.places.flip(0), right.entries, right.dims[::-1], COO, None)
        rows = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
        return _rows_times(call, flipped, rows.T, "sum").T.reshape(*left.shape[:-1], right.dims[1]).contiguous()
    if left.entries.dim() != 1 or len(left.dims) not in (2, 3) or not right.dim():
        return DECLINED
    if len(left.dims) == 3:
        (batch, count, depth), places = left.dims, torch.stack([left.flat_places([0, 1]), left.flat_places([0, 2])])
        _require(call, (right.shape[0] == batch) & (right.shape[1] == depth), "these tensors cannot be multiplied")
        blocks = Sparse(call.ops, places, left.entries, (batch * count, batch * depth), COO, None)
        return _rows_times(call, blocks, right.flatten(0, 1), reduce).unflatten(0, (batch, count))
    if right.dim() == 1:
        return _rows_times(call, left, right[:, None], reduce)[:, 0]
    return _rows_times(call, left, right, reduce)


def _rows_times(call: Call, matrix: Sparse, dense: Any, reduce: str) -> Any:
    if matrix.entries.dtype != dense.dtype:
        raise eager(RuntimeError(f"cannot multiply a sparse tensor of {matrix.entries.dtype} by one of {dense.dtype}"))
    _require(call, matrix.dims[1] == dense.shape[-2], "these matrices cannot be multiplied")
    terms = dense.index_select(-2, matrix.places[1]) * matrix.entries[:, None]
    zeros = dense.new_zeros(*dense.shape[:-2], matrix.dims[0], dense.shape[-1])
    if reduce == "sum":
        return zeros.index_add(-2, matrix.places[0], terms)
    combiner = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    return zeros.index_reduce(-2, matrix.places[0], terms, combiner, include_self=False)


@Sparse.handles("addmm _sparse_addmm addmv")
def _added_product(call: Call, term: Any, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if call.is_in_place or isinstance(term, Sparse) or (product := _product(call, left, right)) is DECLINED:
        return DECLINED
    return product * alpha if beta == 0 else term * beta + product * alpha


@Sparse.handles("linear")
def _linear(call: Call, input: Any, weight: Any, bias: Any = None) -> Any:
    product = _product(call, input, weight.t())
    return product if bias is None or product is DECLINED else product + bias
