"""Runs entries of PyTorch's own operator database through the compiler, with every dim dynamic."""

import warnings
from dataclasses import dataclass
from functools import cache
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import anyshape
from anyshape._compiler.capture import capture
from anyshape._compiler.graph import evaluate_program

_SAMPLES_PER_MODEL = 6


@dataclass(frozen=True)
class Outcome:
    """`status` is `pass`, `refused` if the compiler said why it cannot, or `wrong`."""

    status: str
    detail: str = ""


@cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


def check_entry(name, dtype=torch.float32, most=None, native=True):
    """Checks at most `most` of the entry's samples, evenly spread. Without `native`, numpy evaluates the graph."""
    entry = entries()[name]
    # The database reseeds around random ops, which is no part of the op.
    unseeded = mock.patch("torch.testing._internal.common_methods_invocations.wrapper_set_seed", _call)
    with warnings.catch_warnings(action="ignore"), unseeded:
        torch.manual_seed(0)
        samples = list(entry.sample_inputs("cpu", dtype))
        if most is not None and len(samples) > most:
            samples = [samples[round(place)] for place in np.linspace(0, len(samples) - 1, most)]
        together = _SAMPLES_PER_MODEL if native else 1
        for start in range(0, len(samples), together):
            if (outcome := _check(entry, samples[start : start + together], native)).status != "pass":
                return outcome
    return Outcome("pass")


def _call(op, *args, **kwargs):
    return op(*args, **kwargs)


def _with_tensors(item, tensors):
    """`item` with each of its tensors replaced by the next of `tensors`."""
    if isinstance(item, torch.Tensor):
        return tensors.pop(0)
    if isinstance(item, dict):
        return {key: _with_tensors(value, tensors) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)([_with_tensors(part, tensors) for part in item])
    return item


def _check(entry, samples, native):
    calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
    example = [leaf for leaf in tree_leaves(calls) if isinstance(leaf, torch.Tensor)]

    def model(*tensors):
        return [entry.op(*args, **kwargs) for args, kwargs in _with_tensors(calls, list(tensors))]

    def eager(seed):
        torch.manual_seed(seed)
        return tree_leaves(model(*map(_copy, example)))

    try:
        wanted, again = eager(1), eager(2)
    except (RuntimeError, AssertionError) as error:
        return Outcome("refused", f"eager fails: {error}")
    try:
        got = (_run_native if native else _run_graph)(model, example, wanted)
    except anyshape.Error as error:
        return Outcome("refused", str(error))
    try:
        for ours, theirs, other in zip(got, wanted, again, strict=True):
            _compare(ours, theirs, is_settled="empty" not in entry.name and _same(theirs, other))
    except (AssertionError, ValueError) as error:
        return Outcome("wrong", str(error))
    return Outcome("pass")


def _copy(tensor):
    """Keeps the strides and the storage around it, which some ops can see."""
    if tensor.layout != torch.strided:
        return tensor.clone()
    storage = tensor.untyped_storage().clone()
    return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _run_native(model, example, wanted):
    compiled = anyshape.compile(model, tuple(map(_copy, example)))
    return tree_leaves(compiled(*map(_copy, example)))


def _run_graph(model, example, wanted):
    program = capture(model, tuple(map(_copy, example))).program
    arrays = [(x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy() for x in example]
    results = evaluate_program(program, arrays + [state.initial for state in program.states])
    variant = program.variants[int(results[0]) if len(program.variants) > 1 else 0]
    return [_typed(leaf, results, like) for leaf, like in zip(_structure_leaves(variant), wanted, strict=True)]


def _structure_leaves(structure):
    if not hasattr(structure, "items"):
        return [structure]
    return [leaf for item in structure.items for leaf in _structure_leaves(item)]


def _typed(leaf, results, like):
    if not hasattr(leaf, "index"):
        return leaf.value
    result = torch.from_numpy(np.array(results[leaf.index]))
    if not isinstance(like, torch.Tensor):
        return result.item()
    return result.to(like.dtype) if like.is_floating_point() and like.itemsize < 4 else result


def _same(first, second):
    if not isinstance(first, torch.Tensor):
        return True
    return first.shape == second.shape and bool(((first == second) | (first != first)).all())


def _compare(ours, theirs, is_settled):
    """A result that is random, or left unset, is checked for its shape and type."""
    if not isinstance(theirs, torch.Tensor):
        assert ours == theirs, f"got {ours}, expected {theirs}"
        return
    ours = torch.as_tensor(ours)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"got {ours.dtype}{list(ours.shape)}"
    if is_settled:
        is_wide = theirs.is_floating_point() and theirs.itemsize >= 4
        tolerance = {"rtol": 1e-4, "atol": 1e-4} if is_wide else {}
        torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
