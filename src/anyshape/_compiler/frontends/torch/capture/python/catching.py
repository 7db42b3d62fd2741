"""What the model's native code may do that would hide the tracer from itself: catch an error, get or set a type, or
count the items of a list whose length is not known.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture import bytecode
from anyshape._compiler.frontends.torch.capture.files import is_model_code
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import StandIn
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import is_atom, reach_of_frame, reachable
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.text import makes_a_message
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Trace

_ENCODE = torch.nn.TransformerEncoder.forward.__code__
_GENERATED = ("anyshape.", "namedtuple_")  # the constructors of the tracer's own records have no file


def suppressed_by(manager: Any) -> tuple[type, ...]:
    """The types of the errors that may end at a `with` statement."""
    if isinstance(manager, contextlib.suppress):
        return vars(manager)["_exceptions"]
    if isinstance(manager, contextlib._GeneratorContextManager):
        return bytecode.caught_by(manager.gen.gi_code)  # type: ignore[attr-defined]
    leave = getattr(type(manager), "__exit__", None)
    is_models = type(leave) is FunctionType and is_model_code(leave.__code__.co_filename)
    return (Exception,) if leave and is_models and bytecode.may_return_true(leave.__code__) else ()


@cache
def _typed_arguments(code: CodeType) -> list[str]:
    """The variables that it gives to `type`, other than for a message."""
    return [load.value for load in bytecode.given_to_type(code) if not makes_a_message(code, load.offset)]


def _is_importing(frame: FrameType) -> bool:
    """True of a module's body and of any package's import hook. What those do is meant to last."""
    return frame.f_back is not None and frame.f_back.f_globals.get("__name__") == "importlib._bootstrap"


def _has_only_lasting(trace: Trace, frame: FrameType) -> bool:
    items = (item for name, item in frame.f_locals.items() if name != "__class__")  # which `super()` adds
    return all(is_atom(item) or item in trace.journal.heap for item in items)


def _is_splice_kept(trace: Trace) -> bool:
    """Whether a lasting object leads to a list with a `Splice`. Only one that the call has changed can."""
    heap, changed = trace.journal.heap, trace.journal.touched
    held = (item for owner in changed.values() if isinstance(owner, type) for item in vars(owner).values())
    found = reachable([*changed.values(), *held], lambda item: id(item) in changed or item not in heap)
    return any(splice_in(x.item) for x in found)


@contextlib.contextmanager
def overseeing(
    trace: Trace, notice: Callable[[BaseException, TracebackType], None], faults: list[BaseException]
) -> Iterator[None]:
    """Watches the model's native code as a debugger would.

    While a function with an `except` clause runs, the trace knows what it may catch. Each error that reaches a function
    with any kind of handler is given to `notice`, before the handler can hide it. Nothing can fool the builtin `type`,
    so a function that would give it a stand-in adds a refusal to `faults`. Nor can a list hide its real length, so a
    function that can get at one with a `Splice` in it adds the signal to do without that.
    """

    is_splice_kept = cache(partial(_is_splice_kept, trace))

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if code is _ENCODE and frame.f_locals["src_key_padding_mask"] is not None:  # see `as_if_nested`
            problem = "code that runs natively calls `forward` of an nn.TransformerEncoder, with a padding mask"
            faults.append(trace.refuse(problem, "call the module itself"))
        if not is_model_code(code.co_filename) or frame.f_globals.get("__name__", "").startswith(_GENERATED):
            return None
        if bytecode.sets_a_class(code) and not _is_importing(frame):  # it must not run, since that could not be undone
            raise trace.refuse(f"{code.co_name}() runs natively, and sets `__class__`", "assign a new object instead")
        if trace.has_splices and not faults and (is_splice_kept() or not _has_only_lasting(trace, frame)):
            faults.extend(splice.unroll() for item in reach_of_frame(frame).objects if (splice := splice_in(item)))
        typed = () if "type" in frame.f_globals else _typed_arguments(code)
        if any(isinstance(frame.f_locals.get(name), StandIn) for name in typed):
            problem = f"{code.co_name}() runs natively, and takes the type of a value that is known only at run time"
            faults.append(trace.refuse(problem, "use isinstance there"))
        if not code.co_exceptiontable:
            return None
        outer, trace.handlers = trace.handlers, [*trace.handlers, *bytecode.caught_by(code)]
        frame.f_trace_lines = False

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "exception":
                notice(*argument[1:])
            elif event == "return":
                trace.handlers = outer
            return on_event

        return on_event

    debugger = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(debugger)
