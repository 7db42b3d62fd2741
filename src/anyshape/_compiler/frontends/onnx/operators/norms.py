"""Normalisations."""

from __future__ import annotations

from collections.abc import Iterable

from anyshape._compiler.frontends.onnx.nodes import PRECISION, NodeBuilder, operator
from anyshape._compiler.ir.graph import Normalize, Pool, Value, as_shape
from anyshape._compiler.ir.recipes import Formula


def _normalized(b: NodeBuilder, x: Value, axes: Iterable[int], epsilon: float, *, centered: bool = True) -> Formula:
    return Formula(b, b.emit(Normalize(tuple(axes), epsilon, centered), x))


def _per_channel(b: NodeBuilder, x: Value, *vectors: Value) -> list[Formula]:
    axis = min(1, x.rank - 1)
    channels = x.shape[1:2] or [1]
    checked = (b.conform(b.cast(v, x.dtype), channels, f"a parameter of {b.op_type}") for v in vectors)
    return [Formula(b, vector).along(axis, x.rank) for vector in checked]


@operator("LayerNormalization", ignores={"stash_type": PRECISION})
def layer_norm(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> tuple[Value, ...]:
    axes = range(b.axis(axis, x.rank), x.rank)
    result = _normalized(b, x, axes, epsilon) * b.broadcast(scale, x.shape)
    mean = Formula(b, x).mean(*axes, keep=True)
    variance = (Formula(b, x) - mean).square().mean(*axes, keep=True)
    result = result if bias is None else result + b.broadcast(bias, x.shape)
    return result.value, mean.value, (1 / (variance + epsilon).sqrt()).value


@operator("RMSNormalization", "SimplifiedLayerNormalization", ignores={"stash_type": PRECISION})
def rms_norm(b: NodeBuilder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5) -> tuple[Value, ...]:
    axes = range(b.axis(axis, x.rank), x.rank)
    result = _normalized(b, x, axes, epsilon, centered=False).cast(scale.dtype) * b.broadcast(scale, x.shape)
    return result.value, (1 / (Formula(b, x).square().mean(*axes, keep=True) + epsilon).sqrt()).value


@operator("InstanceNormalization")
def instance_norm(b: NodeBuilder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    factor, offset = _per_channel(b, x, scale, bias)
    return (_normalized(b, x, range(2, x.rank), epsilon) * factor + offset).value


@operator("GroupNormalization", ignores={"stash_type": PRECISION})
def group_norm(b: NodeBuilder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Value:
    groups = b.reshape(x, [x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]])
    result = _normalized(b, groups, range(2, groups.rank), epsilon)
    if b.opset >= 21:  # Before that, the parameters are one for each group.
        result = result.reshape(*x.shape)
    factor, offset = _per_channel(b, result.value, scale, bias)
    return (result * factor + offset).reshape(*x.shape).value


@operator("BatchNormalization")
def batch_norm(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Value, ...]:
    b.one_of("spatial", spatial, [1])
    factor, offset, centre, spread = _per_channel(b, x, scale, bias, mean, variance)
    running = []
    if training_mode:
        axes = [axis for axis in range(x.rank) if axis != 1]
        seen = Formula(b, x).mean(*axes, keep=True)
        pairs = [(centre, seen), (spread, (Formula(b, x) - seen).square().mean(*axes, keep=True))]
        running = [(old * momentum + new * (1 - momentum)).reshape(*mean.shape).value for old, new in pairs]
        centre, spread = (new for _, new in pairs)
    factor = factor / (spread + epsilon).sqrt()
    return ((Formula(b, x) - centre) * factor + offset).value, *running


@operator("LpNormalization")
def lp_norm(b: NodeBuilder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    axis, values = b.axis(axis, x.rank), Formula(b, x)
    squared = b.choice("p", p, {1: False, 2: True})
    norm = values.square().sum(axis, keep=True).sqrt() if squared else abs(values).sum(axis, keep=True)
    return norm.eq(0).choose(0, values / norm).value


@operator("LRN")
def local_response_norm(
    b: NodeBuilder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    def on_channels(entry: int, default: int) -> tuple[int, ...]:
        return tuple(entry if axis == 1 else default for axis in range(x.rank))

    low, high = as_shape(on_channels((size - 1) // 2, 0)), as_shape(on_channels(size // 2, 0))
    ones = on_channels(1, 1)
    energy = Formula(b, b.emit(Pool("add", on_channels(size, 1), ones, ones, low, high), b.map("mul", x, x)))
    return b.map("div", x, b.map("pow", (energy * (alpha / size) + bias).value, beta))
