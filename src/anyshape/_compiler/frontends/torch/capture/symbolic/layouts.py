"""Where eager puts an op's result: in new memory or in its argument's, with which strides, and on what assumption.

The graph has no strides. They are followed only because they decide whether `reshape`, `contiguous` and `to` copy, and
so whether a later write shows in another tensor. See `aliasing` for how an assumption about them is enforced.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic import strides
from anyshape._compiler.frontends.torch.capture.symbolic.aliasing import Assumption, assuming
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.strides import Strides
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import View, enforce, new_view
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal, Retrace, Trace
from anyshape._compiler.frontends.torch.lowering import Sharing, TorchValue
from anyshape._compiler.frontends.torch.lowering.table import is_pointwise, op_names
from anyshape._compiler.frontends.torch.lowering.tensor import parts_of
from anyshape._compiler.frontends.torch.lowering.widening import CASTS
from anyshape._compiler.ir.graph import Shape, Source
from anyshape._compiler.ir.sizes import Facts, Size, eq, size

# By `op_name`. Any other op gives a dense result if its operands' axes are in order, and an unknown layout if not.
_DENSE = op_names(
    "linear matmul mm bmm addmm baddbmm mv addmv embedding repeat tile masked_fill softmax log_softmax _softmax "
    "_log_softmax mvlgamma layer_norm cumsum cumprod gather index_select tril triu sum mean amax amin argmax argmin "
    "any all"
)
# These give a dense result unless their operands look channels-last, which only those of rank 4 and 5 can.
_PADS = op_names("pad constant_pad_nd")
_BY_FORMAT = _PADS | op_names("cat concat concatenate stack hstack vstack")
_NEVER_KNOWN = op_names(
    "einsum tensordot nonzero argwhere rot90 scaled_dot_product_attention lstm gru rnn_tanh rnn_relu inverse pinverse "
    "cholesky cholesky_solve cholesky_inverse triangular_solve quantile nanquantile stft istft svd qr geqrf orgqr "
    "ormqr lu_solve lu_unpack _lu_with_info matrix_exp vander"
)
# Lowered as copies, though for some arguments eager gives a view.
_MAY_SHARE = op_names("einsum sum_to_size conj_physical resolve_conj atleast_1d atleast_2d atleast_3d")
_KEEP_ORDER = CASTS | {"clone", "type_as", "tensor", "as_tensor"}
_FORMATS = {(torch.channels_last, 4): (0, 2, 3, 1), (torch.channels_last_3d, 5): (0, 2, 3, 4, 1)}


def axis_order(memory_format: Any, rank: int) -> Sequence[int] | None:
    """From the outermost in memory. None if the format is not one for tensors of this rank."""
    return range(rank) if memory_format == torch.contiguous_format else _FORMATS.get((memory_format, rank))


def of_new(trace: Trace, name: str, value: TorchValue, operands: Sequence[View], memory_format: Any) -> View:
    """A result in memory of its own."""
    shape, source = value.shape, trace.b.source
    if memory_format not in (None, torch.preserve_format):
        return new_view(trace, value, _layout(shape, _required_order(memory_format, shape)))
    if name in _MAY_SHARE and (name != "einsum" or len(operands) == 1):
        unsure = Assumption(violation=partial(unknown, name, source))
        links = {writes: guesses for view in operands for writes, guesses in view.links.items()}
        return replace(new_view(trace, value, assumption=unsure), links=links).with_alias_guess(
            partial(enforce, trace, unsure)
        )
    if not _has_order(shape) or name in _DENSE or name.startswith("new_"):
        return new_view(trace, value)
    if name in _NEVER_KNOWN or name.startswith(("linalg_", "fft_")) or name.endswith("_scatter"):
        return new_view(trace, value, assumption=Assumption(violation=partial(unknown, name, source)))
    ordered = [view for view in operands if _has_order(view.first.shape)]
    keeps_order = name in _KEEP_ORDER or name.endswith("_like") or is_pointwise(name)
    like = next((view for view in ordered if keeps_order and view.first.shape == shape), None)
    order = None if like is None or like.layout is None else strides.order_of(shape, like.strides)

    def violation() -> Refusal | None:
        is_followed = order is not None and like is ordered[0] and 0 not in (like.strides or ())
        is_dense = all(strides.is_in_order(view.first.shape, view.strides) for view in ordered)
        return None if is_followed or is_dense else unknown(name, source)

    if name in _BY_FORMAT and _allocates(trace.b.facts, name, shape, operands[0]):
        if len(shape) not in (4, 5):
            return new_view(trace, value)
        for view in (view for view in operands if view.layout is not None and view.first.rank == len(shape)):
            if strides.rules_out_channels_last(view.first.shape, view.strides, trace.b.facts):
                return new_view(trace, value, assumption=view.assumption)
    is_plain = all(view.layout is None for view in ordered)
    assumption = assuming((view.assumption for view in ordered), None if is_plain else violation)
    return new_view(trace, value, _layout(shape, order), assumption)


def of_shared(
    trace: Trace,
    name: str,
    value: TorchValue,
    parent: View,
    take: Callable[[TorchValue], TorchValue],
    sharing: Sharing,
    memory_format: Any,
) -> View:
    """A result that is a view of `parent`, or that is one only where the strides allow."""
    b, before, after = trace.b, parent.first.shape, value.shape

    @cache
    def followed() -> Strides | None:
        with trace.unlogged(), b.region():
            probe = b.parameter(parent.first.value.type)
            viewed, known = take(TorchValue(b, probe, parent.first.dtype)), parent.strides
            if known is not None and parent.first.dtype.is_complex:  # count in parts, as the value of pairs does
                known = (*(2 * stride for stride in known), size(1))
            if not viewed.dtype.is_complex:
                return strides.follow(probe, known, viewed.value)
            found = strides.follow(probe, known, parts_of(viewed)[0].value)
            return found and tuple(stride // 2 for stride in found)

    has_format = memory_format not in (None, torch.preserve_format)
    # Where eager cannot make a view it fails. That matters only to a model that catches the failure.
    if name in ("view", "view_as") and trace.catches(RuntimeError) and (known := parent.strides) is not None:
        is_possible = strides.reshaped(before, known, after, lambda x, y: trace.decide(eq(x, y))) is not None
        if not is_possible and not trace.decide(eq(value.elements, 0)):
            raise eager(RuntimeError("view size is not compatible with input tensor's size and stride"))
    if sharing == "view" and not has_format:
        return parent.derived(value, take, followed)
    order = _required_order(memory_format, after) if has_format else range(len(after))
    must_be_dense = name in ("contiguous", "ravel")
    if not must_be_dense and not has_format and strides.only_splits(before, after):
        return parent.derived(value, take, None if parent.layout is None else followed)

    site = "layout", b.source
    is_careful = site in trace.lessons
    unproved: list[Any] = []

    def equal(x: Size, y: Size | int) -> bool:
        """Sizes that may differ are taken to, until that is seen to matter."""
        if (cond := eq(x, y)).symbols and not is_careful:
            unproved.append(cond)
            return False
        return trace.decide(cond)

    def as_view() -> Strides | None:
        if (known := parent.strides) is None:
            return None
        if must_be_dense:
            is_dense = strides.is_dense(before, known, order if has_format else None, equal)
            return strides.dense_strides(after, order) if is_dense else None
        if has_format:
            return known if list(order) == list(strides.suggested_order(before, known, equal)) else None
        return strides.reshaped(before, known, after, equal)

    if parent.layout is None and not has_format:
        found: Strides | None = strides.dense_strides(after)
    else:
        found = as_view()
    facts, source = b.facts, b.source

    def violation() -> BaseException | None:
        if parent.strides is None:
            return unknown(name, source)
        return None if all(facts.simplify(cond).refuted for cond in unproved) else Retrace({site: True})

    assumption = assuming([parent.assumption], violation if found is None else None)
    if found is None:
        view = replace(new_view(trace, value, _layout(after, order)), links=parent.links)
    else:
        view = parent.derived(value, take, None if strides.is_dense(after, found) else lambda: found)
    view = replace(view, assumption=None if must_be_dense else assumption)
    return view if assumption is None else view.with_alias_guess(partial(enforce, trace, assumption))


def _allocates(facts: Facts, name: str, shape: Shape, first: View) -> bool:
    """Padding that adds nothing is a `clone` instead."""
    return name not in _PADS or any(facts.prove(new > old) for new, old in zip(shape, first.first.shape))


def _has_order(shape: Shape) -> bool:
    return sum(dim != 1 for dim in shape) > 1


def _required_order(memory_format: Any, shape: Shape) -> Sequence[int]:
    if (order := axis_order(memory_format, len(shape))) is None:
        raise RuntimeError(f"a tensor of rank {len(shape)} cannot have the format {memory_format}")
    return order


def _layout(shape: Shape, order: Sequence[int] | None) -> Callable[[], Strides] | None:
    return None if order is None or list(order) == sorted(order) else partial(strides.dense_strides, shape, order)


def unknown(name: str, source: Source | None) -> Refusal:
    return Refusal(
        f"what the model does depends on how PyTorch lays out the result of {name} in memory, which is not known:\n"
        f"  {source}\nTo compile it, call .clone(memory_format=torch.contiguous_format) on that result."
    )
