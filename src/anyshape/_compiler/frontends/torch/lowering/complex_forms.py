"""The ways in which a lowering for real tensors comes to take complex ones. See `ops/complex_arguments.py`.

A lowering is never handed a complex argument unless it has such a form, since it would take the pairs for real numbers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial, reduce
from inspect import BoundArguments
from operator import add
from typing import Any

import torch

from anyshape._compiler.frontends.torch.internals import tree_leaves, tree_map
from anyshape._compiler.frontends.torch.lowering.arguments import axes_of
from anyshape._compiler.frontends.torch.lowering.table import COMPLEX_FORMS, ComplexForm, F, has_complex
from anyshape._compiler.frontends.torch.lowering.tensor import (
    TorchValue,
    Unsupported,
    as_tensor,
    from_parts,
    parts_of,
)


def _enter(names: str, form: ComplexForm) -> None:
    """One name of an entry stands for all."""
    for name in names.split():
        assert name not in COMPLEX_FORMS, f"{name} has two complex forms"
        COMPLEX_FORMS[name] = form


def complex_form(names: str) -> Callable[[F], F]:
    """Enters a function that takes the arguments of the real lowering."""

    def enter(function: F) -> F:
        _enter(names, lambda name, real, call: function(*call.args, **call.kwargs))
        return function

    return enter


def as_written(names: str) -> None:
    """For lowerings that use a tensor through its methods alone, and whose formula holds for complex numbers."""
    _enter(names, lambda name, real, call: real(*call.args, **call.kwargs))


def by_parts(names: str, values: str = "") -> None:
    """For ops that move or add elements: `f(z)` is `f(z.real) + 1j * f(z.imag)`.

    The elements are those of the first parameter, and of the parameters named in `values`.
    """
    _enter(names, partial(_by_parts, values.split()))


def multilinear(names: str, addend: str = "") -> None:
    """For products, which are linear in each tensor but for an `addend`: a sum over each choice of their parts."""
    _enter(names, partial(_multilinear, addend))


def on_magnitudes(names: str) -> None:
    """For norms. Those that depend on singular values, and not on the magnitudes of entries, are refused."""
    _enter(names, _on_magnitudes)


def _run(name: str, real: Callable[..., Any], call: BoundArguments, replaced: dict[str, Any]) -> Any:
    changed = BoundArguments(call.signature, call.arguments | replaced)
    if has_complex(list(changed.arguments.values())):
        raise Unsupported(f"{name} with these complex arguments")
    return real(*changed.args, **changed.kwargs)


def _by_parts(values: Sequence[str], name: str, real: Callable[..., Any], call: BoundArguments) -> Any:
    given = call.arguments
    cx, first = given["cx"], list(given)[1]
    if given.get("reduce") not in (None, "add", "sum"):
        raise Unsupported(f"{name} of complex tensors with reduce={given['reduce']!r}")
    dtype = given.get("dtype") or reduce(torch.promote_types, (x.dtype for x in tree_leaves(given[first])))
    elements = {key: given[key] for key in (first, *values) if given.get(key) is not None}
    elements = tree_map(lambda x: as_tensor(cx.b, x, dtype), elements)
    without_type = {"dtype": None} if "dtype" in given else {}
    if not dtype.is_complex:
        return _run(name, real, call, elements)

    def of_part(part: int) -> tuple[Any, list[TorchValue]]:
        """The result, and what is written to the first argument."""
        outer, cx.writes = cx.writes, []
        result = _run(name, real, call, tree_map(lambda x: parts_of(x)[part], elements) | without_type)
        written, cx.writes = [new for _, new in cx.writes], outer
        return result, written

    result, written = tree_map(lambda x, y: None if x is None else from_parts(x, y), of_part(0), of_part(1))
    for new in written:
        cx.write(given[first], new)
    return result


def _multilinear(addend: str, name: str, real: Callable[..., Any], call: BoundArguments) -> TorchValue:
    given = {key: x for key, x in call.arguments.items() if key != "cx"}
    factors = [x for key in given if key != addend for x in tree_leaves(given[key]) if _is_complex(x)]
    if not factors:
        raise Unsupported(f"{name} with these complex arguments")

    def term(choice: Sequence[int]) -> TorchValue:
        """A 1 chooses a factor's imaginary part. The addend goes into the first term of each part of the result."""
        parts = iter([parts_of(x)[part] for x, part in zip(factors, choice, strict=True)])
        chosen = {
            key: tree_map(lambda x: next(parts) if _is_complex(x) else x, item)
            for key, item in given.items()
            if key != addend
        }
        if (added := given.get(addend)) is not None:
            part = parts_of(added.to(factors[0].dtype))[choice[-1]]
            chosen[addend] = None if any(choice[:-1]) else part
        result = _run(name, real, call, chosen)
        return -result if sum(choice) % 4 >= 2 else result

    choices = list(itertools.product((0, 1), repeat=len(factors)))
    return from_parts(*(reduce(add, (term(x) for x in choices if sum(x) % 2 == part)) for part in (0, 1)))


def _on_magnitudes(name: str, real: Callable[..., Any], call: BoundArguments) -> TorchValue:
    given = call.arguments
    first, order = list(given)[1], given.get("ord", given.get("p"))
    is_of_matrices = "matrix" in name or ("linalg_norm" in name and len(axes_of(given[first], given.get("dim"))) == 2)
    if order == "nuc" or (is_of_matrices and order in (2, -2)):
        raise Unsupported(f"{name} of order {order!r} of complex matrices")
    return _run(name, real, call, {first: abs(given[first].to(given.get("dtype"))), "dtype": None})


def _is_complex(x: Any) -> bool:
    return isinstance(x, TorchValue) and x.dtype.is_complex
