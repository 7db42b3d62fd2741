"""The torch functions that are not ops of the graph: those that describe a tensor, or take it apart into Python."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic import layouts, strides
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array, numpy_dtype
from anyshape._compiler.frontends.torch.capture.symbolic.gradients import note_grad_set
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import FromEarlierCall, Traced, enforce
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal
from anyshape._compiler.ir.graph import Shape
from anyshape._compiler.ir.sizes import all_of, any_of, eq, product, size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

Query: TypeAlias = Callable[..., Any]

DECLINED: Any = object()
"""What a handler returns to leave a call to the default path. `NotImplemented` could be the call's true result."""

# A query takes the operators, the function called and its arguments. It returns the call's result, or `DECLINED`.
QUERIES: dict[str, Query] = {}


def answers(*names: str) -> Callable[[Query], Query]:
    """Each string is one name, or several with commas between them."""

    def enter(query: Query) -> Query:
        QUERIES.update(dict.fromkeys(", ".join(names).split(", "), query))
        return query

    return enter


def shape_of(ops: Operators, x: torch.Tensor) -> Shape:
    if isinstance(x, Traced) or id(x) in ops.lifted:
        return tuple(
            dim if dim.depth == 0 else ops.trace.b.facts.simplify(dim) for dim in ops.lift(x).view_of.first.shape
        )
    with internals.DisableTorchFunction():
        return tuple(map(size, x.shape))


@answers(
    "device, layout, is_cpu, is_cuda, is_xpu, is_mps, is_meta, is_mkldnn, is_nested, is_sparse, is_sparse_csr, "
    "is_quantized, is_complex, is_inference, is_pinned, get_device, retains_grad"
)
def _describe(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    with internals.DisableTorchFunction():
        return func(torch.empty(0, dtype=x.view_of.first.dtype) if isinstance(x, Traced) else x)


def _views_complex(x: torch.Tensor) -> bool:
    """Such a view may be a lazy conjugate, or the imaginary part of one."""
    view = x.view_of if isinstance(x, Traced) else None
    while view is not None and (view := view.parent) is not None:
        if view.first.dtype.is_complex:
            return True
    return False


@answers("is_conj, is_neg")
def _is_lazy(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    if _views_complex(x):
        raise ops.trace.refuse("the model asks whether a view is a lazy conjugate", "call .resolve_conj() in any case")
    return _describe(ops, func, x)


@answers("resolve_neg")
def _resolve_neg(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    """As `conj_physical` of a real tensor, it may or may not be a copy."""
    return x.conj_physical() if _views_complex(x) and not x.is_complex() else DECLINED


@answers("dtype, is_floating_point, is_signed, element_size, itemsize")
def _describe_type(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    answer = _describe(ops, func, x)
    if isinstance(x, Traced) and x.view_of.narrowings:
        with internals.DisableTorchFunction():
            narrowings = x.view_of.narrowings.items()
            others = {given: y for given, y in narrowings if func(torch.empty(0, dtype=y.dtype)) != answer}
        ops.trace.observed.dtypes_asked.append(others)
    return answer


@answers("requires_grad")
def _requires_grad(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    if not isinstance(x, Traced) and id(x) not in ops.lifted and ("requires_grad", id(x)) not in ops.trace.lessons:
        return _describe(ops, func, x)
    view = ops.lift(x).view_of
    if isinstance(view.requires_grad, FromEarlierCall):
        raise ops.trace.refuse(
            "the model reads a `requires_grad` that an earlier call may have changed", "keep the flag in an attribute"
        )
    if isinstance(view.requires_grad, BaseException):
        raise ops.trace.send(view.requires_grad)
    ops.trace.observed.is_grad_asked |= isinstance(x, Traced) and not view.requires_grad
    return view.requires_grad


@answers("grad", internals.GRAD_ALIAS)
def _grad(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    if isinstance(x, Traced) and ops.tape.owns_gradient(x):
        return x.gradient
    if "grad" in ops.trace.lessons:
        raise ops.trace.refuse("the model reads `grad`, and sets it too", "keep that tensor in an attribute")
    return _describe(ops, func, x)


@answers("set grad", f"set {internals.GRAD_ALIAS}")
def _set_grad(ops: Operators, func: Any, x: torch.Tensor, grad: Any) -> None:
    if isinstance(x, Traced) and ops.tape.owns_gradient(x):
        ops.trace.journal.touch(x)
        x.gradient = grad
    elif grad is not _describe(ops, torch.Tensor.grad.__get__, x):  # type: ignore[union-attr]
        note_grad_set(ops.trace)


@answers("is_leaf")
def _is_leaf(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    return not x.requires_grad or x.view_of.is_leaf if isinstance(x, Traced) else _describe(ops, func, x)


@answers("grad_fn")
def _grad_fn(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    if isinstance(x, Traced) and not x.is_leaf:
        raise ops.trace.refuse("the model looks at autograd's graph", "use torch.compile, which runs autograd")
    return _describe(ops, func, x)


@answers("requires_grad_, set requires_grad")
def _set_requires_grad(ops: Operators, func: Any, x: torch.Tensor, requires_grad: Any = True) -> Any:
    tensor = ops.lift(x)
    if tensor.view_of.requires_grad is not (wanted := bool(requires_grad)):
        view = replace(tensor.view_of, requires_grad=wanted, is_leaf=True)
        ops.rebind(tensor, ops.tape.with_requires_grad(tensor, view))
    elif not wanted and ops.tape.is_on and not ops.tape.is_inert(ops.read(x).value):  # a loop has hidden its flag
        ops.rebind(tensor, ops.tape.with_requires_grad(tensor, tensor.view_of))
    return x


@answers("detach_")
def _detach_in_place(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    return _set_requires_grad(ops, func, x, False)


@answers(internals.SET_GRAD_ENABLED)
def _set_grad_enabled(ops: Operators, func: Any, mode: Any) -> None:
    ops.gradient_mode.set(bool(mode))


@answers(internals.VERSION, internals.BASE)
def _history(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    if isinstance(x, Traced) or id(x) in ops.written:
        raise ops.trace.refuse("the model asks how a tensor came about", "decide by its sizes or values instead")
    return _describe(ops, func, x)


@answers("storage_offset")
def _storage_offset(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    if (storage := ops.lift(x).view_of.storage).fork or storage in ops.trace.observed.tensors:
        raise ops.trace.refuse("where this tensor starts in its memory is not known", "call .clone() first")
    return DECLINED if isinstance(x, Traced) else _describe(ops, func, x)


@answers("type")
def _type(ops: Operators, func: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    return DECLINED if args or kwargs else _describe_type(ops, func, x)


@answers("shape, size")
def _size(ops: Operators, func: Any, x: torch.Tensor, dim: int | None = None) -> Any:
    dims = [wrap(ops.trace, length) for length in shape_of(ops, x)]
    return torch.Size(dims) if dim is None else dims[dim]


@answers("dim, ndim, ndimension")
def _rank(ops: Operators, func: Any, x: torch.Tensor) -> int:
    return len(shape_of(ops, x))


@answers("numel, nelement")
def _numel(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    return wrap(ops.trace, product(shape_of(ops, x)))


@answers("__len__")
def length_of(ops: Operators, func: Any, x: torch.Tensor) -> Any:
    if not (shape := shape_of(ops, x)):
        raise TypeError("len() of a 0-d tensor")
    return wrap(ops.trace, shape[0])


@answers("stride")
def _stride(ops: Operators, func: Any, x: torch.Tensor, dim: int | None = None) -> Any:
    enforce(ops.trace, ops.lift(x).view_of.assumption)
    if (known := ops.lift(x).view_of.strides) is None:
        raise ops.trace.refuse("the strides of this tensor are not known", "call .contiguous() first")
    found = tuple(wrap(ops.trace, stride) for stride in known)
    return found if dim is None else found[dim]


@answers("is_contiguous")
def _is_contiguous(ops: Operators, func: Any, x: torch.Tensor, memory_format: Any = torch.contiguous_format) -> Any:
    """Models mostly ask this only to skip a copy, so assumptions are enforced only if the answer proves to matter."""
    view, observed, is_assumed = ops.lift(x).view_of, ops.trace.observed, False
    shape, order = view.first.shape, layouts.axis_order(memory_format, view.first.rank)
    if order is None:
        return False
    for part in view.assumption.ancestry() if view.assumption else ():
        signal = part.violation() if part.violation else None
        if isinstance(signal, Refusal):
            observed.unknown_layout_asked = signal
        elif signal is not None:
            raise ops.trace.send(signal)
        observed.contiguity_asked.update([part.dense] if part.dense else [])
        is_assumed |= signal is not None or part.dense is not None
    axes = zip(shape, view.strides or shape, strides.dense_strides(shape, order), strict=True)
    is_dense = all_of(eq(dim, 1) | eq(got, wanted) for dim, got, wanted in axes) | any_of(eq(dim, 0) for dim in shape)
    if view.strides is None:
        observed.unknown_layout_asked = layouts.unknown("an op before this", ops.trace.b.source)
    is_flipped = observed.pretends_strided and (is_assumed or view.strides is None)
    return wrap(ops.trace, ops.trace.b.facts.simplify(~is_dense if is_flipped else is_dense))


@answers("as_strided")
def _as_strided(ops: Operators, func: Any, input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """It reads the memory under a tensor, so it is applied to the whole of that."""
    view = root = ops.lift(input).view_of
    while root.parent is not None:
        root = root.parent
    enforce(ops.trace, view.assumption)
    enforce(ops.trace, root.assumption)
    if root.storage.is_part or root.storage.fork or not strides.is_dense(root.first.shape, root.strides):
        raise ops.trace.refuse("as_strided reads memory whose layout is not known", "call .contiguous() first")
    if view is root:
        return DECLINED
    if view.first.dtype != root.first.dtype or _views_complex(input):
        raise ops.trace.refuse("as_strided is applied to a complex or retyped view", "call .clone() first")
    if view.first.elements != root.first.elements and len(args) < 3 and "storage_offset" not in kwargs:
        raise ops.trace.refuse("as_strided is applied to a part of a tensor", "call .clone() first")
    return ops.call(func, (Traced(root), *args), kwargs)


@answers("__bool__, is_nonzero")
def _bool(ops: Operators, func: Any, x: torch.Tensor) -> bool:
    return bool(ops.call(torch.Tensor.item, (x,), {}))


@answers("__int__, __index__")
def _int(ops: Operators, func: Any, x: torch.Tensor) -> int:
    return int(ops.call(torch.Tensor.item, (x,), {}))


@answers("__float__")
def _float(ops: Operators, func: Any, x: torch.Tensor) -> float:
    return float(ops.call(torch.Tensor.item, (x,), {}))


@answers("__contains__")
def _contains(ops: Operators, func: Any, x: torch.Tensor, element: Any) -> Any:
    return (x == element).any().item()


@answers("__repr__, __format__")
def _text(ops: Operators, func: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> str:
    if func.__name__ == "__format__" and not shape_of(ops, x):
        return format(x.item(), *args)
    return repr(ops.lift(x))


@answers("__deepcopy__")
def _copy(ops: Operators, func: Any, x: torch.Tensor, memo: Any) -> Any:
    return x.clone()


@answers("retain_grad, register_hook, share_memory_, pin_memory")
def _ignore(ops: Operators, func: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    ops.tape.has_hooks |= func.__name__ == "register_hook"
    return x


@answers("promote_types", *internals.PROFILER_FUNCTIONS)
def _as_in_eager(ops: Operators, func: Any, *args: Any, **kwargs: Any) -> Any:
    with internals.DisableTorchFunction():
        return func(*args, **kwargs)


@answers("set data")
def _set_data(ops: Operators, func: Any, x: torch.Tensor, new: torch.Tensor) -> None:
    if isinstance(x, Traced):
        ops.rebind(x, ops.tape.with_data(x.view_of, ops.lift(new).view_of))
        return
    old, value, storage = ops.read(x), ops.read(new), ops.lift(new).view_of.storage
    if value.value is old.value:  # as when `Module.to` changes nothing
        return
    is_alike = (value.dtype, value.rank) == (old.dtype, old.rank) and not storage.is_from_earlier_call
    if not is_alike or not all(ops.trace.b.known(eq(*dims)) for dims in zip(old.shape, value.shape)):
        raise ops.trace.refuse(
            "the model sets `.data` to a tensor of another shape or type", "assign the tensor itself"
        )
    x.copy_(new)
    # In eager the two are one memory from now on.
    storage.repeats, storage.fork = (
        True,
        ops.trace.refusal("the model writes to a tensor that it has made the `.data` of another", "assign a clone"),
    )


@answers("numpy, __array__, data_ptr, untyped_storage, __dlpack__")
def _memory(ops: Operators, func: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    known = ops.concrete(x) if isinstance(x, Traced) or id(x) in ops.lifted else x
    if known is None and func is torch.Tensor.numpy:
        numpy_dtype(x.dtype)  # which raises if there is none
        return Array(ops.lift(x).view_of)
    if known is None:
        raise ops.trace.refuse("a tensor's memory is handed to code outside PyTorch", "compute this with torch ops")
    with internals.DisableTorchFunction():
        return func(known, *args, **kwargs)
