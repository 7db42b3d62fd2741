"""Calls: which are interpreted, which go to the op table, and which run natively."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FrameType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np
import torch

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.capture.arrays import is_numpy
from anyshape._compiler.frontends.torch.capture.arrays.memory import SHARING
from anyshape._compiler.frontends.torch.capture.composed import Composer
from anyshape._compiler.frontends.torch.capture.files import is_library, is_model_code
from anyshape._compiler.frontends.torch.capture.python.frames import Frame, Jump
from anyshape._compiler.frontends.torch.capture.python.holders import dataclass_given_lists, initialize, looked_into
from anyshape._compiler.frontends.torch.capture.python.intrinsics import INTRINSICS, METHODS
from anyshape._compiler.frontends.torch.capture.python.native import redirected
from anyshape._compiler.frontends.torch.capture.python.nondeterminism import Nondeterminism
from anyshape._compiler.frontends.torch.capture.python.outside import CachedFunctions, Callbacks
from anyshape._compiler.frontends.torch.capture.python.source import Definition, FunctionNode, definition_of, source_at
from anyshape._compiler.frontends.torch.capture.python.statements import Statements
from anyshape._compiler.frontends.torch.capture.python.type_parameters import type_parameters
from anyshape._compiler.frontends.torch.capture.script.modules import Scripts
from anyshape._compiler.frontends.torch.capture.script.translating import signature_of
from anyshape._compiler.frontends.torch.capture.symbolic.errors import eager
from anyshape._compiler.frontends.torch.capture.symbolic.merging import Variables
from anyshape._compiler.frontends.torch.capture.symbolic.mutable import containers_of
from anyshape._compiler.frontends.torch.capture.symbolic.operators import Operators
from anyshape._compiler.frontends.torch.capture.symbolic.queries import DECLINED
from anyshape._compiler.frontends.torch.capture.symbolic.reaching import entries_of, namespaces_of
from anyshape._compiler.frontends.torch.capture.symbolic.splices import splice_in
from anyshape._compiler.ir.graph import Source
from anyshape._errors import CompileError

_RETURN_NONE = Jump("return")
_BIND = {"__run": Variables, "__locals": locals}
_MAKE_ANEW = frozenset(["copy", "deepcopy", "sorted", "split", "replace", "from_numpy"])
_ALWAYS_IN_EVAL = (torch.ao.nn.quantized.Dropout, torch.ao.nn.quantized.BatchNorm2d, torch.ao.nn.quantized.BatchNorm3d)
_LRU = type(functools.lru_cache(lambda: None))
_SINGLE_DISPATCH = functools.singledispatch(id).__code__  # type: ignore[attr-defined]


class Interpreter(Statements):
    def __init__(self, ops: Operators, scripts: Scripts) -> None:
        super().__init__(ops)
        self.scripts = scripts
        ops.call_python, ops.collect, ops.locate = self.call_function, self.collect, _native_line
        ops.compose = Composer(ops)
        self.frame: Frame | None = None
        self._native_operands: list[Any] = []  # the model's function that is running natively, and its arguments
        self._definitions: dict[FunctionNode, Definition] = {}
        self.nondeterminism, self.callbacks, self.cached = (
            Nondeterminism(self.trace),
            Callbacks(ops),
            CachedFunctions(ops),
        )

    def call_at(self, site: ast.Call, frame: Frame, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not _is_models_own(site, frame, function, args) and self.callbacks.may_be(
            function, [*args, *kwargs.values()]
        ):
            return self.callbacks.watch(function, lambda: self.call(function, args, kwargs))
        result = self.call(function, args, kwargs)
        if type(function) in (BuiltinFunctionType, MethodType) and getattr(function, "__name__", "") in SHARING:
            owner = function.__self__
            return self.arrays.link(owner if isinstance(owner, torch.Tensor) or not args else args[0], result)
        return result

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        kind = type(function)
        intrinsic = INTRINSICS.get(id(function))
        if intrinsic and (result := intrinsic(self, function, *args, **kwargs)) is not DECLINED:
            return result
        if kind is MethodType:
            return self.call(function.__func__, (function.__self__, *args), kwargs)
        if kind is FunctionType and self._is_op(function):
            return self.ops.call(function, args, kwargs)
        if (original := internals.uncompiled(function)) is not None:
            return self.call(original, args, kwargs)
        if kind is FunctionType and (made := internals.transform_behind(function)) is not None:
            return self.call(self.call(made[0], (), made[1]), args, kwargs)
        if kind is FunctionType:
            if function.__code__ is _SINGLE_DISPATCH and args:
                return self.call(function.dispatch(self.call(type, args[:1], {})), args, kwargs)
            return self.call_function(function, args, kwargs)
        if isinstance(function, torch.jit.ScriptModule):
            self.scripts.mirror(function)  # so that it is named as the model has it
            return self.call_function(internals.call_module, (function, *args), kwargs)
        if kind in (torch.ScriptMethod, torch.ScriptFunction):
            return self._call_script(function, args, kwargs)
        if kind is BuiltinFunctionType:
            return self._call_builtin(function, args, kwargs)
        if kind is functools.partial:
            return self.call(function.func, _partial_arguments(function, args), {**function.keywords, **kwargs})
        if kind is _LRU and not is_library(getattr(function.__wrapped__, "__code__", self.call.__code__).co_filename):
            return self.cached.watch(lambda: self.call(function.__wrapped__, args, kwargs))
        if isinstance(function, internals.OpOverload | internals.OpOverloadPacket):
            return self.ops.call(function, args, kwargs)
        if isinstance(function, type):
            return self._instantiate(function, args, kwargs)
        if type(method := getattr(kind, "__call__", None)) is FunctionType:  # noqa: B004
            return self.call(method, (function, *args), kwargs)
        return self.native(function, args, kwargs)

    def attribute(self, owner: Any, name: str) -> Any:
        if (holder := self._holder(owner, name)) is owner:
            return super().attribute(owner, name)
        found = super().attribute(holder, name)
        return self.call(type(found), (found,), {}) if type(found) in (list, dict) else found  # Python gets a copy

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        super().set_attribute(self._holder(owner, name), name, value)

    def _holder(self, owner: Any, name: str) -> Any:
        """The mirror, for an attribute of a scripted module."""
        if not issubclass(type(owner), torch.jit.ScriptModule) or not internals.script_object(owner).hasattr(name):
            return owner
        mirror = self.scripts.mirror(owner)
        return owner if isinstance(vars(mirror).get(name, owner), torch.nn.Module) else mirror

    def _call_script(self, script: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        bound = self.directly(signature_of(script).bind, *args, **kwargs)
        bound.apply_defaults()
        owner = [self.scripts.mirror(script.owner)] if isinstance(script, torch.ScriptMethod) else []
        had_dropout = self.ops.dropout
        result = self.call_function(self.scripts.function(script), [*owner, *bound.arguments.values()], {})
        if self.ops.dropout and not had_dropout and owner and owner[0].training:
            raise self.trace.send(training_mode("dropout"))
        return result

    def _is_op(self, function: FunctionType) -> bool:
        if function.__module__ == internals.TENSOR_MODULE:
            return self.ops.handles(function)
        return (function.__module__ or "").partition(".")[0] == "torch" and self.ops.lowers(function)

    def _call_builtin(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Torch's own argument parser is left out where it can be, since it takes no symbolic bools."""
        owner, name = function.__self__, function.__name__
        if isinstance(owner, torch.Tensor) and hasattr(internals.TensorBase, name):
            return self.ops.call(getattr(internals.TensorBase, name), (owner, *args), kwargs)
        if (function.__module__ or "").partition(".")[0] == "torch" and self.ops.lowers(function):
            return self.ops.call(function, args, kwargs)
        method = METHODS.get(name)
        if method and (result := method(self, owner, *args, **kwargs)) is not DECLINED:
            return result
        return self.native(function, args, kwargs)

    def call_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function is internals.call_module:
            module = args[0]
            check_mode(module)
            self.ops.tape.has_hooks |= internals.has_backward_hooks(module)
            if not internals.has_forward_hooks(module):
                return self.call(module.forward, args[1:], kwargs)
            function = internals.call_module_with_hooks
        if type(function) is not FunctionType or (definition := definition_of(function)) is None:
            if args and (owner := dataclass_given_lists(function, type(args[0]), (args, kwargs))):
                return initialize(self, owner, args, kwargs)
            return self.native(function, args, kwargs)
        if not definition.is_torch and function not in self.journal.heap and _outlasts_the_call(function, args):
            # Its defaults and its closure outlast the call too.
            self.journal.heap.add(function, function.__name__, self.journal.created_at)
        bind = FunctionType(definition.stub, _BIND, None, function.__defaults__)
        bind.__kwdefaults__ = function.__kwdefaults__
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        bound = self.directly(bind, *args, **kwargs)
        return self._run(Frame(self.trace, definition, bound, function.__globals__, cells))

    def _run(self, frame: Frame) -> Any:
        node, source, outer = frame.definition.node, self.trace.b.source, self.frame
        if node.args.kwarg is not None:
            self.journal.created(frame.variables[node.args.kwarg.arg])
        self.frame = frame
        if outer is None:
            self.entered = self.journal.created_at(frame.variables)
        try:
            if isinstance(node, ast.Lambda):
                self.locate(node, frame)
                result = self.joiner.join(node, lambda: self.evaluate(node.body, frame))
            else:
                result = (self.block(node.body, frame, _RETURN_NONE) or _RETURN_NONE).value
        finally:
            self.frame = outer
        self.trace.b.source = source
        return result

    def define(self, node: FunctionNode, frame: Frame) -> FunctionType:
        """A real function, so that native code can call and inspect it, whose body is interpreted."""
        definition = self._definitions.setdefault(node, Definition(node, frame.definition.file))
        parameters = type_parameters(node, frame)
        parent = frame.inner(node) if parameters else frame
        parent.variables.update({parameter.__name__: parameter for parameter in parameters})

        def run(bound: dict[str, Any]) -> Any:
            result = self._run(Frame(self.trace, definition, Variables(bound), frame.globals, frame.cells, parent))
            caller = sys._getframe(2).f_code  # past the stub
            return self.specialized_members(result) if is_model_code(caller.co_filename) else result

        defaults = tuple(self.evaluate(default, frame) for default in node.args.defaults)
        function = FunctionType(definition.stub, _BIND | {"__run": run, "__parent": (frame, node)}, None, defaults)
        keywords = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        function.__kwdefaults__ = {name.arg: self.evaluate(value, frame) for name, value in keywords if value}
        if sys.version_info >= (3, 12):
            function.__type_params__ = parameters
        return self.journal.created(function)

    def _instantiate(self, kind: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        is_plain = type(kind).__call__ is type.__call__ and type(kind.__new__) is not FunctionType
        init = kind.__init__
        is_traced = type(init) is FunctionType and (
            definition_of(init) or dataclass_given_lists(init, kind, (args, kwargs))
        )
        if not is_plain or not is_traced:
            made = self.native(kind, args, kwargs)
            return self.journal.created(made) if is_plain or isinstance(made, torch.Tensor) else made
        made = self.journal.created(kind.__new__(kind, *args, **kwargs))
        self.call(kind.__init__, (made, *args), kwargs)
        return made

    def native(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if type(function) is FunctionType and "__run" in function.__globals__:
            return self.directly(function, *args, **kwargs)  # made by `define`
        name: str = getattr(function, "__name__", "")
        owner: Any = getattr(function, "__self__", None)
        given, of_numpy = [owner, *args, *kwargs.values()], is_numpy(function)
        if of_numpy and (result := self.numpy.translated(function, args, kwargs)) is not DECLINED:
            return result
        for splice in filter(
            None, map(splice_in, looked_into(function, args, kwargs) if self.trace.has_splices else ())
        ):
            raise splice.unroll()
        for item in given:
            if hasattr(type(item), "__next__"):
                self.journal.note_consumed(item)
        if (drawn := self.nondeterminism.draw(function, args, kwargs)) is not None:
            return drawn
        if function is print:
            self.callbacks.prints += 1
        function, args, kwargs = self.with_resolved_text(function, args, kwargs)
        if of_numpy and type(function) is not np.ufunc:  # a ufunc asks the stand-ins itself
            args, kwargs = self.numpy.plain(function, (tuple(args), dict(kwargs)))
        if type(function) is FunctionType and is_model_code(function.__code__.co_filename):
            result = self._run_natively(function, args, kwargs)
        else:
            if function is delattr or name in ("__setattr__", "__delattr__"):
                target, attribute, *_ = (owner, *args) if isinstance(function, MethodWrapperType) else args
                self.about_to_set(target, attribute)
            result = self.guarded(function, *args, **kwargs)
        self.nondeterminism.made(function, args, kwargs, result)
        if of_numpy:
            result = self.numpy.made(result, given)
        # A result that nothing else refers to is new, so what a branch does to it need not be merged.
        alone = object()
        is_new = sys.getrefcount(result) == sys.getrefcount(alone) and not isinstance(result, np.ndarray | torch.Tensor)
        if (is_new and containers_of(result)) or hasattr(type(result), "__next__") or name in _MAKE_ANEW:
            self.journal.created(result)
        return result

    def _run_natively(self, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """For a function of the model that cannot be interpreted."""
        args, kwargs = self.specialized_members((tuple(args), dict(kwargs)))
        given = [*args, *kwargs.values()]

        def run(*_: Any) -> Any:
            outer, self._native_operands = self._native_operands, [function, *given]
            try:
                return redirected(self.trace, function, self.call_from_native)(*args, **kwargs)
            finally:
                self._native_operands = outer

        return self.guarded(run, function, *given)

    def call_from_native(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = self.call(function, args, kwargs)
        if self.trace.has_members:  # the call may have stored one
            self.resolve_surroundings(self._native_operands)
        return self.specialized_members(result)


def _partial_arguments(function: functools.partial[Any], args: Sequence[Any]) -> list[Any]:
    """From Python 3.14, the first ones fill the places that `functools.Placeholder` holds."""
    rest, placeholder = list(args), getattr(functools, "Placeholder", object())
    if sum(arg is placeholder for arg in function.args) > len(rest):
        raise eager(TypeError("missing positional arguments in 'partial' call"))
    return [rest.pop(0) if arg is placeholder else arg for arg in function.args] + rest


def _is_models_own(site: ast.Call, frame: Frame, function: Any, args: Sequence[Any]) -> bool:
    """As opposed to a callback: a hook, a global function, an enclosed one given the module, or `own_list.append`."""
    if frame.definition.is_torch:
        return True
    if not isinstance(site.func, ast.Name):
        return type(function) is BuiltinFunctionType and getattr(site.func, "attr", "") == function.__name__
    is_given_module = any(isinstance(arg, torch.nn.Module) for arg in args)
    return frame.is_global(site.func.id) or (site.func.id in frame.cells and is_given_module)


def _outlasts_the_call(function: FunctionType, args: Sequence[Any]) -> bool:
    """Whether it was defined at the top of a module, or is a method. Any other is reached through what holds it."""
    classes = (namespace for owner in args[:1] for namespace in namespaces_of(owner))
    is_method = any(item is function for namespace in classes for item in entries_of(namespace).values())
    return is_method or "<locals>" not in function.__code__.co_qualname


def check_mode(module: torch.nn.Module) -> None:
    if not getattr(module, "training", False) or isinstance(module, _ALWAYS_IN_EVAL):  # a frozen script has no mode
        return
    rates = [vars(module).get(name) for name in ("dropout", "attention_dropout", "drop_prob")]
    rates.append(module.p if isinstance(module, internals.Dropout) else None)
    is_norm = isinstance(module, internals.Norm) and module.track_running_stats
    if is_norm or any(isinstance(rate, float) and rate > 0 for rate in rates):
        raise training_mode(f"its {type(module).__name__}")


def training_mode(culprit: str) -> CompileError:
    return CompileError(
        f"the model is in training mode, where {culprit} is active; call .eval() on it before compiling"
    )


def _native_line(frame: FrameType | None) -> Source | None:
    """The model's line in the native code that made a call, if any runs between the interpreter and the call."""
    while frame is not None and frame.f_code is not Statements.guarded.__code__:
        if is_model_code(frame.f_code.co_filename):
            return source_at(frame.f_code.co_filename, frame.f_lineno)
        if "capture" in frame.f_globals.get("__name__", ""):
            break
        frame = frame.f_back
    return None
