"""Lowers the nodes of a functional FX graph, one by one."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from anyshape._compiler.frontends.torch import definitions, internals
from anyshape._compiler.frontends.torch.internals import tree_leaves, tree_map_only
from anyshape._compiler.frontends.torch.lowering import (
    Context,
    TorchValue,
    Unsupported,
    as_cond,
    as_tensor,
    lookup,
    lower,
    name_of,
    scalar_function,
)
from anyshape._compiler.frontends.torch.lowering.ops.flex_attention import Modifier, flex_attention
from anyshape._compiler.frontends.torch.lowering.widening import Narrowings, Widening
from anyshape._compiler.ir.graph import DType, Source, Value
from anyshape._compiler.ir.sizes import Cond, Real, Size, eq

aten = torch.ops.aten

_FRAME = re.compile(r'File "(.*)", line (\d+).*\n(?!\s*File ")\s*(.*)')
_TORCH_FOLDER = str(Path(torch.__file__).parent)
# These read a tensor's memory through strides, and the graph has none.
_STRIDED = {
    aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten._reshape_alias, aten.sym_stride,
    aten.sym_storage_offset,
}  # fmt: skip


class UnsupportedNode(Unsupported):
    def __init__(self, node: Node, what: str) -> None:
        source = source_of(node)
        super().__init__(f"cannot compile {what}" + (f" (at {source})" if source else ""))
        self.node, self.what = node, what


def source_of(node: Node) -> Source | None:
    """The innermost frame that is not PyTorch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return Source.at(frames[-1][0], int(frames[-1][1]), frames[-1][2]) if frames else None


def is_lowered(target: Any) -> bool:
    """Whether the walker knows the op. It may still refuse some arguments."""
    if _handler(target) or _scalar_name(target):
        return True
    if definitions.definition_of(target) is not None:
        return False
    return isinstance(target, internals.OpOverload) and not internals.is_mutating(target) and lookup(target) is not None


class Walker:
    """`values` holds what each node has become: a `TorchValue`, a number, an expression, or a sequence of them.

    If the inputs are given `narrowings`, then `widening` learns which narrower types would change their meaning.
    """

    def __init__(self, cx: Context) -> None:
        self.cx, self.b = cx, cx.b
        self.values: dict[Node, Any] = {}
        self.narrowings: dict[TorchValue, Narrowings] = {}
        self.widening = Widening()

    def call(self, module: GraphModule, arguments: Sequence[Any]) -> Any:
        graph = module.graph
        self.values.update(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        self.run(node for node in graph.nodes if node.op not in ("placeholder", "output"))
        return map_arg(graph.output_node().args[0], self.values.__getitem__)

    def run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.b.source = source_of(node) or self.b.source
            try:
                self.values[node] = result = self._lower(node)
                self._compare_with_torch(node, result)
            except UnsupportedNode:
                raise
            except Unsupported as error:
                raise UnsupportedNode(node, str(error)) from None

    def as_value(self, x: Any) -> Value:
        """A number travels as a 0-d tensor that holds it exactly."""
        return as_tensor(self.b, x, torch.float64 if isinstance(x, Real | float) else None).value

    def _lower(self, node: Node) -> Any:
        if node.op == "get_attr":
            found = operator.attrgetter(str(node.target))(node.graph.owning_module)
            return self.cx.constant(found) if isinstance(found, torch.Tensor) else found
        arguments: Any = map_arg((node.args, node.kwargs), self.values.__getitem__)
        args, kwargs = arguments
        if node.op != "call_function" or not is_lowered(node.target):
            raise Unsupported(name_of(node.target) + definitions.hint_for(node.target))
        if handler := _handler(node.target):
            for x in _tensors(args) if any(isinstance(arg, GraphModule) for arg in args) else ():
                self.widening.require_mild(self.narrowings.get(x, {}), x.dtype)
            return handler(self, *args, **kwargs)
        if name := _scalar_name(node.target):
            if any(isinstance(arg, TorchValue) for arg in args):
                raise Unsupported(f"Python's '{name}' of a tensor")
            return scalar_function(self.b, name, *args)
        if getattr(node.target, "overloadpacket", None) in _STRIDED and not _is_whole_storage(node.all_input_nodes[0]):
            raise Unsupported(f"{node.target} of a tensor that is a view or is not contiguous")
        lowered = lower(self.cx, node.target, args, kwargs)
        if lowered.writes:
            raise Unsupported(f"{node.target} where it writes to its arguments")
        if not any(self.narrowings.get(x) for x in _tensors(arguments)):
            return lowered.result
        results = tree_map_only(
            TorchValue, lambda x: x.like(x.value), lowered.result
        )  # a cast may give back its argument
        for result in _tensors(results):
            self.narrowings[result] = self.widening.through(
                node.target, args, kwargs, lambda x: self.narrowings.get(x, {}), result, lowered.sharing != "never"
            )
        return results

    def _compare_with_torch(self, node: Node, result: Any) -> None:
        """PyTorch has typed every node too, so a lowering that strays is caught before it gives a wrong number."""
        example = node.meta.get("val")
        if isinstance(example, torch.Tensor) and node.users and not _is_token(node):
            same = isinstance(result, TorchValue) and (result.dtype, result.rank) == (example.dtype, example.dim())
            if not same or any(type(n) is int and eq(dim, n).refuted for dim, n in zip(result.shape, example.shape)):
                origin = node.all_input_nodes[0] if node.target is operator.getitem else node
                raise UnsupportedNode(origin, f"{origin.target} where it gives {example.dtype}{list(example.shape)}")

    def _getitem(self, items: Sequence[Any], index: Any) -> Any:
        return None if isinstance(index, int) and index >= len(items) else items[index]

    def _sum(self, *terms: Any) -> Any:
        total: Any = 0
        for term in terms[0] if isinstance(terms[0], list | tuple) else terms:
            total = scalar_function(self.b, "add", total, term)
        return total

    def _size(self, x: TorchValue, dim: int) -> Size:
        return x.shape[dim]

    def _assert(self, holds: Any, assert_msg: str = "an assertion in the model failed") -> None:
        self.b.require(self._flag(holds), assert_msg)

    def _constrain(self, size: Size, min: int | None = None, max: int | None = None) -> None:
        for end, relation, word in ((min, "ge", "least"), (max, "le", "most")):
            if end is not None:
                holds = as_cond(scalar_function(self.b, relation, size, end))
                self.b.require(holds, "got a size of ", size, f", expected at {word} {end}")

    def _flag(self, x: Any) -> Cond:
        return as_cond(self.b.item(self.b.cast(x.value, DType.bool)) if isinstance(x, TorchValue) else x)

    def _restore(self, values: Sequence[Value], likes: Sequence[Any]) -> list[Any]:
        """Undoes `as_value`."""
        pairs = zip(values, likes, strict=True)
        return [
            TorchValue(self.b, x, like.dtype) if isinstance(like, TorchValue) else self.b.item(x) for x, like in pairs
        ]

    def _cond(self, flag: Any, then: GraphModule, otherwise: GraphModule, operands: Sequence[Any]) -> list[Any]:
        results: list[Any] = []

        def branch(module: GraphModule) -> list[Value]:
            results[:] = self.call(module, operands)
            return [self.as_value(x) for x in results if x is not None]

        values = self.b.conditional(self._flag(flag), lambda: branch(then), lambda: branch(otherwise))
        restored = iter(self._restore(values, [x for x in results if x is not None]))
        return [None if x is None else next(restored) for x in results]

    def _while_loop(
        self, test: GraphModule, body: GraphModule, carried: Sequence[Any], fixed: Sequence[Any]
    ) -> list[Any]:
        def with_flag(state: Sequence[Any]) -> list[Value]:
            flag = self.call(test, [*state, *fixed])
            flag = self._flag(flag[0] if isinstance(flag, list | tuple) else flag)
            return [self.b.scalar(flag, DType.bool), *map(self.as_value, state)]

        def iteration(values: Sequence[Value]) -> list[Value]:
            return with_flag(self.call(body, [*self._restore(values, carried), *fixed]))

        flag, *first = with_flag(carried)
        return self._restore(self.b.while_loop(flag, first, iteration), carried)

    def _scan(
        self, body: GraphModule, carried: Sequence[TorchValue], rows: Sequence[TorchValue], fixed: Sequence[Any]
    ) -> list[Any]:
        results: list[Any] = []
        for x in rows[1:]:
            self.b.require(eq(x.shape[0], rows[0].shape[0]), "the tensors of a scan differ in length")

        def iteration(index: Size, values: Sequence[Value]) -> list[Value]:
            results[:] = self.call(body, [*self._restore(values, carried), *(x.pick(0, index) for x in rows), *fixed])
            return [self.as_value(x) for x in results]

        return self._restore(self.b.for_loop(rows[0].shape[0], [x.value for x in carried], iteration), results)

    def _with_effects(self, token: Any, op: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """A token keeps an op in its place, as the graph does for every check."""
        if not is_lowered(op) or lower(self.cx, op, args, kwargs).result is not None:
            raise Unsupported(name_of(op))
        return token, None

    def _flex_attention(
        self, query: TorchValue, key: TorchValue, value: TorchValue, score_mod: GraphModule, block_mask: Sequence[Any],
        scale: Any, options: Any, of_score_mod: Sequence[Any] = (), of_mask_mod: Sequence[Any] = (),
    ) -> list[TorchValue]:  # fmt: skip
        """The op gives its statistics to base 2."""

        def modifier(module: GraphModule, captured: Sequence[Any]) -> Modifier:
            return lambda *entries: tree_leaves(self.call(module, [*entries, *captured]))[0]

        modifiers = modifier(score_mod, of_score_mod), modifier(block_mask[-1], of_mask_mod)
        result, *statistics = flex_attention(self.cx, query, key, value, *modifiers, scale, torch.int32)
        return [result, *(x / math.log(2) for x in statistics)]

    def _autocast(self, device: str, dtype: Any, enabled: bool, cache: Any, body: GraphModule, *args: Any) -> Any:
        if enabled and device == "cpu":
            raise Unsupported("autocast")
        return self.call(body, args)


_HANDLERS: dict[str, Callable[..., Any]] = {
    "getitem": Walker._getitem,
    "sym_sum": Walker._sum,
    "aten.sym_size.int": Walker._size,
    "aten.sym_numel.default": lambda walker, x: x.elements,
    "aten._assert_scalar.default": Walker._assert,
    "aten._assert_async.default": Walker._assert,
    "aten._assert_async.msg": Walker._assert,
    "aten._assert_tensor_metadata.default": lambda walker, *args, **kwargs: None,
    "aten.sym_constrain_range.default": Walker._constrain,
    "aten.sym_constrain_range_for_size.default": lambda walker, size, min=0, max=None: walker._constrain(
        size, min, max
    ),
    "cond": Walker._cond,
    "while_loop": Walker._while_loop,
    "scan": Walker._scan,
    "flex_attention": Walker._flex_attention,
    "map_impl": lambda walker, body, rows, fixed: walker._scan(body, (), rows, fixed),
    "wrap_with_set_grad_enabled": lambda walker, enabled, body, *args: walker.call(body, args),
    "with_effects": Walker._with_effects,
    "wrap_with_autocast": Walker._autocast,
    "invoke_subgraph": lambda walker, body, name, *args: walker.call(body, args),
}


def _tensors(tree: Any) -> list[TorchValue]:
    return [x for x in tree_leaves(tree) if isinstance(x, TorchValue)]


def _handler(target: Any) -> Callable[..., Any] | None:
    return _HANDLERS.get(str(target) if isinstance(target, internals.OpOverload) else getattr(target, "__name__", ""))


def _scalar_name(target: Any) -> str | None:
    """The name under which `scalar_function` knows a function of Python numbers."""
    module, name = getattr(target, "__module__", None), getattr(target, "__name__", "")
    if module in ("_operator", "math", "builtins") or (
        module == "torch" and name.startswith(internals.SYMBOLIC_PREFIXES)
    ):
        return name.strip("_").removeprefix("sym_")
    return None


def _is_token(node: Node) -> bool:
    source = getattr(node.all_input_nodes[0].target, "__name__", "") if node.target is operator.getitem else ""
    return source == "with_effects"


def _is_whole_storage(node: Node) -> bool:
    example = node.meta["val"]
    return not internals.is_view(example) and internals.is_surely_contiguous(example)
