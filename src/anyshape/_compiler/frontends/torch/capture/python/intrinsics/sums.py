"""Intrinsics for `sum` and `math.sumprod`, which from Python 3.12 round less often than `+` does."""

from __future__ import annotations

import ast
import math
import sys
from typing import TYPE_CHECKING, Any

from anyshape._compiler.frontends.torch.capture.python.intrinsics.containers import taken
from anyshape._compiler.frontends.torch.capture.python.intrinsics.table import replaces
from anyshape._compiler.frontends.torch.capture.python.plain_forms import sum_of_products
from anyshape._compiler.frontends.torch.capture.symbolic.item_forms import NumberForm, TensorForm
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import (
    ComplexNumber,
    Number,
    apply,
    type_of,
)
from anyshape._compiler.frontends.torch.capture.symbolic.splices import Splice

if TYPE_CHECKING:
    from anyshape._compiler.frontends.torch.capture.python.interpreter import Interpreter

# The types of total for which `sum` keeps the rounding error apart.
_COMPENSATED: tuple[type, ...] = ()
if sys.version_info >= (3, 12):
    _COMPENSATED = (float, complex) if sys.version_info >= (3, 14) else (float,)


@replaces(sum)
def _sum(py: Interpreter, function: Any, items: Any, start: Any = 0) -> Any:
    """CPython adds in stages: ints, then floats, then complex numbers. After any other item it only uses `+`."""
    items = taken(py, items)
    if type(items) in (list, tuple) and all(type(x) in (bool, int, float, complex) for x in (start, *items)):
        return py.directly(sum, items, start)
    held = py.journal.created(Variables(total=start, real=0.0, imag=0.0, is_staged=True))

    def read(name: str) -> Any:
        return held.read(py.trace, name)

    def is_compensated() -> bool:
        return _type(read("total")) in _COMPENSATED and bool(read("is_staged"))

    def corrected() -> Any:
        if not is_compensated():
            return read("total")
        real = _with_error(py, read("total").real, read("real"))
        if _type(read("total")) is float:
            return real
        return py.call(complex, (real, _with_error(py, read("total").imag, read("imag"))), {})

    def changes(total: Any, item: Any) -> dict[str, Any]:
        kind = _type(item)
        is_real = issubclass(kind, int) or kind is float or (issubclass(kind, float) and _type(total) is complex)
        if is_compensated() and (is_real or kind is _type(total)):
            addend = py.call(float, (item,), {}) if is_real else item.real
            real, error = _two_sum(total.real, addend)
            counts = not issubclass(kind, int) or complex in _COMPENSATED  # before 3.14, an int's error is lost
            errors = {"real": read("real") + error} if counts else {}
            if _type(total) is float:
                return errors | {"total": real}
            imag, error = (total.imag, 0.0) if is_real else _two_sum(total.imag, item.imag)
            return errors | {"total": py.call(complex, (real, imag), {}), "imag": read("imag") + error}
        new = py.binary(ast.Add(), corrected(), item)
        if not _COMPENSATED or _type(new) not in (int, float, complex):
            return {"total": new}
        stays = (_type(total), _type(new)) in ((int, float), (int, complex), (float, complex))
        stays |= _type(total) is int and kind in (int, bool)
        return {"total": new, "real": 0.0, "imag": 0.0} | ({} if stays else {"is_staged": False})

    def add(item: Any) -> bool:
        new = changes(read("total"), item)
        py.journal.touch(held)
        held.update(new)
        return True

    site: Any = function, py.trace.b.source
    py.for_each(site, items, add)
    return corrected()


def _type(value: Any) -> type:
    return complex if isinstance(value, ComplexNumber) else type_of(value)


def _may_be_float(element: Any) -> bool:
    if not isinstance(element, Splice):
        return type_of(element) is float
    form = element.form
    return form.plain is float if isinstance(form, NumberForm) else not isinstance(form, TensorForm)


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and its exact error, by Knuth's method."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _with_error(py: Interpreter, total: Any, error: Any) -> Any:
    """An error that is not finite comes of an infinite total, which stays as it is."""
    counts = (error != 0) & (abs(error) < math.inf)
    if isinstance(counts, Number):
        return apply(py.trace, "ite", counts, total + error, total)
    return total + error if counts else total


if sys.version_info >= (3, 12):

    @replaces(math.sumprod)
    def _sum_of_products(py: Interpreter, function: Any, *operands: Any) -> Any:
        """Python multiplies and adds floats in about triple precision, for which it needs their values."""
        lists = [py.call(list, (operand,), {}) for operand in operands]
        if len(lists) == 2 and not any(_may_be_float(x) for items in lists for x in items):
            return py.call(sum_of_products, lists, {})
        return py.native(function, py.plain([list(py.iterate(items)) for items in lists]), {})
