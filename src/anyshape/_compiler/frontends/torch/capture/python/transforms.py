"""The transforms of `torch.func` and `torch.autograd.functional`, in plain Python over two intrinsics.

All are by reverse mode. A product of the Jacobian with a tangent is the derivative of a pullback, which is linear, by
its argument.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.python.source import interpreted
from anyshape._compiler.frontends.torch.internals import tree_flatten, tree_leaves, tree_unflatten


def variable(x: torch.Tensor) -> torch.Tensor:
    """A tensor equal to `x` by which gradients can be taken. Its own gradient goes on to `x`."""
    raise NotImplementedError("an intrinsic")


def pulled_back(outputs: Sequence[Any], seeds: Sequence[Any], variables: Sequence[Any]) -> list[torch.Tensor]:
    """The gradients, with zeros for None. They can be differentiated again if the gradient mode is on."""
    raise NotImplementedError("an intrinsic")


@interpreted
def _each(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    return tree_unflatten([function(x) if isinstance(x, torch.Tensor) else x for x in leaves], structure)


@interpreted
def _as_outside(tree: Any) -> Any:
    """A transform's results have a history only where the caller records one."""
    return tree if torch.is_grad_enabled() else _each(torch.Tensor.detach, tree)


@interpreted
def vjp(func: Any, *primals: Any, has_aux: bool = False) -> Any:
    variables = _each(variable, primals)
    leaves, structure = tree_flatten(variables)
    with torch.enable_grad():
        result = func(*variables)
    outputs = tree_leaves(result[0] if has_aux else result)

    def pullback(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        with torch.set_grad_enabled(torch.is_grad_enabled() if create_graph is None else create_graph):
            return tree_unflatten(pulled_back(outputs, tree_leaves(cotangents), leaves), structure)

    return (_as_outside(result[0]), pullback, _as_outside(result[1])) if has_aux else (_as_outside(result), pullback)


@interpreted
def _vjp_by(argnums: Any, func: Any, args: Sequence[Any], kwargs: Any, has_aux: bool) -> Any:
    """The pullback gives one gradient for an int, and a tuple for a tuple."""
    places = [place % len(args) for place in ((argnums,) if isinstance(argnums, int) else argnums)]

    def of_chosen(chosen: Any) -> Any:
        given = list(args)
        for place, x in zip(places, (chosen,) if isinstance(argnums, int) else chosen):
            given[place] = x
        return func(*given, **kwargs)

    primal = args[argnums] if isinstance(argnums, int) else tuple([args[place] for place in places])
    result, pullback, *aux = vjp(of_chosen, primal, has_aux=has_aux)
    return result, lambda cotangents: pullback(cotangents)[0], *aux


@interpreted
def grad_and_value(func: Any, argnums: Any = 0, has_aux: bool = False) -> Any:
    def transformed(*args: Any, **kwargs: Any) -> Any:
        value, pullback, *aux = _vjp_by(argnums, func, args, kwargs, has_aux)
        if value.dim():
            raise RuntimeError("grad needs a function that gives a 0-d tensor")
        return pullback(torch.ones_like(value)), (value, aux[0]) if has_aux else value

    return transformed


@interpreted
def grad(func: Any, argnums: Any = 0, has_aux: bool = False) -> Any:
    def transformed(*args: Any, **kwargs: Any) -> Any:
        gradient, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return transformed


@interpreted
def _jacobian_of(outputs: list[torch.Tensor], place: int, pullback: Any) -> Any:
    """Of one output, a row at a time."""
    output = outputs[place]
    seeds = [torch.zeros_like(x) for x in outputs]
    structure = tree_flatten(pullback(seeds))[1]

    def row(index: torch.Tensor) -> Any:
        unit = (torch.arange(output.numel()) == index).to(output.dtype).reshape(output.shape)
        return tuple(tree_leaves(pullback([*seeds[:place], unit, *seeds[place + 1 :]])))

    stacks = torch.vmap(row)(torch.arange(output.numel()))
    return tree_unflatten([x.reshape((*output.shape, *x.shape[1:])) for x in stacks], structure)


@interpreted
def jacrev(func: Any, argnums: Any = 0, has_aux: bool = False, **options: Any) -> Any:
    def transformed(*args: Any) -> Any:
        result, pullback, *aux = _vjp_by(argnums, func, args, {}, has_aux)
        outputs, structure = tree_flatten(result)
        jacobians = tree_unflatten([_jacobian_of(outputs, n, pullback) for n, _ in enumerate(outputs)], structure)
        return (jacobians, aux[0]) if has_aux else jacobians

    return transformed


@interpreted
def hessian(func: Any, argnums: Any = 0) -> Any:
    return jacrev(jacrev(func, argnums), argnums)


@interpreted
def jvp(func: Any, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    result, pullback, *aux = vjp(func, *primals, has_aux=has_aux)
    _, pushforward = vjp(pullback, _each(torch.zeros_like, result))
    return result, pushforward(tangents)[0], *aux


@interpreted
def jacobian(func: Any, inputs: Any, create_graph: bool = False, *options: Any, **named: Any) -> Any:
    with torch.set_grad_enabled(create_graph):
        if isinstance(inputs, tuple):
            return jacrev(func, tuple(range(len(inputs))))(*inputs)
        return jacrev(func)(inputs)


@interpreted
def hessian_at(func: Any, inputs: Any, create_graph: bool = False, *options: Any, **named: Any) -> Any:
    argnums = tuple(range(len(inputs))) if isinstance(inputs, tuple) else 0
    return jacobian(grad(lambda *args: func(*args).reshape(()), argnums), inputs, create_graph)


@interpreted
def batched_grad(outputs: Any, inputs: Any, seeds: list[torch.Tensor], **options: Any) -> Any:
    return torch.vmap(lambda *rows: torch.autograd.grad(outputs, inputs, rows, **options))(*seeds)


FORMS: dict[Any, Any] = {
    torch.func.grad: grad,
    torch.func.grad_and_value: grad_and_value,
    torch.func.vjp: vjp,
    torch.func.jvp: jvp,
    torch.func.jacrev: jacrev,
    torch.func.jacfwd: jacrev,
    torch.func.hessian: hessian,
    torch.autograd.functional.jacobian: jacobian,
    torch.autograd.functional.hessian: hessian_at,
}
