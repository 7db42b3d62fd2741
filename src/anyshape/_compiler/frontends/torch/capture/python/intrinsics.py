"""Functions that would pin a size or tell a stand-in from the real thing, in forms that do not."""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
import math
import operator
import os
import string
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
import torch.utils.checkpoint
from torch.utils._pytree import tree_leaves

from anyshape._compiler.frontends.torch.capture.python.expressions import Comprehension
from anyshape._compiler.frontends.torch.capture.python.keys import has_sizes, is_keyed_by_sizes, unwrapped
from anyshape._compiler.frontends.torch.capture.python.operations import Counter
from anyshape._compiler.frontends.torch.capture.python.plain_forms import PLAIN_FORMS, as_if_nested
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager, fails_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    Float,
    Int,
    Number,
    StandIn,
    apply,
    cast,
    is_number,
    type_of,
    unwrap,
    wrap,
)
from anyshape._compiler.frontends.torch.capture.symbolic.queries import length_of
from anyshape._compiler.frontends.torch.capture.symbolic.rehearsal import stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import Run, Splice, run_of, span, splice_in, whole
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.text import as_message, is_quoted, settle
from anyshape._compiler.frontends.torch.lowering import as_cond, as_size
from anyshape._compiler.ir.sizes import eq, minimum, select, size

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

Intrinsic: TypeAlias = Callable[..., Any]

# Each gets the interpreter, the function (or the method's owner) and the arguments. It gives back its table to pass.
INTRINSICS: dict[int, Intrinsic] = {}
METHODS: dict[str, Intrinsic] = {}
_LARGEST_FACTORED = 4096
# How to make an instance of each type that has a stand-in, where calling the type does not.
_EXAMPLES: dict[type, Callable[[], Any]] = {
    range: lambda: range(0),
    enumerate: lambda: enumerate(()),
    reversed: lambda: reversed(()),
    Comprehension.plain: lambda: (item for item in "a"),
}


def _replaces(*functions: Any) -> Callable[[Intrinsic], Intrinsic]:
    def enter(intrinsic: Intrinsic) -> Intrinsic:
        INTRINSICS.update(dict.fromkeys(map(id, functions), intrinsic))
        return intrinsic

    return enter


def _method(*names: str) -> Callable[[Intrinsic], Intrinsic]:
    def enter(intrinsic: Intrinsic) -> Intrinsic:
        METHODS.update(dict.fromkeys(names, intrinsic))
        return intrinsic

    return enter


def _eager_type(value: Any) -> type:
    if isinstance(value, Traced):
        return torch.Tensor
    stand_in = value if isinstance(value, StandIn) else splice_in(value)
    return type(value) if stand_in is None else stand_in.plain


def _as_number(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


@_replaces(type)
def _type(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return INTRINSICS
    return np.ndarray if args[0] in py.array_parts else _eager_type(args[0])


@_replaces(isinstance)
def _isinstance(py: Interpreter, function: Any, value: Any, kinds: Any) -> bool:
    if isinstance(value, StandIn) or splice_in(value):
        value = _EXAMPLES.get(kind := _eager_type(value), kind)()
    return py.directly(isinstance, np.empty(0) if value in py.array_parts else value, kinds)


@_replaces(getattr, hasattr)
def _getattr(py: Interpreter, function: Any, owner: Any, name: str, *default: Any) -> Any:
    name = settle(py.trace, name)
    if function is getattr and not default:
        return py.attribute(owner, name)
    if function is hasattr and isinstance(owner, StandIn):
        return hasattr(owner.plain, name)
    try:
        with py.trace.catching(AttributeError):
            found = py.attribute(owner, name)
    except AttributeError as error:
        if not fails_in_eager(error):
            raise
        return function is getattr and default[0]
    return function is hasattr or found


@_replaces(setattr)
def _setattr(py: Interpreter, function: Any, owner: Any, name: str, value: Any) -> None:
    py.set_attribute(owner, settle(py.trace, name), value)


@_replaces(torch.nn.Module.register_buffer)
def _register_buffer(py: Interpreter, function: Any, module: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Run natively, so that its look at the other buffers does not count as reading them."""
    py.about_to_set(module, name := settle(py.trace, name))
    py.journal.touch(module._non_persistent_buffers_set)
    return function(module, name, *args, **kwargs)


@_replaces(bool, operator.truth)
def _bool(py: Interpreter, function: Any, value: Any = False) -> Any:
    return py.truth(value)


@_replaces(len)
def _len(py: Interpreter, function: Any, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return length_of(py.ops, function, value)
    if isinstance(value := whole(value), Run):
        if not hasattr(value.plain, "__len__"):
            raise eager(TypeError(f"object of type {value.plain.__name__!r} has no len()"))
        return wrap(py.trace, value.length)
    py.reads.survey(value)
    return py.by_method("__len__", len, settle(py.trace, value) if is_quoted(value) else value)


@_replaces(abs)
def _abs(py: Interpreter, function: Any, value: Any) -> Any:
    return py.by_method("__abs__", abs, value)


@_replaces(iter)
def _iter(py: Interpreter, function: Any, *args: Any) -> Any:
    return py.native(iter, [py.iterable(args[0])], {}) if is_quoted(args[0]) else INTRINSICS


@_replaces(format)
def _format(py: Interpreter, function: Any, value: Any, spec: str = "") -> str:
    return py.formatted(value, spec)


@_replaces(ascii)
def _ascii(py: Interpreter, function: Any, value: Any) -> str:
    return settle(py.trace, py.call(repr, (value,), {})).encode("ascii", "backslashreplace").decode()


@_method("format")
def _format_text(py: Interpreter, template: Any, *args: Any, **kwargs: Any) -> Any:
    if type(template) is not str or not (py.trace.quoted or any(True for _ in stand_ins_in((args, kwargs)))):
        return METHODS

    class Formatter(string.Formatter):
        def format_field(self, value: Any, spec: str) -> str:
            return py.formatted(value, spec)

    return py.directly(Formatter().vformat, template, args, kwargs)


@_replaces(os._exit, os.abort)
def _end_process(py: Interpreter, function: Any, *args: Any) -> None:
    raise py.trace.refuse("the model may end the process", "raise an error there instead")


_RENAMED: dict[Any, str] = {
    torch.sym_int: "int", torch.sym_float: "float", torch.sym_not: "not", torch.sym_ite: "ite", torch.sym_min: "min",
    torch.sym_max: "max", math.fabs: "abs", math.pow: "math.pow",
}  # fmt: skip
_MATH = ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "fmod", "floor", "ceil", "trunc")


@_replaces(int, float, operator.index, *(getattr(math, name) for name in _MATH), *_RENAMED)
def _arithmetic(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    numbers = list(map(_as_number, args))
    if not any(isinstance(number, Number) for number in numbers):
        return INTRINSICS if all(map(operator.is_, numbers, args)) else py.directly(function, *numbers, **kwargs)
    if kwargs or (function is int and len(args) > 1) or not all(map(is_number, numbers)):
        return INTRINSICS
    if function is math.fabs:
        numbers[0] = apply(py.trace, "float", numbers[0])
    return apply(py.trace, _RENAMED.get(function, function.__name__), *numbers)


@_replaces(np.float64, np.float32, np.int64, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8, np.bool_)
def _numpy_scalar(py: Interpreter, function: Any, *args: Any) -> Any:
    if len(args) != 1 or not isinstance(number := args[0], Number):
        return INTRINSICS
    return cast(number, function, is_python=not issubclass(number.plain, np.generic))


@_replaces(np.isscalar, np.ndim, np.shape)
def _numpy_query(py: Interpreter, function: Any, value: Any) -> Any:
    return function(value.plain()) if isinstance(value, Number) else INTRINSICS


@_replaces(np.round, np.around)
def _numpy_round(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    return np.rint(args[0]) if len(args) == 1 and not kwargs and isinstance(args[0], Float) else INTRINSICS


@_replaces(math.isqrt)
def _isqrt(py: Interpreter, function: Any, value: Any) -> Any:
    return apply(py.trace, "int", apply(py.trace, "sqrt", value)) if isinstance(value, Int) else INTRINSICS


@_replaces(math.gcd)
def _gcd(py: Interpreter, function: Any, *args: Any) -> Any:
    fixed = math.gcd(*(arg for arg in args if not isinstance(arg, Number)))
    if not 0 < fixed <= _LARGEST_FACTORED or not has_sizes(args) or any(isinstance(arg, Float) for arg in args):
        return INTRINSICS
    sizes, result = [as_size(arg.expr) for arg in args if isinstance(arg, Number)], size(1)
    for divisor in (divisor for divisor in range(2, fixed + 1) if fixed % divisor == 0):
        result = select(eq(sum(x % divisor for x in sizes), 0), divisor, result)
    return wrap(py.trace, result)


@_replaces(math.isnan, math.isinf, math.isfinite)
def _classify(py: Interpreter, function: Any, value: Any) -> Any:
    if not isinstance(x := _as_number(value), Number):
        return py.directly(function, x)
    x = apply(py.trace, "float", x)
    return x != x if function is math.isnan else abs(x) == math.inf if function is math.isinf else abs(x) < math.inf


@_replaces(range)
def _range(py: Interpreter, function: Any, *args: Any) -> Any:
    numbers = tuple(map(_as_number, args))
    if any(isinstance(number, Float) for number in numbers):
        raise eager(TypeError("'float' object cannot be interpreted as an integer"))
    return span(py.trace, *numbers) if has_sizes(numbers) else py.directly(range, *numbers)


@_replaces(itertools.count)
def _count(py: Interpreter, function: Any, start: Any = 0, step: Any = 1) -> Any:
    return Counter(start, step) if type(start) is int and type(step) is int and step > 0 else INTRINSICS


def _taken(py: Interpreter, items: Any) -> Any:
    """An iterable as a sequence or a `Run`, where it is a generator expression or a tensor."""
    if isinstance(items, Comprehension):
        py.journal.spend(items)
        items = items.as_list()
    return py.iterable(items)


def _folded(py: Interpreter, site: Any, items: Any, first: Any, step: Callable[[Any, Any], Any]) -> Any:
    held = py.journal.born(Variables(total=first))

    def body(item: Any) -> bool:
        total = step(held.read(py.trace, "total"), item)
        py.journal.touch(held)
        held["total"] = total
        return True

    py.for_each((site, py.trace.b.source), items, body)  # type: ignore[arg-type]
    return held.read(py.trace, "total")


@_replaces(min, max)
def _extreme(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs:
        return INTRINSICS
    items = _taken(py, args[0]) if len(args) == 1 else args
    items = items if isinstance(items, Run) else list(py.iterate(items))

    def pick(a: Any, b: Any) -> Any:
        """The result is one of the two, with the type that it had: `max(1, 0.5)` is an int."""
        if is_number(a) and type_of(a) is type_of(b) and has_sizes((a, b)):
            return wrap(py.trace, unwrap(apply(py.trace, function.__name__, a, b)), type_of(a))
        beats = py.truth(py.compare(ast.Gt() if function is max else ast.Lt(), b, a))
        return py.joiner.join(function, lambda: b if beats else a)

    return _folded(py, function, items[1:], items[0], pick) if items else py.directly(function, ())


@_replaces(sum)
def _sum(py: Interpreter, function: Any, items: Any, start: Any = 0) -> Any:
    return _folded(py, function, _taken(py, items), start, functools.partial(py.binary, ast.Add()))


@_replaces(any, all)
def _any(py: Interpreter, function: Any, items: Any) -> Any:
    if isinstance(items, torch.Tensor) and items.ndim == 1:
        return getattr(items.bool(), function.__name__)().item()
    items, stops_on = py.iterable(items), function is any
    held = py.journal.born(Variables(total=not stops_on))

    def goes_on(item: Any) -> Any:
        flag = py.truth(item)
        py.journal.touch(held)
        held["total"] = flag
        return py.negated(flag) if stops_on else flag

    if isinstance(items, Comprehension):
        py.journal.spend(items)
        if items.search(goes_on):
            return held.read(py.trace, "total")
    if isinstance(items, Run | list | tuple):  # the items exist already, so there is no harm in reading them all
        combine = operator.or_ if stops_on else operator.and_

        def step(total: Any, item: Any) -> Any:
            return total if total is stops_on else combine(total, py.truth(item))

        return _folded(py, function, items, not stops_on, step)
    return function(py.truth(item) for item in py.iterate(items))


@_replaces(list, tuple)
def _sequence(py: Interpreter, function: Any, items: Any = ()) -> Any:
    if isinstance(items, Comprehension):
        py.journal.spend(items)
        items = items.as_list()
    if not splice_in(items):
        if not isinstance(items := py.iterable(items), Run):
            return py.journal.born(function(py.iterate(items)))
        items = py.collect(items)
    if not splice_in(items):
        return py.journal.born(function(items))

    def retyped(item: Any) -> Any:
        is_other = isinstance(item, Splice) and item.plain is not function
        return py.journal.born(dataclasses.replace(item, plain=function)) if is_other else item

    return py.journal.born(list(map(retyped, items)))


@_replaces(reversed)
def _reversed(py: Interpreter, function: Any, items: Any) -> Any:
    run = whole(items)
    if is_quoted(run) or is_keyed_by_sizes(py.trace, run):
        return py.native(reversed, [py.iterable(run)], {})
    if isinstance(run, Run):
        return Run(py.trace, run.length, lambda index: run.item(wrap(py.trace, run.length) - 1 - index), reversed)
    return run[::-1] if isinstance(run, range) else INTRINSICS


@_replaces(enumerate)
def _enumerate(py: Interpreter, function: Any, iterable: Any, start: Any = 0) -> Any:
    if not isinstance(items := py.iterable(iterable), Run):
        return py.native(enumerate, (items, start), {})
    return Run(py.trace, items.consume().length, lambda index: (start + index, items.item(index)), enumerate)


@_replaces(zip)
def _zip(py: Interpreter, function: Any, *iterables: Any, strict: bool = False) -> Any:
    parts = list(map(py.iterable, iterables))
    if not any(isinstance(part, Run) for part in parts) or not all(isinstance(x, Run | list | tuple) for x in parts):
        return py.native(zip, parts, {"strict": strict})
    lengths = [part.consume().length if isinstance(part, Run) else size(len(part)) for part in parts]
    for length in lengths[1:] if strict else ():
        py.trace.check(eq(length, lengths[0]), ValueError, "zip() arguments differ in length")
    return run_of(py.trace, minimum(*lengths), lambda index: tuple(py.item(part, index) for part in parts), zip)


@_replaces(map)
def _map(py: Interpreter, function: Any, mapped: Any, *iterables: Any) -> Any:
    rows: Iterable[Any] = _zip(py, zip, *iterables)
    return py.journal.born(map(lambda row: py.call(mapped, row, {}), py.iterate(rows)))  # noqa: C417


@_replaces(functools.reduce)
def _reduce(py: Interpreter, function: Any, step: Any, items: Any, *first: Any) -> Any:
    return py.native(function, (lambda a, b: py.call(step, (a, b), {}), items, *first), {})


@_replaces(np.prod)
def _product(py: Interpreter, function: Any, items: Any, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs.keys() - {"dtype"} or not isinstance(items, list | tuple) or not has_sizes(tuple(items)):
        return INTRINSICS
    if not all(map(is_number, items)):
        return INTRINSICS
    kind = type(np.prod([type_of(item)(1) for item in items], **kwargs))
    return math.prod(py.call(kind, (item,), {}) for item in items)


@_method("numel")
def _numel(py: Interpreter, owner: Any) -> Any:
    return math.prod(owner) if isinstance(owner, torch.Size) else METHODS


def _by_key(name: str) -> Intrinsic:
    def method(py: Interpreter, table: Any, *args: Any) -> Any:
        if not isinstance(table, dict) or not args or not (has_sizes(args[0]) or is_keyed_by_sizes(py.trace, table)):
            return METHODS
        if py.contains(table, args[0]):
            found = py.item(table, args[0])
            if name == "pop":
                py.delete_item(table, args[0])
            return found
        if name == "pop" and len(args) == 1:
            raise eager(KeyError(args[0]))
        default = args[1] if len(args) > 1 else None
        if name == "setdefault":
            py.set_item(table, args[0], default)
        return default

    return method


def _as_a_whole(read: Callable[[Any], Any]) -> Intrinsic:
    def method(py: Interpreter, table: Any, *args: Any) -> Any:
        return py.journal.born(read(table)) if is_keyed_by_sizes(py.trace, table) else METHODS

    return method


METHODS |= {name: _by_key(name) for name in ("get", "pop", "setdefault")}
METHODS["keys"] = _as_a_whole(lambda table: list(map(unwrapped, table)))
METHODS["items"] = _as_a_whole(lambda table: [(unwrapped(key), value) for key, value in table.items()])
METHODS["values"] = _as_a_whole(lambda table: list(table.values()))
METHODS["copy"] = _as_a_whole(lambda table: table.copy())


@_method("reverse")
def _reverse(py: Interpreter, owner: Any) -> Any:
    if splice_in(owner) is None:
        return METHODS
    py.journal.replace(owner, dict(enumerate(_sequence(py, list, whole(owner)[::-1]))))
    return None


@_replaces(
    torch.overrides.has_torch_function, torch._C._has_torch_function_unary, torch._C._has_torch_function_variadic
)
def _has_torch_function(py: Interpreter, function: Any, *args: Any) -> bool:
    """True keeps torch's modules off their fused paths, and False has its functions run their own bodies."""
    return py.frame is not None and py.frame.globals.get("__name__", "").startswith("torch.nn.modules")


_CHECKS: dict[Any, type[Exception]] = {
    torch._assert: AssertionError,
    torch._check_value: ValueError,
    torch._check_index: IndexError,
}


@_replaces(torch._check, torch._assert, torch._check_value, torch._check_index, torch._check_tensor_all)
def _check(py: Interpreter, function: Any, cond: Any, message: Any = None) -> None:
    flag = py.truth(cond.all() if isinstance(cond, torch.Tensor) else cond)
    text = py.call(message, (), {}) if callable(message) else message
    raises = _CHECKS.get(function, RuntimeError)
    py.trace.check(as_cond(unwrap(flag)), raises, *as_message(py.trace, str(text or "a check in the model fails")))


@_replaces(torch._check_is_size)
def _check_is_size(py: Interpreter, function: Any, value: Any, message: Any = None, *, max: Any = None) -> None:
    _check(py, function, (value >= 0) & (max is None or value <= max), message)


@_replaces(*PLAIN_FORMS)
def _higher_order(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    return py.call(PLAIN_FORMS[function], args, kwargs)


@_replaces(torch.nn.TransformerEncoder.forward)
def _encode(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    return py.call(as_if_nested, (py.call_function(function, args, kwargs), *args), kwargs)


@_replaces(torch.utils.checkpoint.checkpoint)
def _checkpoint(py: Interpreter, function: Any, body: Any, *args: Any, **kwargs: Any) -> Any:
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
    return py.call(body, args, {key: value for key, value in kwargs.items() if key not in own})


@_method("apply")
def _apply(py: Interpreter, kind: Any, *args: Any, **kwargs: Any) -> Any:
    is_function = isinstance(kind, type) and issubclass(kind, torch.autograd.Function)
    return py.call_without_gradients(kind, args, kwargs) if is_function else METHODS


# Before torch 2.14, that method is written in Python.
if (_python_apply := getattr(torch.autograd.Function.apply, "__func__", None)) is not None:
    _replaces(_python_apply)(lambda py, function, *args, **kwargs: _apply(py, *args, **kwargs))


@_replaces(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor, torch.BoolTensor)
def _legacy_tensor(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_default_dtype() if function is torch.Tensor else function.dtype
    if args and (isinstance(args[0], torch.Size) or all(isinstance(arg, Int | int) for arg in args)):
        return py.ops.call(
            torch.zeros, (tree_leaves([*args[0]] if isinstance(args[0], tuple) else args),), {"dtype": dtype}
        )
    return py.ops.call(torch.tensor, args or ([],), {"dtype": dtype})


@_replaces(torch.nn.Parameter, torch.autograd.Variable, torch.from_numpy)
def _parameter(py: Interpreter, function: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    if data in py.array_parts:
        return data[...]  # another object, which is a tensor to the model too
    return data if isinstance(data, Traced) else INTRINSICS


@_replaces(torch.as_tensor, torch.asarray)
def _as_tensor(py: Interpreter, function: Any, *args: Any, **kwargs: Any) -> Any:
    return py.call(function, (args[0][...], *args[1:]), kwargs) if args and args[0] in py.array_parts else INTRINSICS


@_replaces(torch.is_tensor)
def _is_tensor(py: Interpreter, function: Any, value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value not in py.array_parts
