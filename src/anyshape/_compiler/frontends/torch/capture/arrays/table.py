"""Where translations are entered."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from anyshape._compiler.frontends.torch.capture.arrays.operands import CONVERSIONS, Untranslatable
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Translation:
    """`function` takes the operators and then numpy's arguments, and gives tensors in place of arrays.

    Numpy gives a scalar for a 0-d result, unless the function `keeps_arrays`. One that `writes` changes an array,
    which is its first.
    """

    function: Callable[..., Any]
    keeps_arrays: bool
    writes: bool

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(self, ops: Operators, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            call = self._signature.bind(ops, *args, **kwargs)
        except TypeError:
            raise Untranslatable from None
        for name, value in call.arguments.items():
            parameter = self._signature.parameters[name]
            if (convert := CONVERSIONS.get(str(parameter.annotation).removesuffix(" | None"))) is None:
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                call.arguments[name] = tuple(convert(ops, item) for item in value)
            elif value is not None:
                call.arguments[name] = convert(ops, value)
        return self.function(*call.args, **call.kwargs)


TRANSLATIONS: dict[Any, Translation] = {}
"""A method is entered as its class has it, such as `np.ndarray.sum`, and takes its owner first."""


def translates(*functions: Any, keeps_arrays: bool = False, writes: bool = False) -> Callable[[F], F]:
    def enter(function: F) -> F:
        TRANSLATIONS.update(dict.fromkeys(functions, Translation(function, keeps_arrays, writes)))
        return function

    return enter
