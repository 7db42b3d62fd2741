"""The one table from torch functions, Tensor methods and ATen ops to lowerings.

Functions written in C take their ATen op's arguments, so all three forms share an entry under the op's name. An entry
for one form alone is named `Tensor.where` or `aten.to.dtype`. A function written in Python has its own signature, and
matches only an entry with its prefix: `F.pad`, `torch.split` or `Tensor.split`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import FunctionType
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.float8 import FLOAT8
from anyshape._compiler.frontends.torch.lowering.tensor import ComplexScalar, LoweringBug, TorchValue, Unsupported
from anyshape._compiler.ir.graph import Rejected
from anyshape._compiler.ir.sizes import Cond, Real, Size
from anyshape._errors import CompileError

# Whether the result shares memory with the first argument: `if_possible` where that depends on its strides.
Sharing: TypeAlias = Literal["never", "view", "if_possible"]
F = TypeVar("F", bound=Callable[..., Any])
ComplexForm: TypeAlias = Callable[[str, Callable[..., Any], inspect.BoundArguments], Any]
"""Lowers a call that has complex arguments, given the op's name and its lowering for real ones."""

_PYTHON_PREFIXES = {"torch.nn.functional": "F", "torch.functional": "torch", internals.TENSOR_MODULE: "Tensor"}
_KEYWORD_ALIASES = {"self": "input", "x": "input", "a": "input", "x1": "input", "x2": "other", "axis": "dim",
                    "keepdims": "keepdim"}  # fmt: skip
_OPERATORS = {
    "add": "add", "sub": "sub", "mul": "mul", "div": "div", "truediv": "div", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "pow", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift", "invert": "bitwise_not",
}  # fmt: skip
_UNTAGGED_POINTWISE = frozenset(["floor_divide", "multiply", "divide", "subtract", "rsub", "negative", "absolute"])
# These say where and how a tensor is stored, which the compiler decides.
_STORAGE_KEYWORDS = frozenset(["device", "layout", "pin_memory", "memory_format", "requires_grad", "non_blocking"])


@dataclass(frozen=True)
class Lowered:
    """`writes` pairs each argument that the op mutates, as the very object passed, with its new contents.

    An in-place op's result is that new `TorchValue` object. An op that gives back its argument, as a cast that changes
    nothing does, has that object as its result. An op that both writes and shares, such as `unsqueeze_`, changes
    which view its argument is, and no memory.
    """

    result: Any
    writes: Sequence[tuple[TorchValue, TorchValue]] = ()
    sharing: Sharing = "never"


@dataclass(frozen=True)
class Lowering:
    name: str
    function: Callable[..., Any]
    sharing: Sharing | Callable[..., Sharing] = "never"
    in_place: bool = False
    aliases: tuple[str, ...] = ()

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, cx: Context, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Lowered:
        """Arguments hold `TorchValue`s, numbers and size expressions, in lists and slices too."""
        names = self._signature.parameters
        keywords = {
            key if key in names else _KEYWORD_ALIASES.get(key, key): _plain(cx, value)
            for key, value in kwargs.items()
            if key in names or key not in _STORAGE_KEYWORDS
        }
        if kwargs.get("layout") not in (None, torch.strided):
            raise Unsupported(f"{self.name} with layout {kwargs['layout']}")
        out = None if "out" in names else keywords.pop("out", None)
        try:
            call = self._signature.bind(cx, *(_plain(cx, arg) for arg in args), **keywords)
        except TypeError as error:
            raise Unsupported(f"{self.name} with these arguments ({error})") from None
        if (self.sharing == "never" and "clone" not in self.aliases) or self.in_place:
            for dtype in _float8_types(call.args, call.kwargs):
                raise Unsupported(f"{self.name} on tensors of type {dtype}")
        if self.sharing == "never" and not self.in_place and cx.rounds(keywords.get("dtype")):
            _cast_first(cx, call.arguments, keywords["dtype"])
        outer, cx.writes = cx.writes, []
        try:
            result = (
                self._of_complex(call)
                if has_complex(call.args, call.kwargs)
                else self.function(*call.args, **call.kwargs)
            )
            sharing = self.sharing if isinstance(self.sharing, str) else self.sharing(*call.args[1:], **call.kwargs)
            if self.in_place or call.arguments.get("inplace"):
                target = call.args[1]
                result = cx.write(target, result if sharing != "never" else _stored(target, result))
            elif isinstance(out, TorchValue):
                result, sharing = cx.write(out, _fresh(cx, result.to(out.dtype))), "never"
            elif out is not None:
                parts = zip(out, result, strict=True)
                result = tuple(cx.write(to, _fresh(cx, part.to(to.dtype))) for to, part in parts)
            elif sharing == "never" and not any(result is new for _, new in cx.writes):
                result = _fresh(cx, result)
            return Lowered(result, cx.writes, sharing)
        except (CompileError, MemoryError, RecursionError):
            raise
        except Exception as error:
            crash = f"{type(error).__name__}: {error}"
            raise LoweringBug(f"{self.name}, because of a bug in anyshape's lowering of it ({crash})") from error
        finally:
            cx.writes = outer

    def _of_complex(self, call: inspect.BoundArguments) -> Any:
        for name in self.aliases:
            if name in COMPLEX_FORMS:
                return COMPLEX_FORMS[name](self.name, self.function, call)
        raise Unsupported(f"{self.name} of complex tensors")


def has_complex(*args: Any) -> bool:
    """Whether any is a complex tensor, number or type, or holds one."""
    for arg in args:
        if isinstance(arg, list | tuple | dict):
            found = has_complex(*(arg.values() if isinstance(arg, dict) else arg))
        elif isinstance(kind := arg.dtype if isinstance(arg, TorchValue) else arg, torch.dtype):
            found = kind.is_complex
        else:
            found = arg is complex or isinstance(arg, complex | ComplexScalar)
        if found:
            return True
    return False


def _float8_types(*args: Any) -> Iterator[torch.dtype]:
    for arg in args:
        if isinstance(arg, list | tuple | dict):
            yield from _float8_types(*(arg.values() if isinstance(arg, dict) else arg))
        elif isinstance(arg, TorchValue) and arg.dtype in FLOAT8:
            yield arg.dtype


def _plain(cx: Context, arg: Any) -> Any:
    """Constants become Python's own numbers."""
    if isinstance(arg, Size | Real) and arg.constant is not None:
        return arg.constant
    if isinstance(arg, Cond) and not arg.symbols:
        return arg.proved
    if isinstance(arg, np.generic):
        return arg.item()
    if isinstance(arg, torch.Tensor):
        return cx.constant(arg)
    if isinstance(arg, slice):
        return slice(*_plain(cx, (arg.start, arg.stop, arg.step)))
    if isinstance(arg, list | tuple):
        return (list if isinstance(arg, list) else tuple)(_plain(cx, item) for item in arg)
    return arg


def _cast_first(cx: Context, arguments: dict[str, Any], dtype: torch.dtype) -> None:
    """An op that is given a type, as in `x.sum(dtype=torch.half)`, casts before it computes."""
    if isinstance(input := arguments.get("input"), TorchValue):
        arguments["input"] = cx.rounded(input.to(dtype))


def _fresh(cx: Context, result: Any) -> Any:
    """As the contents of new memory."""
    if isinstance(result, list | tuple):
        return type(result)(_fresh(cx, part) for part in result)
    return cx.rounded(result.like(result.value)) if isinstance(result, TorchValue) else result


def _stored(target: TorchValue, new: TorchValue) -> TorchValue:
    if not torch.can_cast(new.dtype, target.dtype):
        raise Rejected(
            (f"a result of type {new.dtype} cannot be stored in a tensor of type {target.dtype}",), target.b.source
        )
    return target.like(target.b.conform(new.to(target.dtype).value, target.value.shape, "the result of an in-place op"))


TABLE: dict[str, Lowering] = {}
COMPLEX_FORMS: dict[str, ComplexForm] = {}


def lowers(names: str, sharing: Sharing | Callable[..., Sharing] = "never") -> Callable[[F], F]:
    """Enters `function(cx, ...)` under each of the names. Its in-place, `out=` and `_copy` forms follow from it."""

    def enter(function: F) -> F:
        for name in names.split():
            assert name not in TABLE, f"{name} has two lowerings"
            TABLE[name] = Lowering(name, function, sharing, aliases=tuple(names.split()))
        return function

    return enter


def name_of(target: Any) -> str:
    """What a message calls a function or op."""
    return _names(target)[0]


@cache
def op_name(target: Any) -> str:
    """One name for all forms of an op: `add` for `torch.add`, `Tensor.add_`, `Tensor.__radd__` and `aten.add.out`."""
    name = name_of(getattr(target, "overloadpacket", target)).rpartition(".")[2]
    if not name.startswith("__"):
        return name.removesuffix("_")
    name = name.strip("_")
    return _OPERATORS.get(name) or (name[0] in "ri" and _OPERATORS.get(name[1:])) or name


def op_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


@cache
def is_pointwise(name: str) -> bool:
    """Of an `op_name`."""
    packet: Any = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if hasattr(packet, "overloads") else []
    return name != "clone" and (name in _UNTAGGED_POINTWISE or any(torch.Tag.pointwise in x.tags for x in overloads))


def _names(target: Any) -> list[str]:
    """The keys that may hold the target's lowering, best first."""
    if isinstance(target, str):
        return [target]
    if isinstance(target, internals.OpOverload):
        return [str(target), *_names(target.overloadpacket)]
    if isinstance(target, internals.OpOverloadPacket):
        return [str(target), str(target).removeprefix("aten.")]
    name, module = getattr(target, "__name__", repr(target)), getattr(target, "__module__", None) or ""
    if isinstance(target, FunctionType):
        return [f"{_PYTHON_PREFIXES.get(module, module)}.{name}"]
    if name == "__get__":
        return [f"Tensor.{target.__self__.__name__}"]
    if getattr(target, "__objclass__", None) is internals.TensorBase:
        return [f"Tensor.{name}", name]
    return [f"torch.{name}", name] if module.split(".")[0] == "torch" else [f"{module}.{name}"]


@cache
def lookup(target: Any) -> Lowering | None:
    """The lowering of a torch function, a Tensor method or property getter, an ATen op, or an entry's name."""
    names = _names(target)
    if (
        isinstance(target, internals.OpOverload)
        and torch.Tag.out in target.tags
        and internals.overload_name(target) != "out"
    ):
        return None  # such overloads name their outputs in their own ways
    for name in names:
        if name in TABLE:
            return TABLE[name]
    for name in names:
        prefix, dot, bare = name.rpartition(".")
        if bare.startswith("__i") and (found := TABLE.get(f"{prefix}{dot}__{bare[3:]}")):
            return replace(found, name=name, in_place=True)
        if bare.endswith("_") and (found := TABLE.get(name[:-1])):
            return replace(found, name=name, in_place=True)
        if (found := TABLE.get(name.removesuffix("_copy"))) and found.sharing != "never":
            return replace(found, name=name, sharing="never")
    return None
