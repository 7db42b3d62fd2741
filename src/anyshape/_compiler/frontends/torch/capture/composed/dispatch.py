"""Sends each torch function that meets a sparse or quantised tensor, or makes one, to its form in plain ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self

import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import StandIn
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.tensors import Traced
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal
from anyshape._compiler.frontends.torch.lowering.table import name_of, op_name, op_names

Form = Callable[..., Any]
"""Takes the `Call`, and then its arguments. It may give `DECLINED`, upon which the call is refused."""

_MAKERS: dict[str, Form] = {}
_OPERATORS = op_names(
    "add sub mul truediv matmul radd rsub rmul rmatmul iadd isub imul itruediv neg len bool getitem setitem"
)


class Call(NamedTuple):
    composer: Composer
    function: Any

    @property
    def ops(self) -> Operators:
        return self.composer.ops

    @property
    def is_in_place(self) -> bool:
        name = self.function.__name__
        return bool(name.startswith("__i") if name.endswith("__") else name.endswith("_"))

    @property
    def is_reflected(self) -> bool:
        return bool(self.function.__name__.startswith("__r"))

    def again(self, *args: Any, **kwargs: Any) -> Any:
        """The same function, of other arguments."""
        return self.ops.call(self.function, args, kwargs)

    def refuse(self, what: str, remedy: str) -> Refusal:
        return self.ops.trace.refuse(f"{what} cannot be compiled", remedy)


class Composed(StandIn):
    """Its attributes and operators are a tensor's, and go to `Operators` as a tensor's do."""

    plain = torch.Tensor
    forms: ClassVar[dict[str, Form]]
    noun: ClassVar[str]
    remedy: ClassVar[str]

    def __init__(self, ops: Operators) -> None:
        self.ops = ops
        ops.trace.journal.created(self)

    def __init_subclass__(cls) -> None:
        cls.forms = {}

    @classmethod
    def of(cls, ops: Operators, real: torch.Tensor) -> Self | None:
        """The parts of a real tensor, if it is of this kind."""
        raise NotImplementedError

    @classmethod
    def handles(cls, names: str) -> Callable[[Form], Form]:
        """Names are as `op_name` gives them."""
        return partial(_enter, cls.forms, names)

    def attribute(self, name: str) -> Any:
        if name == "__class__" or not hasattr(torch.Tensor, name):
            return super().attribute(name)
        if not callable(found := getattr(torch.Tensor, name)):
            return self.ops.call(found.__get__, (self,), {})
        return lambda *args, **kwargs: self.ops.call(found, (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.attribute(name)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Only so that torch's functions take it. The trace's mode sees the call first."""
        return Traced.__torch_function__(func, types, args, kwargs)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *args: self.attribute(name)(*args)


for _method in _OPERATORS:
    setattr(Composed, f"__{_method}__", _operator(f"__{_method}__"))


def makes(names: str) -> Callable[[Form], Form]:
    """For functions that need no sparse or quantised argument. An op outside ATen has its namespace in its name."""
    return partial(_enter, _MAKERS, names)


def _enter(table: dict[str, Form], names: str, form: Form) -> Form:
    table.update(dict.fromkeys(names.split(), form))
    return form


class Composer:
    def __init__(self, ops: Operators) -> None:
        self.ops = ops
        self._of_real: dict[int, tuple[Any, Any]] = {}

    def __call__(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """`DECLINED` for a call that has nothing to do with these tensors."""
        given = (x for arg in (*args, *kwargs.values()) for x in (arg if type(arg) in (list, tuple) else (arg,)))
        first = next((x for x in map(self._composed, given) if isinstance(x, Composed)), None)
        name = _name(function)
        if first is None and name not in _MAKERS and not name.startswith("quantized."):
            return DECLINED
        call, form = Call(self, function), _MAKERS.get(name)
        if first is not None:
            form = first.forms.get(name, form)
        args = [type(x)(map(self._composed, x)) if type(x) in (list, tuple) else self._composed(x) for x in args]
        kwargs = {key: self._composed(x) for key, x in kwargs.items()}
        if form is not None and _takes(form, args, kwargs) and (result := form(call, *args, **kwargs)) is not DECLINED:
            return result
        if first is None:
            raise call.refuse(f"{name} with these arguments" if form else name, "leave this layer in floats or dense")
        raise call.refuse(
            f"{name} of a {first.noun} tensor" + (", with these arguments," if form else ""), first.remedy
        )

    def once(self, real: Any, convert: Callable[[], Any]) -> Any:
        """What an object of the model is taken apart into. Its tensors must be the same each time."""
        if id(real) not in self._of_real:
            with internals.DisableTorchFunction():
                self._of_real[id(real)] = real, convert()
        return self._of_real[id(real)][1]

    def _composed(self, x: Any) -> Any:
        if isinstance(x, Traced) or not isinstance(x, torch.Tensor):
            return x
        with internals.DisableTorchFunction():
            if x.layout == torch.strided and not x.is_quantized:
                return x
        kinds = (kind.of(self.ops, x) for kind in Composed.__subclasses__())
        return self.once(x, lambda: next((found for found in kinds if found is not None), x))


@cache
def _name(function: Any) -> str:
    is_outside_aten = any(op.namespace != "aten" for op in internals.overloads_of(function))
    return name_of(getattr(function, "overloadpacket", function)) if is_outside_aten else op_name(function)


def _takes(form: Form, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(form).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True
