"""Traces a torch module or a plain function into a program that is right at every size. See docs/capture.md."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, describe
from anyshape._compiler.frontends.torch.capture.preserving import as_exporting, modules_of, preserved
from anyshape._compiler.frontends.torch.capture.python.interpreter import check_mode
from anyshape._compiler.frontends.torch.capture.ranges import narrowed
from anyshape._compiler.frontends.torch.capture.state import Memory
from anyshape._compiler.frontends.torch.capture.symbolic.observed import Observed
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.capture.tracing import Tracing
from anyshape._compiler.frontends.torch.capture.variations import limited, with_arrays_settled
from anyshape._compiler.frontends.torch.capture.verification import Captured
from anyshape._compiler.ir.graph import Program
from anyshape._errors import CompileError

__all__ = ["Captured", "capture"]

_MOST_TRACES = 40


def capture(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, shapes: Any = None, bounds: Any = None
) -> Captured:
    """Traces again for as long as a trace teaches something about the arguments, the state or the loops."""
    for module in modules_of(model):
        check_mode(module)
    memory = Memory()
    loop_styles: dict[Hashable, int] = {}
    trace_aside = partial(_trace_aside, model, memory, loop_styles)
    declared = arguments = with_arrays_settled(describe(model, args, kwargs or {}, shapes, bounds), trace_aside)
    for _ in range(_MOST_TRACES):
        tracing = Tracing(model, arguments, memory, loop_styles)
        try:
            with preserved(model), as_exporting():
                program = tracing.run()
        except Retrace as lesson:
            loop_styles |= lesson.loop_styles
            arguments = arguments.with_fixed(lesson.fixed_floats)
            continue
        except CompileError:
            # What went wrong may be out of reach at the sizes that the model accepts.
            if tracing.py.ops.unsupported or (better := narrowed(arguments, tracing.so_far())) is None:
                raise
            arguments = better
            continue
        better = narrowed(arguments, program.graph)
        if not memory.learn(tracing.py) and better is None:
            program, arguments = limited(model, program, arguments, tracing.trace.observed, trace_aside)
            declared = replace(declared, same=arguments.same)
            return Captured(program, model, arguments, declared, memory, tracing.touched, tracing.halves())
        arguments = better or arguments
    raise CompileError(f"the model still had not settled after {_MOST_TRACES} traces; describe its inputs with shapes=")


def _trace_aside(
    model: Any, memory: Memory, loop_styles: dict[Hashable, int], arguments: Arguments
) -> tuple[Program | CompileError, Observed]:
    """A trace of another form of call, from which the model's own traces learn nothing."""
    for _ in range(_MOST_TRACES):
        tracing = Tracing(model, arguments, memory, loop_styles)
        try:
            with preserved(model), as_exporting():
                return tracing.run(), tracing.trace.observed
        except Retrace as lesson:
            loop_styles = loop_styles | lesson.loop_styles
            arguments = arguments.with_fixed(lesson.fixed_floats)
        except CompileError as error:
            return error, tracing.trace.observed
    return CompileError(f"the model still had not settled after {_MOST_TRACES} traces"), tracing.trace.observed
