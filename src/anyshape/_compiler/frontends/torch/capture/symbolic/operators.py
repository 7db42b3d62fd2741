"""Where every torch function called during a trace ends up."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from anyshape._compiler.frontends.torch import definitions, internals
from anyshape._compiler.frontends.torch.capture.files import is_library
from anyshape._compiler.frontends.torch.capture.symbolic import list_queries  # noqa: F401 (it adds to `QUERIES`)
from anyshape._compiler.frontends.torch.capture.symbolic.arrays import Array, call_on_arrays
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import eager_errors, failing_as_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.dummies import dummy_result
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.gradients import GradientMode
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    ComplexNumber,
    Number,
    is_operand,
    specialized,
    unwrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.outcomes import Application, Outcome
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED, QUERIES
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence, whole
from anyshape._compiler.frontends.torch.capture.symbolic.tape import Tape
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Storage, Traced, View, view_of_real
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Fork, Refusal, Retrace, Trace
from anyshape._compiler.frontends.torch.internals import tree_flatten, tree_leaves, tree_map, tree_unflatten
from anyshape._compiler.frontends.torch.lowering import (
    Lowered,
    LoweringBug,
    TorchValue,
    Unsupported,
    lookup,
    lower,
    name_of,
)
from anyshape._compiler.frontends.torch.lowering.table import is_pointwise, op_name
from anyshape._compiler.frontends.torch.lowering.tensor import as_torch
from anyshape._compiler.ir.graph import Rejected, Source, constant_of
from anyshape._compiler.ir.sizes import evaluate

_ARITHMETIC = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_BINARY_METHODS = frozenset(
    [f"__{side}{name}__" for side in ("", "r", "i") for name in (*_ARITHMETIC, "lshift", "rshift")]
    + [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge")]
    + ["pow", "pow_"]  # the names of `__pow__` and `__ipow__`
)


class Operators(TorchFunctionMode):
    """`call_python` traces a function that torch defines in Python. `locate` finds the model's line in native code.

    `compose` takes the calls that concern sparse or quantised tensors.
    """

    call_python: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]
    collect: Callable[[SymbolicSequence], Any]
    locate: Callable[[Any], Source | None]
    compose: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace
        self.lifted: dict[int, tuple[torch.Tensor, Traced]] = {}
        self.written: dict[int, tuple[torch.Tensor, Source | None]] = {}
        self.unsupported: dict[tuple[str, Source | None], None] = {}
        self.dropout = False
        self.gradient_mode = GradientMode(trace)
        self.tape = Tape(trace, self.gradient_mode)
        self._twins: dict[int, list[Traced]] = {}  # by id, the stand-ins for what is one object in eager
        trace.cx.widened |= {key for key in trace.lessons if isinstance(key, torch.dtype)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        b = self.trace.b
        source, b.source = b.source, self.locate(sys._getframe(1)) or b.source
        with self:
            result = self.call(func, args, kwargs or {})
        b.source = source
        return whole(result)  # native code would take a `Splice` for one item

    def lift(self, tensor: torch.Tensor) -> Traced:
        if isinstance(tensor, Traced):
            return tensor
        if id(tensor) not in self.lifted:
            with internals.DisableTorchFunction():
                if isinstance(tensor, torch.nn.Parameter) and self.trace.cx.rounds(tensor.dtype):
                    raise self.trace.send(Retrace({tensor.dtype: True}))  # a half-precision model after all
                storage = Storage(self.trace, None, tensor)
                traced = Traced(view_of_real(storage, storage.read(), None), is_new=False)
            self.lifted[id(tensor)] = tensor, traced
        return self.lifted[id(tensor)][1]

    def read(self, tensor: torch.Tensor) -> TorchValue:
        return self.lift(tensor).view_of.read()

    def write(self, tensor: Traced, value: TorchValue) -> None:
        if (real := tensor.view_of.storage.real) is not None:
            self.written.setdefault(id(real), (real, self.trace.b.source))
        self.tape.write(tensor.view_of, value)

    @staticmethod
    def handles(func: Any) -> bool:
        return bare_name(func) in QUERIES or lookup(func) is not None

    @staticmethod
    def lowers(func: Any) -> bool:
        return lookup(func) is not None

    @staticmethod
    def suspended() -> Any:
        return internals.DisableTorchFunction()

    @failing_as_in_eager
    def call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.trace.observed.has_arrays and Array in map(type, tree_leaves((tuple(args), dict(kwargs)))):
            return call_on_arrays(self, func, args, kwargs)
        if (answer := self.compose(func, args, kwargs)) is not DECLINED:
            return answer
        if bare_name(func) in _BINARY_METHODS and not all(map(_is_for_arithmetic, args)):
            raise eager(TypeError("unsupported operand type"))  # torch's operator makes `NotImplemented` of this
        if np.complex64 in map(type, args) and is_pointwise(op_name(func)):
            raise self.trace.refuse("PyTorch drops the imaginary part of a numpy.complex64", "call complex() on it")
        query = QUERIES.get(bare_name(func))
        if query and (answer := query(self, func, *args, **kwargs)) is not DECLINED:
            return answer
        if isinstance(func, internals.OpOverload | internals.OpOverloadPacket):
            if (answer := self._custom_op(func, args, kwargs)) is not DECLINED:
                return answer
        elif isinstance(func, FunctionType) and lookup(func) is None and not is_library(func.__code__.co_filename):
            return self.call_python(func, args, kwargs)  # a library's would run natively, and come back here
        with internals.DisableTorchFunction():
            try:
                return self.apply(func, *args, **kwargs)
            except Unsupported as error:
                missing = error
            if needed := self._needed_plain(func, (tuple(args), dict(kwargs))):
                args, kwargs = _replaced(
                    (tuple(args), dict(kwargs)), {id(number): number.specialize() for number in needed}
                )
                return self.apply(func, *args, **kwargs)
            if (known := self._on_constants(func, args, kwargs)) is not None:
                return known[0]
            if isinstance(missing, LoweringBug):
                raise self._blame(missing, func, args, kwargs) from missing.__cause__
            self.unsupported[f"{missing}{definitions.hint_for(func)}", self.trace.b.source] = None
            return dummy_result(self, func, args, kwargs)

    def _custom_op(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """By the user's definition, or else by its Python body. Its gradient need not be that of either."""
        if (definition := definitions.definition_of(op)) is not None:
            args, kwargs = internals.with_defaults(op, args, kwargs)
            result = definitions.as_results_of(op, self.call_python(definition, args, kwargs))
        elif lookup(op) is None and (body := internals.custom_op_body(op)) is not None:
            result = self.call_python(body, args, kwargs)
        else:
            return DECLINED
        if self.tape.is_on:
            operands = [self.read(x) for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
            for x in tree_leaves(result):
                if isinstance(x, Traced):
                    x.view_of.write(self.tape.computed(name_of(op), x.view_of.read(), operands))
        return result

    def _blame(self, crash: LoweringBug, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Refusal:
        """The fault is ours, unless PyTorch itself rejects the call."""
        if errors := eager_errors(self, func, args, kwargs):
            problem = f"PyTorch does not accept these arguments: {type(errors[0]).__name__}: {errors[0]}"
        else:
            problem = f"internal error in {crash}. The model is not at fault; please report this"
        return self.trace.send(Refusal(f"{problem}\n  {self.trace.b.source}"))

    def _needed_plain(self, func: Any, given: Any) -> list[Number]:
        """The symbolic numbers that keep an op from being lowered, found by trying it with plain ones."""
        numbers = list({id(x): x for x in tree_leaves(given) if isinstance(x, Number)}.values())
        if not numbers or lookup(func) is None:
            return []
        point = self.trace.sample(frozenset().union(*(number.expr.symbols for number in numbers)))
        for chosen in [*([number] for number in numbers), numbers]:
            plain = {id(number): evaluate(number.expr, point) for number in chosen}
            with suppress(Unsupported), self.trace.unlogged(), self.trace.b.region():
                args, kwargs = _replaced(given, plain)
                with suppress(Rejected, Fork):
                    lower(
                        self.trace.cx,
                        func,
                        self._lowered(args, {}),
                        {k: self._lowered(x, {}) for k, x in kwargs.items()},
                    )
                self.trace.signal = None
                return chosen
        return []

    def apply(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Lowers one op, and gives its results the memory that they would have in eager."""
        operands: dict[int, tuple[Traced, TorchValue]] = {}
        given, named = self._lowered(args, operands), {k: self._lowered(x, operands) for k, x in kwargs.items()}
        tensors, values = [pair[0] for pair in operands.values()], [pair[1] for pair in operands.values()]

        def compute() -> tuple[list[TorchValue], Lowered]:
            return values, lower(self.trace.cx, func, given, named)

        seen, lowered = self.trace.once((func, _key(given), _key(tuple(named.items()))), compute)
        self.dropout |= "dropout" in bare_name(func) and lowered.result.value is not seen[0].value
        outcome = Outcome(self, Application(func, given, named, tensors, values), seen, lowered)
        return _named(func, outcome.take_effect())

    def rebind(self, tensor: Traced, view: View) -> None:
        """Changes which view a tensor is, under each stand-in that it has."""
        for twin in self._twins.get(id(tensor), [tensor]):
            self.trace.journal.touch(twin)
            twin.view_of = view

    def twin(self, tensor: Traced, view: View) -> Traced:
        """Another stand-in for what is the same object in eager."""
        twin = Traced(view)
        twin.original = getattr(tensor, "original", tensor)
        twins = self._twins[id(twin)] = self._twins.setdefault(id(tensor), [tensor])
        twins.append(twin)
        return twin

    def as_given(self, tensor: Traced) -> torch.Tensor:
        """An op that gives back its argument gives back a real tensor itself."""
        real = tensor.view_of.storage.real
        return real if real is not None and self.lifted[id(real)][1] is tensor else tensor

    def _lowered(self, arg: Any, operands: dict[int, tuple[Traced, TorchValue]]) -> Any:
        if isinstance(arg, np.ndarray):
            arg = torch.from_numpy(arg.copy())
        if isinstance(arg, torch.Tensor):
            if id(tensor := self.lift(arg)) not in operands:
                value = tensor.view_of.read()
                operands[id(tensor)] = tensor, value.like(value.value)
            return operands[id(tensor)][1]
        if isinstance(arg, slice):
            return slice(*self._lowered((arg.start, arg.stop, arg.step), operands))
        if isinstance(arg, list | tuple | range | SymbolicSequence):
            return (tuple if isinstance(arg, tuple) else list)([self._lowered(x, operands) for x in whole(arg)])
        return unwrap(arg)

    def concrete(self, item: Any) -> Any:
        """A real tensor for one that depends on constants alone, and otherwise None."""
        value = self.read(item)
        known = constant_of(value.value)
        with internals.DisableTorchFunction():
            return None if known is None else as_torch(known, value.dtype)

    def _on_constants(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any] | None:
        """PyTorch itself computes an op without a lowering, if it will always have the same result."""
        leaves, structure = tree_flatten((tuple(args), dict(kwargs)))
        known = [self.concrete(x) if isinstance(x, Traced) or id(x) in self.written else x for x in leaves]
        if any(
            isinstance(x, Number | SymbolicSequence) or (y is None and x is not None) for x, y in zip(leaves, known)
        ):
            return None
        if ((name := bare_name(func)).endswith("_") and not name.endswith("__")) or name.startswith(("__set", "set ")):
            return None
        state = torch.get_rng_state()
        given, named = tree_unflatten(list(map(specialized, known)), structure)
        result = func(*given, **named)
        tree_map(lambda x: self.trace.journal.created(x) if isinstance(x, torch.Tensor) else x, result)
        return (result,) if torch.equal(state, torch.get_rng_state()) else None


@cache
def bare_name(func: Any) -> str:
    if getattr(func, "__name__", "") == "__set__":
        return f"set {func.__self__.__name__}"
    name = name_of(func)
    is_op = bool(internals.overloads_of(func)) and not name.startswith("profiler.")
    return name if is_op else name.rpartition(".")[2]


def _is_for_arithmetic(value: Any) -> bool:
    return is_operand(value) or isinstance(
        value, torch.Tensor | np.ndarray | complex | np.complexfloating | ComplexNumber
    )


def _replaced(tree: Any, by_id: Mapping[int, Any]) -> Any:
    return tree_map(lambda leaf: by_id.get(id(leaf), leaf), tree)


def _named(func: Any, result: Any) -> Any:
    kind = getattr(torch.return_types, bare_name(func), None) if type(result) is tuple else None
    return kind(result) if kind is not None and kind.n_fields == len(result) else result


def _key(arg: Any) -> Any:
    if isinstance(arg, TorchValue):
        return arg.value, arg.dtype
    if isinstance(arg, slice):
        return slice, _key((arg.start, arg.stop, arg.step))
    return (
        (type(arg), *map(_key, arg))
        if isinstance(arg, list | tuple)
        else repr(arg)
        if isinstance(arg, float | complex)
        else arg
    )
