"""What the user is told of the search: the note that `inspect` shows, and warnings."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from anyshape._compiler.backend.toolchain.targets import Target, fast_on_all
from anyshape._compiler.budget.costs import CostModel
from anyshape._compiler.budget.layers import Layer
from anyshape._compiler.budget.planning import INT4, INT8, INT8X16, INT14, INT16
from anyshape._compiler.budget.samples import Originals
from anyshape._compiler.budget.search import Choice
from anyshape._compiler.ir.graph import Node
from anyshape._compiler.reporting import warn

_NAMES = {None: "float32", INT16: "int16", INT14: "int14", INT8X16: "int8x16", INT8: "int8", INT4: "int4"}
_NOTABLE_SHARE = 0.5  # of the layers' time


def budget_note(
    tolerance: float,
    originals: Originals,
    errors: Sequence[float],
    bound: float,
    layers: Sequence[Layer],
    candidates: Collection[Layer],
    choice: Choice,
) -> dict[str, Any]:
    def reason(layer: Layer) -> str:
        if layer in choice.precisions:
            return ""
        if layer.decision is not None:
            return f"feeds a decision at {_place(layer.decision)}"
        if layer not in candidates:
            return "no faster in integers"
        return "too sensitive" if layer in choice.errors else "no sample depends on it"

    return {
        "tolerance": tolerance,
        "basis": originals.basis,
        "calls": len(errors),
        "error": max(errors),
        "with_margin": bound,
        "layers": [
            {
                "name": layer.name,
                "source": source.place if (source := layer.nodes[0].source) else "",
                "precision": _NAMES[choice.precisions.get(layer)],
                "error": choice.errors.get(layer, 0.0),
                "reason": reason(layer),
            }
            for layer in layers
        ],
    }


def warn_of_decisions(layers: Sequence[Layer], costs: CostModel, originals: Originals) -> None:
    times = {layer: sum(costs.seconds(layer, None, sizes) for sizes in originals.sizes) for layer in layers}
    deciding = {layer: time for layer, time in times.items() if layer.decision is not None}
    if sum(deciding.values()) > _NOTABLE_SHARE * sum(times.values()):
        decision = max(deciding, key=deciding.__getitem__).decision
        assert decision is not None
        warn(
            f"tolerance: {len(deciding)} of {len(layers)} layers stay in float32, because any error could tip a "
            f"decision that they feed, such as the one at {_place(decision)}. To have them rounded, return the scores "
            "and decide outside the model"
        )


def warn_of_targets(targets: Sequence[Target]) -> None:
    if slow := [target.name for target in targets if not target.fast_bits]:
        warn(f"tolerance: all layers stay in float32, since integers are no faster than floats on {', '.join(slow)}")
    elif not fast_on_all(targets):
        warn(
            "tolerance: all layers stay in float32, since no width of integers is faster than floats on all of "
            f"{', '.join(target.name for target in targets)}. Compile a file for each"
        )


def _place(node: Node) -> str:
    return node.source.portable if node.source else "an unknown line"
