"""Every private or experimental name of PyTorch that anyshape relies on, so that a new release is checked in one place.

ATen ops whose names begin with an underscore, such as `aten._softmax`, are not here: they are part of the op set.
Importing this module loads nothing that `import torch` does not. Dynamo and sympy take seconds, so the functions that
need them import them when called.
"""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any, TypeAlias

import torch
from torch import _decomp
from torch._dispatch import python as python_dispatch
from torch._higher_order_ops.associative_scan import associative_scan as _associative_scan
from torch._higher_order_ops.map import map as _map
from torch._higher_order_ops.scan import scan as _scan
from torch._subclasses import fake_tensor
from torch.nn.attention import flex_attention
from torch.utils import _python_dispatch, _pytree

# Trees of arguments, as torch's ops take them.

TreeSpec: TypeAlias = _pytree.TreeSpec
keystr = _pytree.keystr
tree_flatten = _pytree.tree_flatten
tree_leaves = _pytree.tree_leaves
tree_leaves_with_path = _pytree.tree_leaves_with_path
tree_map = _pytree.tree_map
tree_map_only = _pytree.tree_map_only
tree_unflatten = _pytree.tree_unflatten


def pytree_children(value: Any) -> list[Any] | None:
    """None unless its class has been registered, as by `register_pytree_node` or `register_dataclass`."""
    node = _pytree.SUPPORTED_NODES.get(type(value))
    return None if node is None else list(node.flatten_fn(value)[0])


# Dispatch.

DisableTorchFunction = torch._C.DisableTorchFunction
TorchDispatchMode = _python_dispatch.TorchDispatchMode
enable_python_dispatcher = python_dispatch.enable_python_dispatcher
is_mode_enabled = torch._C._is_torch_function_mode_enabled
has_storage = torch._C._has_storage
set_grad_enabled = torch._C._set_grad_enabled
HAS_TORCH_FUNCTION = (
    torch.overrides.has_torch_function,
    torch._C._has_torch_function_unary,
    torch._C._has_torch_function_variadic,
)
SET_GRAD_ENABLED = "_set_grad_enabled"
PROFILER_FUNCTIONS = ("_record_function_enter_new", "_record_function_exit", "_RecordFunction")

# Ops.

OpOverload = torch._ops.OpOverload
OpOverloadPacket = torch._ops.OpOverloadPacket
HigherOrderOperator = torch._ops.HigherOrderOperator
scan, associative_scan, map_rows = _scan, _associative_scan, _map
core_aten_decompositions = _decomp.core_aten_decompositions
decomposition_table = _decomp.decomposition_table
get_decompositions = _decomp.get_decompositions


def is_mutating(op: OpOverload) -> bool:
    return op._schema.is_mutable


def is_cast(op: OpOverload, kwargs: dict[str, Any], dtype: torch.dtype) -> bool:
    """Whether a dispatched call is `x.to(dtype)`, on the CPU."""
    aten = torch.ops.aten
    is_on_cpu = torch.device(kwargs.get("device") or "cpu").type == "cpu"
    return op is aten._to_copy.default and kwargs.get("dtype") == dtype and is_on_cpu


def overload_name(op: OpOverload) -> str:
    return op._overloadname


def custom_op_body(op: OpOverload | OpOverloadPacket) -> Callable[..., Any] | None:
    """The Python function under `torch.library.custom_op`, if that is how the op was defined."""
    name = op._name if isinstance(op, OpOverload) else op._qualified_op_name
    return getattr(torch._library.custom_ops.OPDEFS.get(name), "_init_fn", None)


def overloads_of(op: Any) -> list[OpOverload]:
    """Of an op in any of its forms. There are none for anything else."""
    if isinstance(op, OpOverloadPacket):
        return [getattr(op, name) for name in op.overloads()]
    op = op._opoverload if isinstance(op, torch._library.custom_ops.CustomOpDef) else op
    return [op] if isinstance(op, OpOverload) else []


def returns_an_alias(op: OpOverload) -> bool:
    return any(result.alias_info is not None for result in op._schema.returns)


def with_defaults(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """All the arguments of an op's schema, by position where they may be. With several overloads, those given."""
    first, *others = overloads_of(op)
    if others:
        return tuple(args), dict(kwargs)
    rest = first._schema.arguments[len(args) :]
    named = {x.name: kwargs.get(x.name, x.default_value) for x in rest}
    return (*args, *(named.pop(x.name) for x in rest if not x.kwarg_only)), named


def is_score_mod(function: Any) -> bool:
    """As opposed to a `mask_mod`."""
    return flex_attention._get_mod_type(function) is flex_attention._ModificationType.SCORE_MOD


@contextmanager
def uncompiled_flex_attention() -> Iterator[None]:
    """Eager then computes the same, without first having Dynamo trace it for each size."""
    saved = flex_attention._FLEX_ATTENTION_DISABLE_COMPILE_DEBUG
    flex_attention._FLEX_ATTENTION_DISABLE_COMPILE_DEBUG = True
    try:
        yield
    finally:
        flex_attention._FLEX_ATTENTION_DISABLE_COMPILE_DEBUG = saved


# Assertions that models and decompositions make.

CHECKS: dict[Any, type[Exception]] = {
    torch._check: RuntimeError,
    torch._check_tensor_all: RuntimeError,
    torch._assert: AssertionError,
    torch._check_value: ValueError,
    torch._check_index: IndexError,
    torch._check_type: TypeError,
    torch._check_not_implemented: NotImplementedError,
}
"""Each with the error that it raises."""
CHECK_NAMES = ("_check", "_assert")
CHECKS_WITH, check_is_size = (torch._check_with, torch._check_tensor_all_with), torch._check_is_size


def is_raised_by_check(error: BaseException) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_code is torch._check_with.__code__


# Tensors.

TensorBase = torch._C.TensorBase
TENSOR_MODULE = "torch._tensor"
"""Defines the methods of a tensor that are written in Python."""
PARAMETER_MARK, BUFFER_MARK = "_is_param", "_is_buffer"
"""The attributes by which `isinstance` takes a tensor subclass for an `nn.Parameter` or an `nn.Buffer`."""
GRAD_ALIAS, VERSION, BASE = "_grad", "_version", "_base"


def empty_wrapper(kind: Any, dtype: torch.dtype) -> Any:
    """An instance of a tensor subclass, with no memory."""
    return torch.Tensor._make_wrapper_subclass(kind, (0,), dtype=dtype)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def version_of(tensor: torch.Tensor) -> int:
    """Autograd's count of the writes to it."""
    return tensor._version


def storage_id(tensor: torch.Tensor) -> int:
    """The same for tensors that share memory. Unlike an address, a fake tensor has one too."""
    return tensor.untyped_storage()._cdata


def is_surely_contiguous(fake: torch.Tensor) -> bool:
    """False where the answer depends on data."""
    return torch._prims_common.is_contiguous_or_false(fake)


def elementwise_order(tensor: torch.Tensor) -> list[int]:
    """The axes of an element-wise op's result, from the outermost in memory."""
    return torch._prims_common.compute_elementwise_output_logical_to_physical_perm(tensor)[0]


# Modules.

PARAMETERS, BUFFERS, SUBMODULES = MODULE_TABLES = "_parameters", "_buffers", "_modules"
"""The dicts in which a module keeps those attributes."""
HOOK_TABLES = "_forward_pre_hooks", "_forward_hooks"
NON_PERSISTENT_BUFFERS = "_non_persistent_buffers_set"
CALL_OVERRIDE = "_compiled_call_impl"
"""Unless this attribute of a module is None, as it is in the class, calling the module calls that."""
FLAT_WEIGHTS, FLAT_WEIGHT_NAMES = "_flat_weights", "_flat_weights_names"
"""A recurrent layer's weights as one list, and their names."""
MODEL_SIDE_FILES = ("_tensor.py", "_jit_internal.py", "utils/_contextlib.py", "_lowrank.py", "_linalg_utils.py")
"""Torch's files that a model's calls pass through: tensor methods, overloads by flag, `@no_grad()`, `svd_lowrank`."""
Dropout = torch.nn.modules.dropout._DropoutNd
Norm = torch.nn.modules.batchnorm._NormBase
call_module = torch.nn.Module._wrapped_call_impl
call_module_with_hooks = torch.nn.Module._call_impl
init_flat_weights = torch.nn.RNNBase._init_flat_weights


def has_forward_hooks(module: torch.nn.Module) -> bool:
    shared = torch.nn.modules.module
    own = module._forward_hooks or module._forward_pre_hooks
    return bool(own or shared._global_forward_hooks or shared._global_forward_pre_hooks)


_SCRIPT_IF_TRACING = torch.jit.script_if_tracing(id).__code__


def has_backward_hooks(module: torch.nn.Module) -> bool:
    shared = torch.nn.modules.module
    own = module._backward_hooks or module._backward_pre_hooks
    return bool(own or shared._global_backward_hooks or shared._global_backward_pre_hooks)


def uncompiled(function: Any) -> Any:
    """The Python function or module that `torch.compile` or `torch.jit.script_if_tracing` has wrapped, or else None."""
    kind = type(function)
    if kind is FunctionType:
        is_wrapper = f"{os.sep}_dynamo{os.sep}" in function.__code__.co_filename
        is_wrapper |= function.__code__ is _SCRIPT_IF_TRACING
        return getattr(function, "__wrapped__", None) if is_wrapper else None
    return function._orig_mod if kind.__name__ == "OptimizedModule" else None


@contextmanager
def flagged_as_exporting() -> Iterator[None]:
    """Makes `torch.compiler.is_compiling()` and `is_exporting()` true, in every thread."""
    flags = torch.compiler
    saved = flags._is_compiling_flag, flags._is_exporting_flag
    flags._is_compiling_flag = flags._is_exporting_flag = True
    try:
        yield
    finally:
        flags._is_compiling_flag, flags._is_exporting_flag = saved


# Autograd.


def transform_behind(function: FunctionType) -> tuple[Any, dict[str, Any]] | None:
    """For a function that a transform of `torch.func` has made, that transform and its arguments."""
    code = function.__code__
    if f"{os.sep}_functorch{os.sep}" not in code.co_filename or code.co_qualname.count(".<locals>.") != 1:
        return None
    if (name := code.co_qualname.partition(".")[0]) not in ("vmap", "grad", "grad_and_value", "jacrev", "jacfwd"):
        return None
    transform, held = getattr(torch.func, name), inspect.getclosurevars(function).nonlocals
    return transform, {key: held[key] for key in inspect.signature(transform).parameters if key in held}


def without_once_differentiable(backward: Any) -> Any:
    """That decorator only makes a second derivative fail."""
    is_wrapped = getattr(backward, "__code__", None) is torch.autograd.function.once_differentiable(id).__code__
    return backward.__wrapped__ if is_wrapped else backward


# TorchScript.


def script_object(module: torch.jit.ScriptModule) -> Any:
    """The module in C++."""
    return module._c


def script_attributes(module: Any) -> dict[str, Any]:
    """Of a module in C++, without its children. Its lists and dicts are copies."""
    names = torch._C.ConcreteModuleType.from_jit_type(module._type()).get_attributes()  # type: ignore[attr-defined]
    return {name: module.getattr(name) for name in names}


def script_children(module: Any) -> dict[str, Any]:
    return dict(torch._C.ModuleDict(module).items())


def script_methods(module: Any) -> dict[str, Any]:
    return {name: module._get_method(name) for name in module._method_names()}


def script_graph(script: Any) -> Any:
    """A copy, with the bodies of all that it calls or forks."""
    graph = script.inlined_graph
    torch._C._jit_pass_inline_fork_wait(graph)
    torch._C._jit_pass_inline(graph)
    return graph


def script_constant(node: Any) -> Any:
    """None for a function, which inlining has left without a use."""
    return node.output().toIValue() if node.output().uses() else None


def script_schema(node: Any) -> Any:
    text = node.schema()
    return None if text == "(no schema)" else torch._C.parse_schema(text)


# Symbolic sizes, which are sympy expressions.

SYMBOLIC_PREFIXES = ("sym_", "_sym_")
"""Of the functions of symbolic numbers in `torch`, such as `sym_max` and `_sym_sqrt`."""


def expression_of(number: torch.SymInt | torch.SymFloat | torch.SymBool) -> Any:
    return number.node.expr


def hint_of(number: torch.SymInt) -> int | None:
    """Its value in the example, unless data decides it."""
    return number.node.hint


def with_hints(number: torch.SymInt) -> Any:
    """Its expression, with the example's value in place of each symbol that has one."""
    return number.node.expr.xreplace(number.node.shape_env.backed_var_to_val)


def symbol_ranges(number: torch.SymInt) -> Any:
    """By symbol, the `ValueRanges` of all the sizes that were traced along with this one."""
    return number.node.shape_env.var_to_range


def guard_or_false(cond: Any) -> bool:
    """The answer at the example, which torch then guards on. False if data decides it."""
    from torch.fx.experimental import symbolic_shapes

    return symbolic_shapes.guard_or_false(cond)


class FakeTensors:
    """Tensors with no data, and with sizes that have no example values.

    Code that has a general path takes it for such sizes. Code that must know more raises an error with its question,
    and what it merely checks is assumed.
    """

    LOGGERS = (
        fake_tensor.FakeTensorMode.__module__,
        "torch.fx.experimental.symbolic_shapes",
        "torch.fx.experimental.recording",
    )

    def __init__(self) -> None:
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self._sizes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)

    def mode(self) -> Any:
        """Each tensor that is made within it is fake."""
        return fake_tensor.FakeTensorMode(shape_env=self._sizes)

    def new_size(self, least: int) -> tuple[Any, Any]:
        """As a sympy symbol and as a `SymInt`. Each instance gives the same symbols in the same order."""
        from torch.fx.experimental.symbolic_shapes import constrain_range

        with self._sizes.ignore_fresh_unbacked_symbols():
            number = self._sizes.create_unbacked_symint()
        constrain_range(number, min=least)
        return number.node.expr, number

    def assume(self, cond: Any) -> None:
        self._sizes.guard_or_defer_runtime_assert(cond, "")

    def assumptions(self) -> list[Any]:
        return [check.expr for checks in self._sizes.deferred_runtime_asserts.values() for check in checks]

    @staticmethod
    def question_in(error: BaseException) -> Any:
        """The condition or the size whose value some code has asked for, if that is what the error is."""
        from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

        return error.cond if isinstance(error, GuardOnDataDependentSymNode) else None


# Export, FX and AOTAutograd.


def guards_of(exported: torch.export.ExportedProgram) -> Sequence[str]:
    """The conditions under which it was traced, as Python expressions."""
    return exported._guards_code


def qualified_name(target: Any) -> str:
    return torch.fx.node._get_qualified_name(target)


def aot_autograd(**options: Any) -> Callable[..., Any]:
    from torch._dynamo.backends import common

    return common.aot_autograd(**options)


def unwritten_weights() -> list[int]:
    """The inputs of the graph now being compiled that are parameters or buffers, and that it does not write to."""
    traced = torch._guards.TracingContext.get().fw_metadata
    assert traced is not None
    return sorted(set(traced.static_input_indices) - set(traced.mutated_inp_runtime_indices))


class BoxedCall:
    """AOTAutograd calls an instance with all the arguments in one list."""

    def __init__(self) -> None:
        self._boxed_call = True  # on the instance, so that `functools.wraps` copies it
