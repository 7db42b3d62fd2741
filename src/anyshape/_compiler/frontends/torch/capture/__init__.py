"""Traces a torch module or a plain function into a program that is right at every size, by symbolic execution.

Take this model, with `shapes=["n 3"]`:

    def model(x):
        y = x.exp()
        if len(y) > 4:
            y = y[:4]
        return y * y

The interpreter in `python/` runs its source one statement at a time, on the stand-ins of `symbolic/`:

1. `x` is a `Traced` tensor, which has no data and refers to the graph's parameter. `x.exp()` goes to `Operators`, which
   lowers it to a node and returns a `Traced` for the result.
2. `len(y)` is an `Int` that holds the expression `n`, so the test is a `Bool` that holds `n >= 5`. The bounds do not
   decide that, so `Trace.decide` raises `Fork`.
3. The `Joiner` around the `if` statement catches it, and runs the statement once for each answer, each time in a region
   of its own. After each run the `Journal` undoes what it did to Python objects, here the assignment to `y`.
4. `Merger` compares what the two runs left. `y` differs, so it becomes the result of an `If` over the two regions.
5. `y * y` is traced once, on the merged `y`.

The result is:

    (%0: f32[n, 3]):
      %1: f32[n, 3] = exp %0
      %2: f32[min(n, 4), 3] = If(n >= 5)
        ():
          %3: f32[4, 3] = Slice(0, 0, 4, 1) %1
          %4: f32[min(n, 4), 3] = Reshape((min(n, 4), 3)) %3
          -> %4
        ():
          %5: f32[min(n, 4), 3] = Reshape((min(n, 4), 3)) %1
          -> %5
      %6: f32[min(n, 4), 3] = mul %2 %2
      -> %6

That took one trace. Tracing starts over when it has found something that it should have known from the start: a check
that narrows the bounds (`ranges`), a write that outlasts the call (`state/`), or a choice that proved wrong, such as
compiling a loop as one region (`Lessons`). Afterwards `variations` finds which other forms of call mean the same, and
`verification` compares the compiled model with eager. See docs/capture.md.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from anyshape._compiler.collecting import collecting_seldom
from anyshape._compiler.departures import MaybeMisled
from anyshape._compiler.frontends.torch.capture.arguments import Arguments
from anyshape._compiler.frontends.torch.capture.describing import describe
from anyshape._compiler.frontends.torch.capture.mistakes import explained, refuse_baked_text
from anyshape._compiler.frontends.torch.capture.preserving import modules_of
from anyshape._compiler.frontends.torch.capture.python.interpreter import check_mode
from anyshape._compiler.frontends.torch.capture.python.outside import never_called
from anyshape._compiler.frontends.torch.capture.python.source import interpreted
from anyshape._compiler.frontends.torch.capture.ranges import narrowed, narrowed_alike
from anyshape._compiler.frontends.torch.capture.state.analysis import MOST_FORMS, StateAnalysis
from anyshape._compiler.frontends.torch.capture.symbolic.errors import fails_in_eager
from anyshape._compiler.frontends.torch.capture.symbolic.heap import Location
from anyshape._compiler.frontends.torch.capture.symbolic.observed import Observed
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import UNROLLED
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Lessons, Retrace
from anyshape._compiler.frontends.torch.capture.tracing import AS_IN_EAGER, Tracing
from anyshape._compiler.frontends.torch.capture.variations import arrays_as_tensors, limited
from anyshape._compiler.frontends.torch.capture.verification import Captured
from anyshape._compiler.ir.graph import Graph, Program
from anyshape._compiler.reporting import warn
from anyshape._errors import CompileError

__all__ = ["Captured", "capture", "interpreted"]

_MOST_TRACES, _MOST_PROOFS = 40 + 4 * MOST_FORMS, 8


@collecting_seldom()
def capture(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    shapes: Any = None,
    bounds: Any = None,
    tied: Collection[Any] = (),
    *,
    as_in_eager: bool = False,
) -> Captured:
    """Traces the example, and then `variations` of it to learn which other forms of call mean the same.

    With `as_in_eager`, the model is not told that it is being compiled.
    """
    kwargs = kwargs or {}
    with explained(model, args, kwargs):
        captured = _capture(model, args, kwargs, shapes, bounds, tied, {AS_IN_EAGER: as_in_eager})
    refuse_baked_text(captured.program, args, kwargs)
    return captured


def _capture(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    shapes: Any,
    bounds: Any,
    tied: Collection[Any],
    given: Lessons,
) -> Captured:
    for module in modules_of(model):
        check_mode(module)
    declared = describe(model, args, kwargs, shapes, bounds)
    observations: list[Observed] = []
    while True:
        lessons = dict(given)
        try:
            captured = _trace_to_fixpoint(model, declared, lessons, observations)
            break
        except CompileError as error:
            if (other := arrays_as_tensors(declared, error, observations[-1])) is None:
                if observations[-1].asked_if_compiling and error.__cause__ and fails_in_eager(error.__cause__):
                    raise MaybeMisled(*error.args) from error.__cause__
                raise
            declared = other

    for source in observations[-1].time_limits:
        warn(f"the compiled model has no time limit, and always does all of its work:\n  {source}")

    def trace(varied: Arguments) -> Program:
        return _trace_to_fixpoint(model, varied, dict(lessons), []).program

    program, arguments = limited(model, captured.program, captured.arguments, observations[-1], trace, tied)
    return replace(
        captured,
        asked_if_compiling=observations[-1].asked_if_compiling,
        program=program,
        arguments=arguments,
        declared=replace(declared, same=arguments.same),
    )


def _trace_to_fixpoint(model: Any, declared: Arguments, lessons: Lessons, observations: list[Observed]) -> Captured:
    """Traces again until a trace finds nothing new about the arguments' sizes, the state or the `Lessons`."""
    widest = arguments = declared
    analysis = StateAnalysis(model)
    by_form: list[Graph] = []
    in_all_forms: Arguments | None = None
    for _ in range(_MOST_TRACES):
        tracing = Tracing(model, arguments, analysis, lessons)
        observations[:] = [tracing.trace.observed]
        try:
            program = tracing.run()
        except Retrace as retrace:
            lessons |= retrace.lessons
            arguments, widest = (x.with_fixed(retrace.fixed_floats) for x in (arguments, widest))
            analysis.trace_again()
            continue
        except CompileError as error:
            if analysis.is_tracing_later_call and error.__cause__ and fails_in_eager(error.__cause__):
                continue  # it is a check, once all the forms are traced together
            if analysis.is_tracing_later_call and (styles := analysis.lists.styles(lessons)):
                lessons |= dict.fromkeys(styles.values(), UNROLLED)  # a list of known length can do more
                continue
            # What went wrong may be out of reach at the sizes that the model accepts.
            if tracing.py.ops.unsupported or (better := narrowed(arguments, tracing.so_far())) is None:
                raise
            arguments = better
            analysis.trace_again()
            continue
        if analysis.learn(tracing.py):
            # Sizes that every form rules out are left out before the costly trace of all forms together.
            arguments = widest if arguments is in_all_forms else arguments
            by_form += [program.graph] if analysis.kept and arguments is widest else []
            if analysis.has_all_forms and arguments is widest:
                in_all_forms = narrowed_alike(widest, by_form)
                arguments = in_all_forms or widest
            continue
        if tracing.from_data and not analysis.set_aside and not tracing.from_data.isdisjoint(analysis.undecided()):
            analysis.keep_undecided()  # no proof can succeed, whatever the sizes are narrowed to
            arguments = widest
            continue
        if (better := narrowed(arguments, program.graph)) is not None:
            arguments = better
            continue
        states = {state.name for state in program.states}
        if analysis.undecided() and not _are_caches(model, arguments, analysis, lessons, states):
            arguments = widest  # later calls may accept sizes that the first does not
            continue
        tracing.py.cached.check_reads(analysis.changed, analysis.tensors)
        _check_callbacks(analysis, states)
        analysis.suspect(tracing.untracked.values())
        return Captured(program, model, arguments, declared, analysis, tracing.halves())
    raise CompileError(f"the model still had not settled after {_MOST_TRACES} traces; describe its inputs with shapes=")


def _are_caches(model: Any, arguments: Arguments, analysis: StateAnalysis, lessons: Lessons, states: set[str]) -> bool:
    """Tries to prove that no result depends on the undecided locations.

    On failure `analysis` has changed, so the caller must trace again: either they have become state, or the proof has
    found more reads and writes.
    """
    failed = "not caches", *map(analysis.heap.name, analysis.undecided())
    own = dict(lessons)
    for _ in range(0 if failed in lessons and not analysis.set_aside else _MOST_PROOFS):
        undecided, tracing = analysis.undecided(), Tracing(model, arguments, analysis, own)
        try:
            tracing.prove_caches(undecided, states)
            is_proved = True
        except Retrace as retrace:
            own |= retrace.lessons
            if retrace.lessons:
                continue
            is_proved = False
        except CompileError:
            is_proved = False
        if analysis.learn(tracing.py):  # a later call may read or change more than a first
            return False
        if not is_proved:
            break
        if analysis.undecided() == undecided:
            return True
    for refusal in analysis.set_aside.values():
        raise refusal
    lessons[failed] = True  # which spares each variation the attempt
    analysis.keep_undecided()
    return False


def _check_callbacks(analysis: StateAnalysis, states: set[str]) -> None:
    """Refuses a callback unless the model itself reads something that the callback changes."""

    def is_used(location: Location) -> bool:
        is_state = any(name == "mode" or name.startswith(analysis.heap.name(location)) for name in states)
        return is_state or location not in analysis.kept

    for owner, (source, changed) in analysis.callbacks.items():
        if owner not in analysis.helpers and not any(map(is_used, analysis.reads.among(changed, before_set=False))):
            raise never_called(source)
