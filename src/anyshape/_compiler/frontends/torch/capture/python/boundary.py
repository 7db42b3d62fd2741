"""The boundary with native code: the stand-ins that may cross it, and whose errors come back."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from types import BuiltinFunctionType, FrameType, FunctionType, TracebackType
from typing import Any

from anyshape._compiler.frontends.torch.capture import bytecode
from anyshape._compiler.frontends.torch.capture.files import is_model_code, is_own
from anyshape._compiler.frontends.torch.capture.python.catching import overseeing
from anyshape._compiler.frontends.torch.capture.python.foreign import exposed_to
from anyshape._compiler.frontends.torch.capture.python.keys import specialize_keys
from anyshape._compiler.frontends.torch.capture.python.resolving import Resolving, has_iterator
from anyshape._compiler.frontends.torch.capture.python.sets import SymbolicSet
from anyshape._compiler.frontends.torch.capture.symbolic.concrete_runs import is_confirmed, stand_ins_in
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager, fails_in_eager, is_judged, judge
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Member, Number, StandIn
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.sequences import SymbolicSequence
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.frontends.torch.capture.symbolic.text import has_placeholder
from anyshape._compiler.frontends.torch.capture.symbolic.trace import SIGNALS
from anyshape._compiler.frontends.torch.capture.symbolic.tuples import with_each_part

# A stand-in answers any question about its value truly, so it never causes these errors. Its type may cause others.
_ABOUT_VALUES = (
    LookupError, ArithmeticError, StopIteration, AssertionError, NameError, ImportError, OSError, SystemExit,
)  # fmt: skip
_CALLERS = tuple(f".capture.python.{name}" for name in ("boundary", "objects", "resolving", "interpreter", "native"))


class Boundary(Resolving):
    def __init__(self, ops: Operators) -> None:
        super().__init__(ops)
        self._noticed: list[BaseException] = []  # the tracer's errors that the present native call has met

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Member):
            owner = owner.specialize()
        if isinstance(owner, StandIn):
            return owner.attribute(name)
        if (splice := splice_in(owner)) and splice.plain is tuple and not hasattr(tuple, name):
            raise eager(AttributeError(f"'tuple' object has no attribute {name!r}"))
        if name == "__class__":
            return self.call(type, (owner,), {})
        try:
            return super().attribute(owner, name)
        except Exception as error:
            self._judge(error, getattr, (owner, name), {})
            raise

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        try:
            super().set_attribute(owner, name, value)
        except Exception as error:
            self._judge(error, None, (value,), {})
            raise

    def directly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Runs one of Python's own operations, which changes nothing, for the model."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            self._judge(error, function, args, kwargs)
            raise

    def guarded(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """If the function will not take a stand-in, it is given the plain value."""
        if self.trace.has_symbolic_keys and getattr(function, "__name__", "") != "append":
            operands = (*args, *kwargs.values())
            for item in (*operands, *exposed_to(self.journal, function, operands)):
                specialize_keys(self.trace, item)
        self.resolve_surroundings([function, *args, *kwargs.values()])
        try:
            return self._overseen(function, args, kwargs)
        except (Exception, SystemExit) as error:
            if is_judged(error) or self._judge(error, function, args, kwargs) or not _can_repeat(function, args):
                raise
            if not any(isinstance(item, Number | SymbolicSequence) for item in stand_ins_in((args, kwargs))):
                raise
        return self.guarded(function, *self.plain(args), **self.plain(kwargs))

    def _overseen(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """An error of the tracer's ends the call, even if the model's native code has caught it."""
        may_run_python = type(function) is not BuiltinFunctionType or has_iterator([function.__self__, *args])
        outer, self._noticed = self._noticed, []
        try:
            with overseeing(self.trace, self._notice, self._noticed) if may_run_python else nullcontext():
                return super().guarded(function, *args, **kwargs)
        finally:
            noticed, self._noticed = self._noticed, outer
            if noticed:
                raise noticed[0]

    def _notice(self, error: BaseException, frames: TracebackType) -> None:
        if isinstance(error, Exception) and not is_judged(error):
            judge(error, is_eager=self._is_eager(error, frames, None, (), {}))
        if isinstance(error, (Exception, *SIGNALS)) and not fails_in_eager(error):
            self._noticed.append(error)

    def _judge(self, error: BaseException, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        if not is_judged(error):
            for arg in args:
                if isinstance(arg, SymbolicSet):  # as for `set.union`, which takes only a real one
                    arg.give_up()
            judge(error, is_eager=self._is_eager(error, error.__traceback__, function, args, kwargs))
        return fails_in_eager(error)

    def _is_eager(
        self,
        error: BaseException,
        frames: TracebackType | None,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> bool:
        """Whether the same call would raise this error if it were given the real values."""
        if (native := _native_frames(frames)) is None:
            return False
        if frames and native and is_model_code(native[-1].f_code.co_filename) and bytecode.ends_at_raise(frames):
            return True
        if any(_is_own_object(arg) and not isinstance(arg, StandIn) for arg in args):
            return False
        if isinstance(error, AttributeError):
            return not _is_own_object(error.obj)
        if isinstance(error, LookupError | ValueError) and any(map(has_placeholder, error.args)):
            return False
        if isinstance(error, _ABOUT_VALUES) or "'NoneType'" in str(error):
            return True
        if not native and has_iterator(args):
            return isinstance(error, ValueError)
        if not native and type(function) is FunctionType:
            return True  # the arguments do not fit its parameters
        if not any(True for _ in stand_ins_in([*args, *kwargs.values(), *(dict(x.f_locals) for x in native)])):
            return True
        if not _can_repeat(function, args):
            return isinstance(error, ValueError) and bool(native) and is_model_code(native[-1].f_code.co_filename)
        return is_confirmed(error, self.ops, function, args, kwargs)

    def plain(self, tree: Any) -> Any:
        """With every number specialized. Only the containers that hold one are copied."""
        if isinstance(tree, SymbolicSequence):
            tree = tree.specialize()
        if not any(isinstance(item, Number | SymbolicSequence) for item in stand_ins_in(tree)):
            return tree
        return tree.specialize() if isinstance(tree, Number) else with_each_part(tree, self.plain)


def _is_own_object(item: Any) -> bool:
    return type(item).__module__.startswith("anyshape.") and not hasattr(type(item), "__torch_function__")


def _native_frames(frames: TracebackType | None) -> list[FrameType] | None:
    """The frames that an error left after the interpreter called out. None if it began in the tracer itself."""
    native: list[FrameType] = []
    for frame, _ in reversed(list(traceback.walk_tb(frames))):
        if is_own(frame.f_code.co_filename):
            return native if frame.f_globals.get("__name__", "").endswith(_CALLERS) else None
        native.insert(0, frame)
    return native


def _can_repeat(function: Any, args: Sequence[Any]) -> bool:
    """Whether a call that has failed can be made again. The model's own code may have got halfway."""
    body = inspect.getattr_static(function, "__init__") if isinstance(function, type) else function
    code = getattr(body, "__code__", None)
    is_library = code is None or not (is_own(code.co_filename) or is_model_code(code.co_filename))
    return function is not None and is_library and not has_iterator(args)
