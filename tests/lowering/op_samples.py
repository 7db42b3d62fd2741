"""Runs entries of PyTorch's own operator database through the compiler, with every dim dynamic."""

import warnings
from dataclasses import dataclass
from functools import cache, partial
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import anyshape
from anyshape._compiler.frontends.torch.capture import capture
from anyshape._compiler.ir.graph import If
from lowering.graph_model import graph_model, is_half

_SAMPLES_PER_MODEL = 6
# Eager's float32 results are further than the tolerance from its own in float64, so those are the reference.
_IMPRECISE_IN_EAGER = ("matrix_exp",)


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
        try:
            for group in _groups(entry, samples) if native else ([sample] for sample in samples):
                _check(*_as_model(entry, group), name, anyshape.compile if native else graph_model)
        except anyshape.Error as error:
            return Outcome("refused", str(error))
        except AssertionError as error:
            return Outcome("wrong", str(error))
    return Outcome("pass")


def _groups(entry, samples):
    """Samples share a model, to save the C compiler's time, unless they branch: their paths would multiply."""
    plain = []
    for sample in samples:
        model, example = _as_model(entry, [sample])
        if any(isinstance(node.op, If) for node in capture(model, tuple(map(_copy, example))).program.graph.walk()):
            yield [sample]
        else:
            plain.append(sample)
    yield from (plain[start : start + _SAMPLES_PER_MODEL] for start in range(0, len(plain), _SAMPLES_PER_MODEL))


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


def _as_model(entry, samples):
    calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]

    def model(*tensors):
        return [entry.op(*args, **kwargs) for args, kwargs in _with_tensors(calls, list(tensors))]

    return model, [leaf for leaf in tree_leaves(calls) if isinstance(leaf, torch.Tensor)]


def _check(model, example, name, compile):
    def eager(seed):
        torch.manual_seed(seed)
        return tree_leaves(model(*map(_copy, example)))

    got = tree_leaves(compile(model, tuple(map(_copy, example)))(*map(_copy, example)))
    wanted, state = eager(0), torch.get_rng_state()
    assert len(got) == len(wanted), f"got {len(got)} results, expected {len(wanted)}"
    redrawn = [] if torch.equal(state, torch.manual_seed(0).get_state()) else [eager(seed) for seed in range(1, 64)]
    if name in _IMPRECISE_IN_EAGER:
        wanted = [x.to(like.dtype) for x, like in zip(tree_leaves(model(*(x.double() for x in example))), wanted)]
    if name in _DETERMINED:
        for ours, theirs in zip(got, wanted):
            _compare(ours, theirs, is_settled=False)
        got, wanted, *redrawn = (_determined(results, *_DETERMINED[name]) for results in (got, wanted, *redrawn))
    same = partial(torch.allclose, rtol=2e-5, atol=2e-5) if name in _DETERMINED else _same
    for ours, theirs, *others in zip(got, wanted, *redrawn):
        _compare(ours, theirs, is_settled="empty" not in name and all(same(theirs, other) for other in others))


def of_svd(u, values, v):
    """What is determined: the values, the product of the factors, and that their columns are orthonormal."""
    count = values.shape[-1]
    return values, u[..., :count] * values.unsqueeze(-2) @ v[..., :count].mT, u.mT @ u, v.mT @ v


def of_eigh(values, vectors):
    return of_svd(vectors, values, vectors)


# The entries whose vectors have open signs, each with its number of results and what those determine.
_DETERMINED = {
    "linalg.eigh": (2, of_eigh),
    "linalg.svd": (3, lambda u, values, vh: of_svd(u, values, vh.mT)),
    **dict.fromkeys(["svd", "svd_lowrank", "pca_lowrank"], (3, of_svd)),
}


def _determined(results, count, of_one):
    tensors = list(map(torch.as_tensor, results))
    return [x for start in range(0, len(tensors), count) for x in of_one(*tensors[start : start + count])]


def _copy(tensor):
    """Keeps the strides and the storage around it, which some ops can see."""
    if tensor.layout != torch.strided:
        return tensor.clone()
    storage = tensor.untyped_storage().clone()
    return torch.empty(0, dtype=tensor.dtype).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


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
    if is_half(theirs) and ours.dtype == torch.float32:  # half precision is computed in float32
        ours = ours.to(theirs.dtype)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"got {ours.dtype}{list(ours.shape)}"
    if is_settled:
        is_wide = (theirs.is_floating_point() or theirs.is_complex()) and not is_half(theirs)
        tolerance = {"rtol": 1e-4, "atol": 1e-4} if is_wide else {}
        torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)
