"""`compile` and `export`: reading a model of any kind, and sending it through the stages."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from anyshape._compiler import budget, building
from anyshape._compiler.departures import retried_if_misled
from anyshape._compiler.description import ties_note
from anyshape._compiler.frontends.hub.blueprint import Part
from anyshape._compiler.ir.graph import Program
from anyshape._compiler.passes.state import tied_pairs
from anyshape._compiler.reporting import with_public_errors
from anyshape._errors import CompileError
from anyshape._hub import names_checkpoint
from anyshape._runtime.model import Model

Shapes: TypeAlias = Sequence[Any] | Mapping[str, Any] | None
Bounds: TypeAlias = Mapping[str, tuple[int | None, int | None]] | None


@with_public_errors
def compile(
    model: Any,
    example: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes = None,
    bounds: Bounds = None,
    target: str | Iterable[str] | None = None,
    state: Mapping[Any, Any] | None = None,
    state_dtype: Literal["float16"] | None = None,
    tolerance: float | None = None,
    samples: Iterable[Any] | None = None,
    weights: Literal["int8", "int4"] | None = None,
    skip_padding: Literal["proved", "always", "never"] = "proved",
    buckets: Any = None,
    delegate: Any = None,
    dump: str | os.PathLike[str] | None = None,
) -> Model:
    """Compiles a model for every size within its bounds.

    Args:
        model: a torch module or function, an `ExportedProgram`, an ONNX `ModelProto`, a `.onnx` or `.pt2` path, or
            the name or folder of a Hugging Face model.
        example: the positional arguments of one call of a module or function.
        kwargs: the keyword arguments of that call.
        shapes: the dims of each tensor argument, such as `["b s", "b 3 h w"]`, or a dict of them by name. Without it,
            every dim that the model lets vary is dynamic.
        bounds: the least and greatest value of named dims, such as `{"s": (1, 512)}`.
        target: one or more instruction sets. By default, the best of this machine.
        state: results to keep in the model as arguments of the next call, as `{argument: result}`.
        state_dtype: `"float16"` keeps growing float32 state, such as a key-value cache, in half the bytes.
        tolerance: the relative RMS error that each float result may have, such as 0.01. Each layer then runs in the
            fastest of float32, int16, int14, int8x16, int8 and int4 that keeps to it.
        samples: the arguments of a few real calls, on which that error is measured. By default, the example.
        weights: `"int8"` or `"int4"` quantises the weights of products and convolutions.
        skip_padding: whether masked tokens are left out: where that is `"proved"` to change no result, `"always"`,
            which changes the results at padded positions, or `"never"`.
        buckets: fixed sizes to pad calls to.
        delegate: another engine to hand subgraphs to.
        dump: a folder that gets the graph after each pass, and the C.

    Raises:
        CompileError: naming the line or node that cannot be compiled.
    """
    options = building.Options(
        target, state, weights, dump, buckets, delegate, skip_padding, bounds=bounds, state_dtype=state_dtype
    )
    request = budget.read_budget(tolerance, samples, options)
    with ExitStack() as scope:
        model, example, kwargs, shapes = _from_hub(model, example, kwargs, shapes, bounds, scope)

        def build(as_in_eager: bool) -> Model:
            program, verify = read_model(model, example, kwargs, shapes, bounds, state, as_in_eager=as_in_eager)
            if state is not None:
                ties = ties_note(program, tied_pairs(program, state))
                program = replace(program, notes=program.notes | {"ties": ties})
            if request is None:
                return building.build(program, options, verify)
            if request.samples:
                return budget.build(program, options, verify, request)
            call = _example_call(model, example, kwargs, is_traced=verify is not None)
            return budget.build(program, options, verify, replace(request, example=call))

        return retried_if_misled(build)


@with_public_errors
def export(
    model: Any,
    example: Any = None,
    *,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes = None,
    bounds: Bounds = None,
    buckets: Any = None,
) -> list[Path]:
    """Writes a model as ONNX or StableHLO, as `path` ends in `.onnx` or `.mlir`, and lists the files written.

    The other arguments are those of `compile`. With `buckets`, each bucket also gets a file of fixed shapes.
    """
    source = _from_hub(model, example, kwargs, shapes, bounds, None)

    def write(as_in_eager: bool) -> list[Path]:
        program, verify = read_model(*source, bounds, as_in_eager=as_in_eager)
        return building.export(program, path, buckets, verify)

    return retried_if_misled(write)


@with_public_errors
def read_model(
    model: Any,
    example: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    shapes: Shapes = None,
    bounds: Bounds = None,
    state: Mapping[Any, Any] | None = None,
    *,
    as_in_eager: bool = False,
) -> tuple[Program, building.Verifier | None]:
    """The graph, and for a traced model a function that compares a compiled one with it."""
    is_path = isinstance(model, str | os.PathLike)
    is_exported = _is_exported(model)
    is_onnx = not is_exported and (is_path or _is_instance(model, "onnx", "ModelProto"))
    if not (is_exported or is_onnx or callable(model)):
        raise CompileError(
            f"model: got {type(model).__name__}, expected a torch module, a function, an ExportedProgram, "
            "an ONNX ModelProto, the path of a .onnx or .pt2 file, or the name of a Hugging Face model"
        )
    if not (is_exported or is_onnx) and example is None and kwargs is None:
        is_pipeline = _is_instance(model, "transformers.pipelines", "Pipeline")
        raise CompileError(
            "a module or function is compiled from an example: give the arguments of one call"
            + ". For a pipeline of transformers, use anyshape.accelerate or anyshape.pipeline" * is_pipeline
        )
    try:
        if is_onnx:
            from anyshape._compiler.frontends.onnx import import_onnx
        elif is_exported:
            from anyshape._compiler.frontends.torch.fx import import_exported
        else:
            from anyshape._compiler.frontends.torch.capture import capture
    except ModuleNotFoundError as error:
        extra = "onnx" if is_onnx else "torch"
        raise CompileError(f"this model needs '{error.name}': install anyshape with its [{extra}] extra") from error
    if is_onnx:
        return import_onnx(model, shapes, bounds), None
    if is_exported:
        return import_exported(model, shapes, bounds), None
    tied = list(state) if isinstance(state, Mapping) else ()
    captured = capture(model, _as_args(example), kwargs or {}, shapes, bounds, tied, as_in_eager=as_in_eager)
    return captured.program, captured.verify


def _from_hub(
    model: Any, example: Any, kwargs: Mapping[str, Any] | None, shapes: Shapes, bounds: Bounds, scope: ExitStack | None
) -> tuple[Any, Any, Mapping[str, Any] | None, Shapes]:
    """The first four arguments, with a Hugging Face model's name or folder turned into a module and its example."""
    if not (isinstance(model, str | os.PathLike) and names_checkpoint(model)):
        return model, example, kwargs, shapes
    name = os.fspath(model)
    try:
        from anyshape._compiler.frontends.hub.bare import open_bare
    except ModuleNotFoundError as error:
        raise CompileError(f"'{name}' is no file. If it is a Hugging Face model, install '{error.name}'") from error
    part = open_bare(name, Part(None, _as_args(example), kwargs, shapes, bounds), scope)
    return part.model, part.example, part.kwargs, part.shapes


def _as_args(example: Any) -> tuple[Any, ...]:
    return () if example is None else tuple(example) if isinstance(example, tuple | list) else (example,)


def _example_call(model: Any, example: Any, kwargs: Mapping[str, Any] | None, is_traced: bool) -> Any:
    """The example as a sample. An exported program may hold its own, and an ONNX file has none."""
    if is_traced or kwargs:
        return budget.Call(_as_args(example), kwargs or {})
    if example is None and _is_exported(model):
        from anyshape._compiler.frontends.torch.fx import load_exported

        own = (load_exported(model) if isinstance(model, str | os.PathLike) else model).example_inputs
        return own and budget.Call(*own)
    return example


def _is_exported(model: Any) -> bool:
    is_path = isinstance(model, str | os.PathLike)
    return _is_instance(model, "torch.export", "ExportedProgram") or (is_path and Path(model).suffix == ".pt2")


def _is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: an object of a class means that its module is loaded."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
