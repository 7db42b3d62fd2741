"""How long a layer takes in each precision. Nothing is timed while compiling, so the same model gives the same file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyshape._compiler.backend.kernels.convolution import is_rectified
from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.filters import ConvolutionForm, winograd_share
from anyshape._compiler.backend.kernels.formats import PANEL, Format
from anyshape._compiler.backend.kernels.packing import fits_bfloat16
from anyshape._compiler.backend.toolchain.targets import Target, fast_on_all
from anyshape._compiler.budget.call_sizes import Sizes, value_at
from anyshape._compiler.budget.layers import Layer
from anyshape._compiler.budget.planning import INT4, INT8, INT8X16, INT14, INT16, Precision
from anyshape._compiler.ir.graph import Attention, Graph, Node, PackedAttention, ops
from anyshape._compiler.ir.graph.weights import weight_of
from anyshape._compiler.passes.simplify.weights import is_half_precision


class Rates(NamedTuple):
    """Picoseconds for each of these. Reading the weights, from the cache or from memory, overlaps with multiplying."""

    multiply: float
    cached_weight: float
    weight: float
    input: float
    output: float
    call: float


class AttentionRates(NamedTuple):
    """Likewise. The last two are for rounding an element of a query or a key, with its share of the values."""

    multiply: float
    score: float
    query: float
    key: float


# On two cores of an AMD Zen 3 (AVX2), from `python -m benchmarks.layer_costs`, and `kernel_speed.py` for attention.
# Those of INT14 and INT8X16 follow from their ratios to INT16.
RATES: dict[Precision, Rates] = {
    None: Rates(13.3, 68, 150, 75, 380, 320_000),
    INT16: Rates(7.2, 33, 78, 170, 420, 330_000),
    INT14: Rates(6.55, 33, 78, 185, 515, 330_000),
    INT8X16: Rates(7.9, 30, 49, 170, 420, 330_000),
    INT8: Rates(4.5, 22, 48, 190, 460, 330_000),
    INT4: Rates(5.6, 27, 30, 190, 460, 330_000),
}
_ATTENTION_RATES: dict[Precision, AttentionRates] = {
    None: AttentionRates(11.5, 250, 0, 0),
    INT16: AttentionRates(7.4, 330, 125, 165),
}

_ELEMENT_RATE = 2000  # a guess, in picoseconds, for making an element outside the layers and comparing it
_CACHED_WEIGHTS = 1 << 22  # of a whole model
# Of the usual bytes, for weights that a half type holds.
_HALF_SHARES: dict[Format | None, dict[Precision, float]] = {
    Format.BF16: {None: 3 / 8, INT16: 3 / 4},
    Format.F16: {None: 1 / 2},
}
_FEWEST_PAIRED_ROWS = int(Definitions("quantized.h")("FEWEST_PAIRED_ROWS"))
_SKIPPING_COLUMNS, _USUAL_DENSITY = 32, 0.3
_LISTING = 0.15  # of a dense product's time, to find what is not zero

# The figures are not exact, so a precision has to promise this much at the samples' sizes.
_MOST_SHARE, _MOST_SHARE_OF_WIDER = 0.88, 0.97
# At other sizes it may lose what the figures cannot tell apart.
_EXTREME_ROWS, _MOST_SHARE_AT_EXTREMES = (1, 4096), 1.05


class Product(NamedTuple):
    """A layer as `groups` matrix products.

    In float32, Winograd leaves a `transformed` share of the multiplications, or skipping zeros a `needed` share of all.
    """

    depth: int
    columns: int
    groups: int = 1
    transformed: float = 1.0
    needed: float = 1.0
    half: Format | None = None


def product_seconds(shape: Product, rows: float, precision: Precision, rates: Rates, is_cached: bool) -> float:
    depth = shape.depth if precision is None else _whole_lanes(shape.depth)
    # In float32, a product of very few columns puts its rows along the lanes.
    columns = shape.columns if precision is None and shape.columns < PANEL else _whole_lanes(shape.columns)
    multiplying = rows * rates.multiply * (shape.transformed if precision is None else 1)
    reading = rates.cached_weight if is_cached else rates.weight
    reading *= _HALF_SHARES.get(shape.half, {}).get(precision, 1)
    if precision is INT14:  # Strassen saves an eighth on pairs of rows, and reads more weights for that
        depth, columns = (x + -x % (2 * PANEL) for x in (depth, columns))
        is_paired = rows >= _FEWEST_PAIRED_ROWS
        multiplying, reading = (multiplying, reading * 7 / 4) if is_paired else (multiplying * 8 / 7, reading)
    work = math.hypot(multiplying, reading) * (shape.needed if precision is None else 1)
    each = depth * columns * work + rows * (depth * rates.input + columns * rates.output)
    return (shape.groups * each + rates.call) * 1e-12 if rows else 0.0


class CostModel:
    def __init__(self, graph: Graph, layers: Sequence[Layer], targets: Sequence[Target]) -> None:
        self._layers = layers
        values = (*graph.parameters, *(x for node in graph.walk() for x in node.outputs))
        self._tensor_sizes = {x.type.elements for x in values if x.type.symbols and not isinstance(x.op, ops.Broadcast)}
        self._precisions = [x for x in RATES if x is None or x.activation_bits in fast_on_all(targets)]
        self._is_cached = sum(layer.weights for layer in layers) <= _CACHED_WEIGHTS
        self._products = {node: _product(node) for layer in layers if not layer.is_attention for node in layer.nodes}

    @property
    def skip_zeros(self) -> set[Node]:
        """The nodes that follow a ReLU, and whose time in float32 depends on how many zeros that leaves."""
        return {
            node
            for node, shape in self._products.items()
            if is_rectified(node.inputs[0])
            and shape.transformed == 1
            and shape.half is None
            and shape.columns >= _SKIPPING_COLUMNS
        }

    def learn(self, densities: Mapping[Node, float]) -> None:
        """Takes the share of each input that is not zero. Until now, nothing was taken to be skipped."""
        for node in self.skip_zeros:
            # A tile needs what any of its three rows does, and neighbouring rows have some zeros in common.
            needed = 1 - (1 - densities.get(node, _USUAL_DENSITY)) ** 2
            self._products[node] = self._products[node]._replace(needed=min(_LISTING + needed, 1))

    def call_seconds(self, sizes: Sizes) -> float:
        """Of all layers in float32, or of making the largest tensor, in a model whose work lies elsewhere."""
        largest = max((value_at(elements, sizes) for elements in self._tensor_sizes), default=0)
        filling = (largest * _ELEMENT_RATE + RATES[None].call) * 1e-12
        return max(sum(self.seconds(layer, None, sizes) for layer in self._layers), filling)

    def options(self, layer: Layer, calls: Sequence[Sizes]) -> dict[Precision, float]:
        """The time of the calls in float32, and in each precision that is faster than all wider ones."""
        usable = (x for x in self._precisions if not layer.is_attention or x in _ATTENTION_RATES)
        times = {x: sum(self.seconds(layer, x, sizes) for sizes in calls) for x in usable}
        faster: dict[Precision, float] = {None: times.pop(None)}
        wider = math.inf
        for precision, time in times.items():
            if time < min(_MOST_SHARE * faster[None], _MOST_SHARE_OF_WIDER * wider) and self._never_loses(
                layer, precision
            ):
                faster[precision] = time
            wider = min(wider, time)
        return faster

    def seconds(self, layer: Layer, precision: Precision, sizes: Sizes) -> float:
        if layer.is_attention:
            once = _attention_seconds(layer.nodes[0], precision, sizes)
        else:
            once = sum(self._seconds(x, _rows(x, self._products[x], sizes), precision) for x in layer.nodes)
        return once * max(value_at(layer.repeats, sizes), 0)

    def _never_loses(self, layer: Layer, precision: Precision) -> bool:
        if layer.is_attention:
            # Rounding the keys pays only over many queries, so they must not outgrow those, as a decoder's cache does.
            queries, keys = (x.shape[2] for x in layer.nodes[0].inputs[:2])
            return queries == keys or not (queries.symbols or keys.symbols)
        return all(
            self._seconds(node, rows, precision) <= _MOST_SHARE_AT_EXTREMES * self._seconds(node, rows, None)
            for node in layer.nodes
            for rows in _EXTREME_ROWS
        )

    def _seconds(self, node: Node, rows: int, precision: Precision) -> float:
        return product_seconds(self._products[node], rows, precision, RATES[precision], self._is_cached)


def _product(node: Node) -> Product:
    op, (x, weights) = node.op, node.inputs
    weight = weight_of(weights)
    assert weight is not None
    half = (Format.BF16 if fits_bfloat16(weight) else Format.F16) if is_half_precision(weight) else None
    if not isinstance(op, ops.Conv):
        return Product(weight.shape[0], weight.shape[1], half=half)
    outputs, channels, *kernel = weight.shape
    form = ConvolutionForm(
        channels * op.groups, outputs, op.groups, tuple(kernel), op.strides, op.dilations, is_rectified(x)
    )
    return Product(form.depth, outputs // op.groups, op.groups, winograd_share(form), half=half)


def _rows(node: Node, shape: Product, sizes: Sizes) -> int:
    return max(value_at(node.output.type.elements, sizes), 0) // max(shape.columns * shape.groups, 1)


def _attention_seconds(node: Node, precision: Precision, sizes: Sizes) -> float:
    assert isinstance(node.op, Attention | PackedAttention)
    (batch, heads, queries, depth), (_, key_heads, keys, value_depth) = (
        [max(value_at(dim, sizes), 0) for dim in node.inputs[place].shape] for place in (0, 2)
    )
    sequences = max(value_at(node.inputs[3].shape[0], sizes) - 1, 1) if isinstance(node.op, PackedAttention) else 1
    seen = keys / sequences if node.op.causal is None else max(keys - queries / 2, keys / 2) / sequences
    rates, depths = _ATTENTION_RATES[precision], depth + value_depth
    per_query = seen * (depths * rates.multiply + rates.score) + depths * rates.query
    return batch * (heads * queries * per_query + key_heads * keys * depths * rates.key) * 1e-12


def _whole_lanes(count: int) -> int:
    return count + -count % PANEL
