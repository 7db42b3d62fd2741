"""Decides how a call of numpy is traced: by its translation, or by numpy itself on plain values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arrays.memory import SharedArrays
from anyshape._compiler.frontends.torch.capture.arrays.operands import (
    Untranslatable,
    cast,
    dtype_of,
    tensor,
    torch_dtype,
)
from anyshape._compiler.frontends.torch.capture.arrays.table import TRANSLATIONS, Translation
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array, as_tensor
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Number, is_operand, unwrap, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.tuples import with_each_part
from anyshape._compiler.frontends.torch.internals import tree_leaves
from anyshape._compiler.ir.graph import Evaluator, Graph, prune
from anyshape._compiler.ir.sizes import real, size


def is_numpy(function: Any) -> bool:
    """Whether it is a function of numpy or scipy, or a method of an array."""
    module = getattr(function, "__module__", None) or ""
    owner = getattr(function, "__self__", function)
    is_unbound = getattr(function, "__objclass__", None) is np.ndarray
    return module.startswith(("numpy", "scipy")) or isinstance(owner, np.ndarray | np.ufunc) or is_unbound


class NumpyCalls:
    def __init__(self, ops: Operators) -> None:
        self._ops, self._trace = ops, ops.trace
        self.shared = SharedArrays(ops)
        ops.trace.call_numpy = self.call

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """For a stand-in that numpy has handed a call to, or whose method has been called."""
        if (result := self.translated(function, args, kwargs)) is not DECLINED:
            return result
        given, named = self.plain(function, (args, kwargs))
        try:
            return function(*given, **named)
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            has_copies = any(type(x) is Array for x in stand_ins_in((args, kwargs)))
            raise error if has_copies else eager(error) from None

    def translated(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result, or `DECLINED` if no argument needs a translation or there is none."""
        function, args = _unbound(function, args)
        if (translation := TRANSLATIONS.get(function)) is None or not self._is_needed(function, args, kwargs):
            return DECLINED
        for array in _arrays_in((args, kwargs)):
            self.shared.before_read(array)
        options = dict(kwargs)
        out = options.pop("out", None)
        out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
        try:
            if translation.writes or out is not None:
                self._require_traced(args[isinstance(args[0], np.ufunc)] if out is None else out)
            result = translation(self._ops, [self._linked(x) for x in args[:1]] + list(args[1:]), options)
            if out is not None:
                return self._stored(result, out)
        except Untranslatable:
            return DECLINED
        if function is np.ufunc.__call__ and any(map(_is_tensor, args)):
            return result  # numpy has a tensor wrap the result
        return self._seen(translation, result)

    def _is_needed(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        if function is np.ufunc.__call__ and not kwargs and all(map(is_operand, args[1:])):
            return False  # arithmetic on numbers stays in the size algebra
        if args and _is_tensor(args[0]) and hasattr(torch.Tensor, getattr(function, "__name__", "")):
            return False  # numpy calls the tensor's own method
        return any(not _is_tensor(x) or self._ops.concrete(x) is None for x in stand_ins_in((tuple(args), kwargs)))

    def _require_traced(self, target: Any) -> None:
        if isinstance(target, np.ndarray) and (retrace := self.shared.as_traced(target)) is not None:
            raise self._trace.send(retrace)
        if type(target) is not Array:
            raise Untranslatable

    def _linked(self, first: Any) -> Any:
        """A result may be a view of the first argument."""
        if type(first) is not np.ndarray:
            return first
        return Array(self.shared.link(first, tensor(self._ops, first)).view_of)

    def _stored(self, result: torch.Tensor, out: Array) -> Array:
        target = as_tensor(out)
        if not np.can_cast(dtype_of(result), dtype_of(target), "same_kind"):
            raise eager(TypeError(f"cannot cast a result of {dtype_of(result)} to an array of {dtype_of(target)}"))
        target.copy_(cast(result, dtype_of(target)))
        return out

    def _seen(self, translation: Translation, result: Any) -> Any:
        """With an array or a scalar in place of each tensor."""
        if type(result) in (tuple, list) and any(map(_is_tensor, result)):
            return self._trace.journal.created(type(result)(self._seen(translation, part) for part in result))
        if not _is_tensor(result):
            return result
        dtype = dtype_of(result)
        fits_a_number = dtype.kind != "c" and dtype not in (np.float16, np.uint64)
        if result.ndim or translation.keeps_arrays or not fits_a_number:
            return Array(self._ops.lift(result).view_of)
        return wrap(self._trace, unwrap(result.item()), dtype.type)

    def made(self, result: Any, given: Any) -> Any:
        """What numpy itself has computed from the `given` arguments, or an `Array` of it if that has proved needed."""
        if type(result) in (tuple, list) and result and all(type(x) is np.ndarray and x.flags.owndata for x in result):
            return type(result)(self.made(part, given) for part in result)
        if type(result) is not np.ndarray or any(np.may_share_memory(result, x) for x in _arrays_in(given)):
            return result
        try:
            torch_dtype(result.dtype)
        except Untranslatable:
            return result
        return Array(self._ops.lift(tensor(self._ops, result)).view_of) if self.shared.note_made(result) else result

    def plain(self, function: Any, tree: Any) -> Any:
        """Arguments for numpy itself. Only the containers that hold a stand-in are copied."""
        plain = partial(self.plain, function)
        if type(tree) is Array:
            return self._evaluated(tree, function)
        if isinstance(tree, Number):
            return tree.specialize()
        if isinstance(sequence := whole(tree), SymbolicSequence):
            return plain(sequence.specialize())
        if all(map(_is_tensor, stand_ins_in(tree))):
            return tree
        return with_each_part(tree, plain)

    def _evaluated(self, array: Array, function: Any) -> np.ndarray:
        """A copy, on a path of its own for each value of the sizes that decide it. Neither may then be written to."""
        trace, value = self._trace, array.view_of.read().value
        graph = prune(Graph((), tuple(x for x in trace.b.nodes_in_scope() if not x.op.has_effect), (value,)))
        inputs = [value, *(x for node in graph.nodes for x in node.inputs)]
        name = "code outside numpy" if function is np.ndarray.__array__ else f"{getattr(function, '__name__', 'it')}()"
        is_closed = {x.node for x in inputs} <= set(graph.nodes)
        if not is_closed or any(node.op.unique or node.op.regions for node in graph.nodes):
            raise trace.refuse(
                f"{name} is given a numpy array that is known only at run time, and cannot be traced with these "
                "arguments",
                "compute this with torch ops, or with other functions of numpy",
            )
        bound = {symbol for node in graph.nodes for symbol in node.op.binds}
        free = {symbol for node in graph.nodes for symbol in node.op.symbols} - bound
        if any(symbol.real for symbol in free):
            trace.specialize_float(sum(real(symbol) for symbol in free if symbol.real))  # type: ignore[arg-type]
        ordered = sorted(free, key=lambda symbol: symbol.order)
        point = {symbol: trace.specialize(size(symbol), f"decides an array that goes to {name}") for symbol in ordered}
        copy = np.array(Evaluator(point).run(graph)[0], dtype_of(as_tensor(array)))
        copy.flags.writeable = False
        self.shared.note_copied(array)
        return copy


def _unbound(function: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """A method as its class has it, with its owner among the arguments. To call a ufunc is such a method."""
    if isinstance(function, np.ufunc):
        return np.ufunc.__call__, (function, *args)
    if type(owner := getattr(function, "__self__", None)) in (np.ndarray, np.ufunc):
        return getattr(type(owner), function.__name__), (owner, *args)
    return function, args


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Traced) and type(value) is not Array


def _arrays_in(tree: Any) -> list[np.ndarray]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, np.ndarray)]
