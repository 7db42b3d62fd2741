"""The stand-ins for a call's inputs, and the model's questions about which objects those are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.symbolic.aliasing import Assumption
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Bool, Int, Number
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace
from anyshape._compiler.frontends.torch.lowering.widening import narrowings_of
from anyshape._format.containers import CONTAINERS

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.arguments import Arguments

# What else the runtime takes for a number of each type.
_ACCEPTED: dict[type, dict[str, type]] = {
    float: {"int": int, "bool": bool, "numpy": np.float32, "tensor": torch.Tensor, "array": np.ndarray},
    int: {"bool": bool, "numpy": np.int64, "tensor": torch.Tensor, "array": np.ndarray},
    bool: {"int": int, "numpy": np.bool_, "tensor": torch.Tensor, "array": np.ndarray},
}


def as_inputs(trace: Trace, arguments: Arguments, leaves: Sequence[Any]) -> list[Any]:
    """The leaves of a call, one for each slot, with each tensor marked as coming from the caller."""
    observed, marked = trace.observed, list(leaves)
    observed.pretends_strided = arguments.pretends_strided
    observed.has_arrays = any(slot.is_array for slot in arguments.slots)
    for place, (slot, leaf) in enumerate(zip(arguments.slots, leaves, strict=True)):
        if isinstance(leaf, Number) and not slot.is_packing:
            observed.numbers[slot.name] = leaf
        elif isinstance(leaf, Traced):
            dtype = leaf.view_of.first.dtype
            view = replace(
                leaf.view_of,
                assumption=Assumption(dense=slot.name),
                narrowings=narrowings_of(slot.name, dtype),
                requires_grad=arguments.pretends_grad and dtype.is_floating_point,
            )
            marked[place] = (Array if slot.is_array else Traced)(view)
            observed.tensors[view.storage] = slot.name, marked[place], slot.source
            trace.cx.widened.add(dtype)
    return marked


def note_type_question(trace: Trace, value: Any, kinds: Any = None) -> None:
    """The model asks whether `value` is an instance of `kinds`, or else what its type is."""
    observed = trace.observed
    if isinstance(value, Traced) and any(type(kind) is type(torch.FloatTensor) for kind in CONTAINERS.leaves(kinds)):
        observed.dtypes_asked.append(value.view_of.narrowings)
    elif isinstance(value, Traced) and _tells(kinds, torch.Tensor, np.ndarray):
        storage = value.view_of.storage
        names = [observed.tensors[x][0] for x in (storage, *storage.sources) if x in observed.tensors]
        observed.types_asked.update(names)
        if kinds is not None and _tells(kinds, np.ndarray, object):
            observed.refused_kinds.update((name, "array") for name in _columns_of(trace, value))
        observed.is_array_expected |= bool(names) and _tells(kinds, np.ndarray, object) and kinds is not None
    elif isinstance(value, Number):
        for name, number in observed.numbers.items():
            if number.plain is value.plain and not number.expr.symbols.isdisjoint(value.expr.symbols):
                others = _ACCEPTED[value.plain].items()
                observed.refused_kinds.update((name, kind) for kind, x in others if _tells(kinds, value.plain, x))
    elif isinstance(value, list | tuple) and _tells(kinds, list, tuple):
        is_given = splice_in(value) is not None or any(_is_input(trace, x) for x in CONTAINERS.leaves(value))
        observed.is_sequence_type_asked |= is_given


def _tells(kinds: Any, one: type, other: type) -> bool:
    """Whether `isinstance(x, kinds)` distinguishes the two types. None stands for `type(x)`, which always does."""
    try:
        return kinds is None or issubclass(one, kinds) != issubclass(other, kinds)
    except TypeError:  # a protocol, which only an instance can be checked against
        return True


def _columns_of(trace: Trace, value: Traced) -> list[str]:
    """Those of the list of any length that it may be an item of."""
    storage = value.view_of.storage
    return [name for source in (storage, *storage.sources) for name in trace.observed.items.get(source, ())]


def _is_input(trace: Trace, value: Any) -> bool:
    return isinstance(value, Traced) and value.view_of.storage in trace.observed.tensors


def is_same(trace: Trace, left: Any, right: Any, *, is_shortcut: bool = False) -> bool:
    """`left is right`. Two inputs are one if they are in the example, and every call has to agree with that.

    A question that `is_shortcut` only chooses between two ways to one result, as in `nn.MultiheadAttention`.
    """
    observed = trace.observed
    if is_shortcut:
        return original(left) is original(right)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Int | Bool) and isinstance(other, bool):
            note_type_question(trace, one, bool)
    if left is not right and original(left) is original(right):  # true only if no op between them made a copy
        for writes in left.view_of.links.keys() & right.view_of.links.keys():
            for guess in left.view_of.links[writes] ^ right.view_of.links[writes]:
                guess.enforce()
    left, right = original(left), original(right)
    if left is right or not (isinstance(left, Traced) and isinstance(right, Traced)):
        return left is right
    if any(_columns_of(trace, x) for x in (left, right)) and all(
        _columns_of(trace, x) or _is_input(trace, x) for x in (left, right)
    ):
        raise trace.refuse(
            "the model asks which object an item of a list of any length is", "compare positions instead"
        )
    for one, other in ((left, right), (right, left)):
        if _is_input(trace, other):
            for source in observed.tensors.keys() & one.view_of.storage.sources:
                one.view_of.storage.tell_apart(source)
    first, second = (observed.tensors.get(x.view_of.storage) for x in (left, right))
    if first is None or second is None or first[1] is not left or second[1] is not right or first[0] == second[0]:
        return False
    pair = min(first[0], second[0]), max(first[0], second[0])
    return observed.identities.setdefault(pair, first[2] is second[2])


def identity(trace: Trace, value: Any) -> int:
    """`id(value)`, which may be compared with that of any input that was asked for before."""
    value = original(value)
    if not _is_input(trace, value):
        return id(value)
    trace.observed.identified.append(value)
    return id([other for other in trace.observed.identified if is_same(trace, other, value)][0])  # noqa: RUF015


def original(value: Any) -> Any:
    return getattr(value, "original", value) if isinstance(value, Traced) else value
