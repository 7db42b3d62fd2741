"""Natural mistakes in the example, each with its fix."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch.capture.arguments import signature_of
from anyshape._compiler.frontends.torch.capture.preserving import modules_of
from anyshape._compiler.ir.graph import Program, ops
from anyshape._errors import CompileError
from anyshape._format.containers import CONTAINERS
from anyshape._runtime.mistakes import is_raw

# Their objects do a whole job: they prepare text, pictures or sound, and call a model on the tensors.
_JOB_PACKAGES = ("transformers.pipelines.", "sentence_transformers.")
_FOR_A_WHOLE_JOB = (
    "To go from text, pictures or sound to the answer, give the model's name or folder to anyshape.pipeline. "
    "To speed up a pipeline of transformers or a SentenceTransformer, give it to anyshape.accelerate. "
    "Otherwise prepare the tensors yourself, and compile the model that takes them"
)


def _baked_in() -> CompileError:
    return CompileError(
        "the example's text would be fixed at compile time, and the results depend on nothing else, so they would be "
        f"the same in every call. {_FOR_A_WHOLE_JOB}"
    )


@contextmanager
def explained(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Adds the likely fix to an error of tracing."""
    leaves = CONTAINERS.leaves([args, kwargs])
    has_only_raw = any(map(is_raw, leaves)) and not any(isinstance(x, torch.Tensor | np.ndarray) for x in leaves)
    if has_only_raw and _does_a_whole_job(model):
        raise _baked_in()  # tracing would take long to find that out
    try:
        yield
    except CompileError as error:
        if _is_meant_as_keywords(model, args):
            fix = "If the example's items are the model's arguments, pass it as kwargs="
        elif has_only_raw or _is_pipeline(model):
            fix = _FOR_A_WHOLE_JOB
        elif any(map(_is_double, leaves)) and not _has_doubles(model) and _is_about_doubles(str(error)):
            fix = "The example is in float64, which is numpy's default. Convert it, as with .astype('float32')"
        else:
            raise
        first, newline, rest = str(error).partition("\n")
        error.args = (f"{first}\n{rest}\n{fix}." if newline else f"{first}. {fix}",)
        raise


def refuse_baked_text(program: Program, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Text may choose what a model does to its inputs. It is a mistake only where it is meant as the input."""
    if program.states or program.updates or not any(map(is_raw, CONTAINERS.leaves([args, kwargs]))):
        return
    graph = program.graph
    sizes = {*program.sizes, *(given.symbol for given in program.inputs)}
    nodes = [node for node in graph.walk() if not isinstance(node.op, ops.Check)]
    is_varied = any(isinstance(node.op, ops.Random) or node.op.symbols & sizes for node in nodes)
    if not is_varied and not any(graph.users.get(value) for value in graph.parameters):
        raise _baked_in()


def _is_meant_as_keywords(model: Any, args: Sequence[Any]) -> bool:
    if len(args) != 1 or not isinstance(args[0], Mapping):
        return False
    return not signature_of(model).parameters.keys().isdisjoint(args[0])


def _does_a_whole_job(model: Any) -> bool:
    classes = type(getattr(model, "__self__", model)).__mro__
    return any(kind.__module__.startswith(_JOB_PACKAGES) for kind in classes)


def _is_pipeline(model: Any) -> bool:
    return _does_a_whole_job(model) and not isinstance(getattr(model, "__self__", model), torch.nn.Module)


def _is_double(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray) and str(value.dtype).endswith("float64")


def _has_doubles(model: Any) -> bool:
    return any(_is_double(weight) for module in modules_of(model) for weight in module.parameters())


def _is_about_doubles(message: str) -> bool:
    return any(word in message.lower() for word in ("double", "float64", "f64"))
