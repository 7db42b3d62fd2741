"""One native stage of a graph, as a program."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node, map_arg

from anyshape._compiler.frontends.torch import internals
from anyshape._compiler.frontends.torch.fx import Symbols, UnsupportedNode, Walker, source_of
from anyshape._compiler.frontends.torch.fx.symbols import Range, as_range, integers_of
from anyshape._compiler.frontends.torch.lowering import Context, TorchValue
from anyshape._compiler.frontends.torch.lowering.from_sympy import as_sympy
from anyshape._compiler.ir.graph import Builder, Program, prune
from anyshape._dynamo.partition import Partition
from anyshape._format.structure import Group, Leaf, LeafKind, Parameter

_KINDS: dict[type, LeafKind] = {
    torch.SymInt: "int", int: "int", torch.SymFloat: "float", float: "float", torch.SymBool: "bool", bool: "bool",
}  # fmt: skip


class Segment:
    """Tensors go in and out with their dims in `memory_order`, so that none is copied to change its strides."""

    def __init__(self, parts: Partition, stage: int, frozen: Mapping[Node, torch.Tensor]) -> None:
        cut, order = parts.dataflow.cut(parts.members[stage]), {node: n for n, node in enumerate(parts.graph.nodes)}
        self.nodes, read = (sorted(nodes, key=order.__getitem__) for nodes in (cut.nodes, cut.inputs))
        self.constants = {node: frozen[node] for node in read if node in frozen}
        outside = [node for node in read if node not in frozen]

        # Sizes are computed from the graph's own symbols, which tells the compiler how they are related.
        used = {symbol for node in outside for expr in integers_of(_example(node)) for symbol in expr.free_symbols}
        bare = [node for node in parts.graph.find_nodes(op="placeholder") if isinstance(_example(node), torch.SymInt)]
        outside += [node for node in bare if as_sympy(_example(node)) in used and node not in outside]
        self._b = Builder(map(str, used))
        self._symbols = Symbols(self._b, _ranges(outside))
        self._symbols.learn(_example(node) for node in outside if node.op == "placeholder" or _is_tensor(node))
        shown = {expr for node in outside if _is_tensor(node) for expr in integers_of(_example(node))}
        self._derived = [node for node in outside if self._is_derived(node, shown)]
        self.inputs = [node for node in outside if node not in self._derived]
        self.outputs: list[Node] = []

    def _is_derived(self, node: Node, shown: set[sympy.Basic]) -> bool:
        if not isinstance(_example(node), torch.SymInt):
            return False
        expr = as_sympy(_example(node))
        is_only_source = node.op == "placeholder" and expr in self._symbols.known and expr not in shown
        return self._symbols.can_express(expr) and not is_only_source

    def program(self) -> Program:
        walker = Walker(Context(self._b))
        for index, node in enumerate(self.inputs):
            order = memory_order(node)
            example = _example(node)
            dims = None if order is None else [self._symbols.size(example.shape[axis]) for axis in order]
            value = self._symbols.declare(f"x{index}", example, dims)
            if order and isinstance(value, TorchValue):
                value = value.permute(*inverse(order))
            walker.values[node] = value
        walker.values |= {node: self._symbols.size(_example(node)) for node in self._derived}
        walker.values |= {node: walker.cx.constant(data) for node, data in self.constants.items()}
        walker.cx.widened = {x.dtype for x in walker.values.values() if isinstance(x, TorchValue)}
        walker.run(self.nodes)

        results = []
        for node in self.outputs:
            value, order = walker.values[node], memory_order(node)
            if _is_tensor(node) and order is None:
                raise UnsupportedNode(node, f"{node.target} where its result has gaps in memory")
            results.append(walker.as_value(value.permute(*order) if order else value))
        inputs = tuple(self._symbols.inputs)
        parameters = tuple(Parameter(x.name, leaf) for x, leaf in zip(inputs, _leaves(self.inputs)))
        return Program(prune(self._b.finish(results)), inputs, parameters, (Group("tuple", _leaves(self.outputs)),))

    def key(self) -> str:
        """Covers all that `program` reads, and no node's name."""
        names: dict[Node, str] = {}
        lines = [
            repr(
                (
                    torch.get_default_dtype(),
                    [(k, [x.order for x in v.symbols], v) for k, v in self._symbols.known.items()],
                )
            )
        ]
        for node in [*self.inputs, *self._derived, *self.constants]:
            names[node] = f"%{len(names)}"
            lines.append(_describe_data(self.constants[node]) if node in self.constants else _describe_example(node))
        lines += _describe_nodes(self.nodes, names)
        lines += [f"{len(self.inputs)} in", *(f"{names[node]} out {_describe_example(node)}" for node in self.outputs)]
        return hashlib.sha256("\n".join(lines).encode(errors="backslashreplace")).hexdigest()


def memory_order(node: Node) -> list[int] | None:
    """A dense tensor's dims from the outermost in memory to the innermost, as PyTorch would lay it out."""
    if not _is_tensor(node):
        return None
    sizes, strides = ([_hint(n) for n in numbers] for numbers in (_example(node).shape, _example(node).stride()))
    axes = list(range(len(sizes)))
    for order in (axes, sorted(axes, key=lambda axis: -strides[axis])):
        step, is_dense = 1, True
        for axis in reversed(order):
            is_dense &= sizes[axis] == 1 or strides[axis] == step
            step *= sizes[axis]
        if is_dense or 0 in sizes:
            return order
    return None


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _hint(number: Any) -> int:
    """A size that data decides has no example. Any above 1 shows the order of strides."""
    if isinstance(number, int):
        return number
    expr = internals.with_hints(number)
    return int(expr.xreplace(dict.fromkeys(expr.free_symbols, sympy.Integer(7))))


def _example(node: Node) -> Any:
    return node.meta.get("val")


def _is_tensor(node: Node) -> bool:
    return isinstance(_example(node), torch.Tensor)


def _leaves(nodes: Sequence[Node]) -> tuple[Leaf, ...]:
    return tuple(Leaf(index, _KINDS.get(type(_example(node)), "tensor")) for index, node in enumerate(nodes))


def _ranges(nodes: Sequence[Node]) -> Callable[[sympy.Basic], Range]:
    """Dynamo's guards keep each call inside the ranges that it has recorded."""
    numbers = [n for node in nodes for n in (_example(node).shape if _is_tensor(node) else [_example(node)])]
    known: Any = next((internals.symbol_ranges(n) for n in numbers if isinstance(n, torch.SymInt)), {})

    def range_of(expr: sympy.Basic) -> Range:
        return as_range(known[expr]) if expr in known else (None, None)

    return range_of


def _describe_example(node: Node) -> str:
    example = _example(node)
    if isinstance(example, torch.Tensor):
        return f"{example.dtype} {integers_of(example)} {memory_order(node)}"
    return f"{type(example).__name__} {integers_of(example)}"


def _describe_data(data: torch.Tensor) -> str:
    raw = data.detach().contiguous().reshape(-1).view(torch.uint8).numpy()
    return f"{data.dtype} {tuple(data.shape)} {hashlib.sha256(raw.data).hexdigest()}"


def _describe_nodes(nodes: Iterable[Node], names: dict[Node, str]) -> Iterator[str]:
    for node in nodes:
        found = getattr(node.graph.owning_module, str(node.target)) if node.op == "get_attr" else None
        if isinstance(found, GraphModule):
            yield from _describe_nodes(found.graph.nodes, names)
        names[node] = f"%{len(names)}"
        target = _describe_data(found) if isinstance(found, torch.Tensor) else ""
        if node.op == "call_function":
            target = internals.qualified_name(node.target)
        yield f"{node.op} {target} {map_arg((node.args, node.kwargs), names.__getitem__)!r} {source_of(node)}"
