"""From an `ExportedProgram`, or a `.pt2` file, to a program."""

from __future__ import annotations

import logging
import os
import warnings
import zipfile
from collections import namedtuple
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from anyshape._compiler.frontends.torch import definitions, internals
from anyshape._compiler.frontends.torch.fx.decompositions import decompositions
from anyshape._compiler.frontends.torch.fx.guards import plain_name, require_guard
from anyshape._compiler.frontends.torch.fx.symbols import Range, Symbols, as_range, integers_of
from anyshape._compiler.frontends.torch.fx.walker import UnsupportedNode, Walker, is_lowered
from anyshape._compiler.frontends.torch.lowering import Context, TorchValue, Unsupported
from anyshape._compiler.frontends.torch.lowering.from_sympy import as_sympy
from anyshape._compiler.frontends.torch.lowering.tensor import leaf_kind
from anyshape._compiler.frontends.torch.lowering.widening import narrowings_of
from anyshape._compiler.ir.graph import Builder, Program, State, Value, prune
from anyshape._compiler.ir.sizes import (
    Cond,
    Real,
    Size,
    Symbol,
    bounded,
    bounds_of,
    eq,
    evaluate,
    parse_bounds,
    parse_dims,
)
from anyshape._errors import CompileError
from anyshape._format.structure import Leaf, Limits, Parameter, Static, Structure, structure_of
from anyshape._format.trees import Parts, TreeWalker

_SYMBOLIC = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_SET_PRECISION = (InputKind.USER_INPUT, InputKind.PARAMETER)
_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def import_exported(
    source: ExportedProgram | str | os.PathLike[str], shapes: Any = None, bounds: Mapping[str, Any] | None = None
) -> Program:
    """`shapes` renames or fixes the dims that the export left dynamic, and `bounds` narrows them."""
    exported = source if isinstance(source, ExportedProgram) else load_exported(source)
    try:
        return _Import(exported, exported, shapes, bounds).program()
    except UnsupportedNode as refusal:  # tracing again is slow, so it waits until an op needs it
        return _Import(_functional(exported, refusal), exported, shapes, bounds).program()


def load_exported(path: str | os.PathLike[str]) -> ExportedProgram:
    log = logging.getLogger("torch.export")
    was_disabled, log.disabled = log.disabled, True  # it logs a traceback before it raises
    try:
        with zipfile.ZipFile(path), warnings.catch_warnings(action="ignore"):
            return torch.export.load(os.fspath(path))
    except OSError as error:
        raise CompileError(f"cannot read '{path}': {error.strerror or error}") from error
    except Exception as error:
        raise CompileError(f"cannot read '{path}' as a file from torch.export.save: {error}") from error
    finally:
        log.disabled = was_disabled


def _functional(exported: ExportedProgram, refusal: UnsupportedNode) -> ExportedProgram:
    """Without in-place ops, and with the ops that the walker lacks or has refused taken apart."""
    table = dict(torch.export.default_decompositions().items())
    table = {op: rule for op, rule in table.items() if not is_lowered(op) or op == refusal.node.target}
    try:
        with warnings.catch_warnings(action="ignore"), definitions.with_writes_defined(exported.graph_module):
            return exported.run_decompositions(decompositions() | table)
    except Exception as error:
        raise refusal from error


class _Import:
    def __init__(
        self, exported: ExportedProgram, original: ExportedProgram, shapes: Any, bounds: Mapping[str, Any] | None
    ) -> None:
        self.exported, self.shapes, self.bounds = exported, shapes, parse_bounds(bounds)
        self.guards = dict.fromkeys([*internals.guards_of(original), *internals.guards_of(exported)])
        self.b = Builder(str(symbol) for symbol in exported.range_constraints)
        self.symbols = Symbols(self.b, self._range_of)
        self.walker = Walker(Context(self.b, self._decide, self._at_example))
        self.names: dict[str, Size] = {}
        self.hints: dict[Symbol, float] = {}

        placeholders = exported.graph.find_nodes(op="placeholder")
        self.specs = dict(zip(placeholders, exported.graph_signature.input_specs, strict=True))
        self.given = [node for node, spec in self.specs.items() if spec.kind == InputKind.USER_INPUT]
        self.arguments = _named_arguments(original)

    def program(self) -> Program:
        values, signature = self.walker.values, self.exported.graph_signature
        parameters = self._declare_inputs()
        written = {spec.target for spec in signature.output_specs if spec.kind in _MUTATIONS}
        states = self._declare_weights(written)
        given = (values[node] for node, spec in self.specs.items() if spec.kind in _SET_PRECISION)
        self.walker.cx.widened = {x.dtype for x in given if isinstance(x, TorchValue)}
        outputs = self.walker.call(self.exported.graph_module, [values[node] for node in self.specs])

        targets = {spec.target or node.name: values[node] for node, spec in self.specs.items()}
        returned, updates = [], {}
        for spec, output in zip(signature.output_specs, outputs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                returned.append(output)
            elif spec.kind in _MUTATIONS:
                old = targets[spec.target].value
                new = self.b.broadcast(self.b.cast(output.value, old.dtype), old.shape)
                updates[self.b.finish([]).parameters.index(old)] = new
            elif spec.kind != OutputKind.TOKEN:
                raise CompileError(f"cannot compile an exported program with an output of kind {spec.kind.name}")
        results: list[Value] = []
        variant = _structure(self.exported.call_spec.out_spec, (self._result(x, results) for x in returned))
        graph = prune(self.b.finish([*results, *updates.values()]))
        inputs = (replace(x, limits=Limits(self.walker.widening.refused(x.name))) for x in self.symbols.inputs)
        return Program(graph, tuple(inputs), parameters, (variant,), tuple(states), tuple(updates))

    def _result(self, x: Any, results: list[Value]) -> Structure:
        if not isinstance(x, TorchValue | Size | Real | Cond):
            return Static(x)
        results.append(self.walker.as_value(x))
        return Leaf(len(results) - 1, {Size: "int", Real: "float", Cond: "bool"}.get(type(x)) or leaf_kind(x.dtype))  # type: ignore[arg-type, union-attr]

    def _declare_inputs(self) -> tuple[Parameter, ...]:
        names = [name + path for name, spec, _ in self.arguments for path in _paths(spec)]
        examples = [node.meta.get("val") for node in self.given]
        written = self._written_dims(names, examples)
        self.symbols.learn((example for example, dims in zip(examples, written) if dims is None), self.names)
        self._check_bounds_are_used()

        leaves: list[Structure] = []
        by_path: dict[str, Any] = {}
        for index, (node, name, example, dims) in enumerate(zip(self.given, names, examples, written, strict=True)):
            if isinstance(example, _SYMBOLIC):
                kind = {torch.SymInt: "int", torch.SymFloat: "float", torch.SymBool: "bool"}.get(type(example))
                leaves.append(Leaf(len(self.symbols.inputs), kind or leaf_kind(example.dtype)))  # type: ignore[arg-type, union-attr]
                value = self.symbols.declare(name, example, dims)
            else:
                leaves.append(Static(value := self.specs[node].arg.value))
            if isinstance(value, TorchValue):
                self.walker.narrowings[value] = narrowings_of(name, value.dtype)
            self.walker.values[node] = value
            by_path |= dict.fromkeys(map(plain_name, [name, node.name, f"flat_args_{index}"]), value)
        for node, name in zip(self.given, names):
            self._require_exported_dims(name, node.meta.get("val"), self.walker.values[node])
        for guard in self.guards:
            require_guard(self.b, guard, by_path)
        flat = iter(leaves)
        return tuple(Parameter(name, _structure(spec, flat), positional) for name, spec, positional in self.arguments)

    def _written_dims(self, names: list[str], examples: list[Any]) -> list[tuple[Size, ...] | None]:
        """The user's `shapes`, for each flat input. They give the export's symbols their meaning."""
        given = self.shapes or {}
        known = [name for name, _, _ in self.arguments]
        if not isinstance(given, Mapping):
            if isinstance(given, str) or len(given) > len(known):
                raise CompileError(f"shapes: expected a list with an entry for each of {', '.join(known)}")
            given = dict(zip(known, given))
        for name in given.keys() - set(known):
            raise CompileError(f"shapes: the model has no argument '{name}'; it has {', '.join(known)}")
        texts = {
            name + internals.keystr(path): text
            for name, entry in given.items()
            for path, text in internals.tree_leaves_with_path(entry)
            if isinstance(text, str)
        }
        for name in texts.keys() - {name for name, x in zip(names, examples) if isinstance(x, torch.Tensor)}:
            raise CompileError(f"shapes: '{name}' is not a tensor that the exported program takes")
        pairs = [
            (word, as_sympy(dim))
            for name, example in zip(names, examples)
            if name in texts
            for word, dim in zip(texts[name].split(), example.shape)
        ]

        def named(name: str) -> Size:
            exported = next((dim for word, dim in pairs if word == name and dim.is_Symbol), None)
            low, high = (1, None) if exported is None else self._range_of(exported)
            return self.names.setdefault(name, bounded(name, *bounds_of(name, self.bounds, (low, high))))

        written = [parse_dims(texts[name], named) if name in texts else None for name in names]
        for name, example, dims in zip(names, examples, written):
            if dims is not None and len(dims) != example.dim():
                raise CompileError(f"shapes: '{name}' has {example.dim()} dims, but '{texts[name]}' has {len(dims)}")
            for axis, (dim, exported) in enumerate(zip(dims or (), integers_of(example))):
                if exported.is_Symbol:
                    self.symbols.known.setdefault(exported, dim)
                elif exported.is_Integer and dim.constant is None:
                    raise CompileError(
                        f"shapes: input '{name}', dim {axis} was exported as {exported}, and cannot vary"
                    )
        return written

    def _check_bounds_are_used(self) -> None:
        names = {symbol.name for x in self.symbols.known.values() for symbol in x.symbols} | self.names.keys()
        for name in self.bounds.keys() - names - set(map(str, self.symbols.known)):
            raise CompileError(f"bounds: no dim is named '{name}'; the dims are {', '.join(sorted(names)) or 'fixed'}")

    def _exported_range(self, expr: sympy.Basic) -> Range:
        known = self.exported.range_constraints.get(expr)
        return (None, None) if known is None else as_range(known)

    def _range_of(self, expr: sympy.Basic) -> Range:
        """`Dim.AUTO` and `Dim.DYNAMIC` record a range from 2, which PyTorch itself runs at 1."""
        low, high = self._exported_range(expr)
        return bounds_of(str(expr), self.bounds, (1 if (low, high) == (2, None) else low, high))

    def _require_exported_dims(self, name: str, example: Any, value: Any) -> None:
        theirs = list(example.shape) if isinstance(example, torch.Tensor) else [example] * len(integers_of(example))
        for axis, (number, dim) in enumerate(zip(theirs, value.shape if isinstance(value, TorchValue) else [value])):
            expr, place = as_sympy(number), f"input '{name}', dim {axis}: got "
            if self.symbols.can_express(expr):
                wanted = self.symbols.size(number)
                self.b.require(eq(dim, wanted), place, dim, ", but the program was exported for ", wanted)
            low, high = self._exported_range(expr)
            if low is not None and low > 2:  # PyTorch too leaves 0 and 1 to the user
                self.b.require(dim >= low, place, dim, f", but the program was exported for at least {low}")
            if high is not None:
                self.b.require(dim <= high, place, dim, f", but the program was exported for at most {high}")
            if dim.symbol and isinstance(number, torch.SymInt) and (hint := internals.hint_of(number)) is not None:
                self.hints[dim.symbol] = hint

    def _declare_weights(self, written: set[str | None]) -> list[State]:
        tensors = {**self.exported.state_dict, **self.exported.constants}
        states = []
        for node, spec in self.specs.items():
            if spec.kind == InputKind.USER_INPUT:
                continue
            if spec.kind == InputKind.TOKEN:
                self.walker.values[node] = None
                continue
            data = tensors.get(spec.target or "")
            if not isinstance(data, torch.Tensor):
                raise CompileError(f"cannot compile an exported program with an input of kind {spec.kind.name}")
            tensor = self.walker.cx.constant(data)
            if spec.target in written:
                states.append(State(str(spec.target), tensor.value.constant))
                tensor = tensor.like(self.b.parameter(tensor.value.type))
            self.walker.values[node] = tensor
        return states

    def _at_example(self, expr: Any) -> Any:
        if not expr.symbols <= self.hints.keys():
            raise Unsupported(f"a result whose structure depends on {expr}")
        return evaluate(expr, self.hints)

    def _decide(self, cond: Cond) -> bool:
        """The export took the same side, and holds for no other."""
        holds = bool(self._at_example(cond))
        taken = cond if holds else ~cond
        self.b.require(taken, f"the program was exported only for sizes with {taken}")
        return holds


def _named_arguments(exported: ExportedProgram) -> list[tuple[str, internals.TreeSpec, bool]]:
    """The name and structure of each argument, and whether it may be passed by position."""
    args, kwargs = exported.call_spec.in_spec.children()
    signature = exported.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or [f"arg{n}" for n in range(args.num_children)]
    positional = [(name, spec, True) for name, spec in zip(names, args.children())]
    return positional + [(name, spec, False) for name, spec in zip(kwargs.context, kwargs.children())]


def _keys(spec: internals.TreeSpec) -> tuple[Any, ...]:
    keys = getattr(spec.context if spec.type is namedtuple else spec.type, "_fields", spec.context)
    if isinstance(keys, list) and len(keys) == 2 and isinstance(keys[0], list):
        keys = keys[0]  # a dataclass: its fields, then those that are None
    return tuple(keys) if isinstance(keys, list | tuple) and len(keys) == spec.num_children else ()


def _split_spec(spec: internals.TreeSpec) -> Parts | None:
    if spec.is_leaf():
        return None
    items, keys = spec.children(), _keys(spec)
    if spec.type.__name__ in ("dict", "OrderedDict"):
        return Parts(items, keys=keys, kind="dict")
    if keys:
        named = spec.context if spec.type is namedtuple else spec.type
        return Parts(items, keys=keys, kind="record", name=named.__name__)
    return Parts(items, kind="list" if spec.type is list else "tuple")


_SPECS = TreeWalker(_split_spec)


def _paths(spec: internals.TreeSpec) -> list[str]:
    """Of the leaves, as in `['batch'][0]`."""
    return ["".join(f"[{label!r}]" for label in path) for path, node in _SPECS.nodes(spec) if node.is_leaf()]


def _structure(spec: internals.TreeSpec, leaves: Iterator[Structure]) -> Structure:
    return structure_of(_SPECS, spec, lambda _: next(leaves))
