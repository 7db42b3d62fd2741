"""The `torch.compile` backend.

AOTAutograd turns each of Dynamo's graphs into functional ATen graphs, forward and backward. Each of those is cut into
native segments and the ops between them that stay in PyTorch, and put back together as one callable.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from anyshape._compiler.frontends.torch import definitions, internals
from anyshape._dynamo.compiled import CompiledGraph, FrozenGraph
from anyshape._dynamo.decompositions import decompositions
from anyshape._errors import CompileError

_DEFAULTS = {"freeze": False, "fallback": True}


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """`mode` names Inductor's presets, and changes nothing here."""
    for name, value in (options or {}).items():
        if name not in _DEFAULTS or not isinstance(value, bool):
            raise CompileError(
                f"options: got {name}={value!r}; the options are freeze and fallback, each True or False"
            )
    chosen = _DEFAULTS | dict(options or {})

    def with_live_weights(graph: GraphModule, examples: Sequence[Any]) -> CompiledGraph:
        return CompiledGraph(graph, chosen["fallback"])

    def with_frozen_weights(graph: GraphModule, examples: Sequence[Any]) -> FrozenGraph:
        return FrozenGraph(graph, chosen["fallback"], internals.unwritten_weights())

    inference = with_frozen_weights if chosen["freeze"] else with_live_weights
    compile_graph = internals.aot_autograd(
        fw_compiler=with_live_weights, inference_compiler=inference, decompositions=decompositions
    )
    with definitions.with_writes_defined(module):
        return compile_graph(module, inputs)
