"""Traces a torch module or a plain function into a program that is right at every size. See docs/capture.md."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from anyshape._compiler.frontends.torch.capture.arguments import Arguments, describe
from anyshape._compiler.frontends.torch.capture.preserving import modules_of
from anyshape._compiler.frontends.torch.capture.python.interpreter import check_mode
from anyshape._compiler.frontends.torch.capture.python.outside import never_called
from anyshape._compiler.frontends.torch.capture.python.source import interpreted
from anyshape._compiler.frontends.torch.capture.ranges import narrowed
from anyshape._compiler.frontends.torch.capture.state.memory import MOST_FORMS, Memory
from anyshape._compiler.frontends.torch.capture.symbolic.errors import fails_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.observed import Observed
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Retrace
from anyshape._compiler.frontends.torch.capture.tracing import Tracing
from anyshape._compiler.frontends.torch.capture.variations import arrays_as_tensors, limited
from anyshape._compiler.frontends.torch.capture.verification import Captured
from anyshape._compiler.ir.graph import Program
from anyshape._errors import CompileError

__all__ = ["Captured", "capture", "interpreted"]

_MOST_TRACES, _MOST_PROOFS = 40 + 4 * MOST_FORMS, 8


def capture(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    shapes: Any = None,
    bounds: Any = None,
    tied: Collection[Any] = (),
) -> Captured:
    """Traces the example, and then `variations` of it to learn which other forms of call mean the same."""
    for module in modules_of(model):
        check_mode(module)
    declared = describe(model, args, kwargs or {}, shapes, bounds)
    observations: list[Observed] = []
    while True:
        loop_styles: dict[Hashable, int] = {}
        try:
            captured = _settled(model, declared, loop_styles, observations)
            break
        except CompileError as error:
            if (other := arrays_as_tensors(declared, error, observations[-1])) is None:
                raise
            declared = other

    def trace(varied: Arguments) -> Program:
        return _settled(model, varied, dict(loop_styles), []).program

    program, arguments = limited(model, captured.program, captured.arguments, observations[-1], trace, tied)
    return replace(captured, program=program, arguments=arguments, declared=replace(declared, same=arguments.same))


def _settled(
    model: Any, declared: Arguments, loop_styles: dict[Hashable, int], observations: list[Observed]
) -> Captured:
    """Traces again for as long as a trace teaches something about the arguments, the state or the loops."""
    widest = arguments = declared
    memory = Memory(model)
    for _ in range(_MOST_TRACES):
        tracing = Tracing(model, arguments, memory, loop_styles)
        observations[:] = [tracing.trace.observed]
        try:
            program = tracing.run()
        except Retrace as lesson:
            loop_styles |= lesson.loop_styles
            arguments, widest = (x.with_fixed(lesson.fixed_floats) for x in (arguments, widest))
            memory.trace_again()
            continue
        except CompileError as error:
            if memory.is_tracing_later_call and error.__cause__ and fails_in_eager(error.__cause__):
                continue  # it is a check, once all the forms are traced together
            if memory.is_tracing_later_call and (styles := memory.lists.styles(loop_styles)):
                loop_styles |= dict.fromkeys(styles.values(), UNROLLED)  # a list of known length can do more
                continue
            # What went wrong may be out of reach at the sizes that the model accepts.
            if tracing.py.ops.unsupported or (better := narrowed(arguments, tracing.so_far())) is None:
                raise
            arguments = better
            memory.trace_again()
            continue
        if memory.learn(tracing.py):
            continue
        if (better := narrowed(arguments, program.graph)) is not None:
            arguments = better
            continue
        states = {state.name for state in program.states}
        if memory.loose() and not _are_caches(model, arguments, memory, loop_styles, states):
            arguments = widest  # later calls may accept sizes that the first does not
            continue
        tracing.py.cached.check_reads(memory.changed, memory.tensors)
        _check_callbacks(memory, states)
        memory.suspect(tracing.strangers.values())
        return Captured(program, model, arguments, declared, memory, tracing.halves())
    raise CompileError(f"the model still had not settled after {_MOST_TRACES} traces; describe its inputs with shapes=")


def _are_caches(
    model: Any, arguments: Arguments, memory: Memory, loop_styles: dict[Hashable, int], states: set[str]
) -> bool:
    """Whether the loose locations are. If not, the memory has more to keep, or has learnt more of what it keeps."""
    loop_styles = dict(loop_styles)
    for _ in range(_MOST_PROOFS):
        loose, tracing = memory.loose(), Tracing(model, arguments, memory, loop_styles)
        try:
            tracing.prove_caches(loose, states)
            is_proved = True
        except Retrace as lesson:
            loop_styles |= lesson.loop_styles
            if lesson.loop_styles:
                continue
            is_proved = False
        except CompileError:
            is_proved = False
        if memory.learn(tracing.py):  # a later call may read or change more than a first
            return False
        if not is_proved:
            break
        if memory.loose() == loose:
            return True
    for refusal in memory.set_aside.values():
        raise refusal
    memory.keep(memory.loose())
    return False


def _check_callbacks(memory: Memory, states: set[str]) -> None:
    """Some of what a callback changes must be for the model itself to read."""

    def is_used(location: Location) -> bool:
        is_state = any(name == "mode" or name.startswith(memory.heap.name(location)) for name in states)
        return is_state or location not in memory.kept

    for owner, (source, changed) in memory.callbacks.items():
        if owner not in memory.helpers and not any(map(is_used, memory.reads.among(changed, before_set=False))):
            raise never_called(source)
