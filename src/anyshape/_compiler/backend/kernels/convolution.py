"""The record of the channels-last convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from anyshape._compiler.backend.indexing import VIEWS, Strided, base_of
from anyshape._compiler.backend.kernels.definitions import Definitions
from anyshape._compiler.backend.kernels.exact import spans_a_byte
from anyshape._compiler.backend.kernels.filters import ConvolutionForm, PackedFilter
from anyshape._compiler.backend.kernels.formats import Format
from anyshape._compiler.backend.kernels.matmul import matmul_scratch, matrix_field
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.backend.kernels.record import (
    Address,
    Field,
    LibraryKernel,
    RowWise,
    Scratch,
    SharedScratch,
    Window,
    has_a_unit_stride,
    has_dense_rows,
)
from anyshape._compiler.backend.kernels.winograd import Algorithm
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.graph import DType, Node, Op, Rewriter, TensorType, Value, as_shape, constant_of, ops
from anyshape._compiler.ir.graph.weights import weight_of
from anyshape._compiler.ir.sizes import Size, SizeLike, ceil_div, minimum, product, size

_DEPTHWISE_C, _WINOGRAD_C = Definitions("depthwise.c"), Definitions("winograd.c")
_MOST_SPATIAL_AXES = 3


@dataclass(frozen=True)
class Convolution(Op):
    """A channels-last `Conv`. Its filter is the bytes of `packed`, or else a `[depth, output_channels]` matrix."""

    form: ConvolutionForm
    low: tuple[Size, ...]
    high: tuple[Size, ...]
    packed: PackedFilter | None = field(repr=False)

    def infer(self, x: TensorType, filter: TensorType) -> TensorType:  # type: ignore[override]
        form = self.form
        dtype = DType.i16 if x.dtype == DType.u8 else x.dtype
        weight = TensorType(dtype, as_shape([form.output_channels, form.channels // form.groups, *form.kernel]))
        return ops.Conv(form.strides, form.dilations, self.low, self.high, form.groups, True).infer(x, weight)

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel reads just the input pixel of the same number."""
        return {*self.form.kernel, *self.form.strides} == {1} and all(pad == 0 for pad in (*self.low, *self.high))


class ConvolutionKernel(LibraryKernel):
    name, takes, runs = "convolution", (ops.Conv,), (Convolution,)

    def applies(self, op: Op, inputs: Sequence[Value]) -> bool:
        x, weight = inputs
        if weight.type.symbols or not 1 <= weight.rank - 2 <= _MOST_SPATIAL_AXES:
            return False
        if x.dtype == weight.dtype:
            return x.dtype == DType.f32
        assert isinstance(op, ops.Conv)
        array, is_depthwise = constant_of(weight), op.groups > 1 and weight.shape[1] == 1
        return array is not None and not is_depthwise and spans_a_byte(array.reshape(len(array), -1).T)

    def pack(self, b: Rewriter, packer: Packer, op: Op, inputs: Sequence[Value]) -> Value:
        assert isinstance(op, ops.Conv)
        x, weight = inputs
        outputs, channels, *kernel = map(int, weight.shape)
        space = op.infer(x.type, weight.type).shape[1:-1]
        form = ConvolutionForm(
            *(channels * op.groups, outputs, op.groups, tuple(kernel), op.strides, op.dilations),
            rectified=is_rectified(x),
            typical_output=tuple(max(typical(dim), 1) for dim in space) if len(space) == 2 else None,
        )
        if (known := weight_of(weight)) is not None:
            packed = packer.filter(known, form, weight.type.quantization)
            return b.emit(Convolution(form, op.low, op.high, packed), x, b.constant(packed.data))
        matrix = b.reshape(b.transpose(weight, [*range(2, weight.rank), 1, 0]), [form.depth, outputs])
        return b.emit(Convolution(form, op.low, op.high, None), x, matrix)

    def can_read(self, op: Op, place: int, at: Strided) -> bool:
        assert isinstance(op, Convolution)
        if place == 0:
            return has_dense_rows(at) and _pixel_stride(at) is not None
        return op.packed is not None or has_a_unit_stride(at)

    def batch_axes(self, node: Node) -> int:
        return 0

    def row_wise(self, node: Node, operands: Sequence[Strided]) -> RowWise | None:
        op, x, shape = _op(node), operands[0], node.output.shape
        if op.packed is None or op.packed.format is Format.WINOGRAD:
            return None
        window = Window(
            lines=shape[1],
            width=product(shape[2:-1]),
            input_lines=x.shape[1],
            input_width=product(x.shape[2:-1]),
            stride=op.form.strides[0],
            padding=op.low[0],
            span=(op.form.kernel[0] - 1) * op.form.dilations[0] + 1,
        )
        stride = _pixel_stride(x)
        assert stride is not None
        return RowWise(product(shape[:-1]), stride, None if op.is_pointwise else window)

    def scratch(self, node: Node) -> Scratch:
        batch, *space, _ = node.output.shape
        return convolution_scratch(_op(node).form, _op(node).packed, batch, space)

    def arguments(self, node: Node, operands: Sequence[Strided]) -> dict[str, Field]:
        op, (x, filter), shape = _op(node), operands, node.output.shape
        form, pixel_stride = op.form, _pixel_stride(x)
        assert pixel_stride is not None

        def spatial(entries: Sequence[Size | int], default: int = 1) -> Field:
            return (default, default, *entries)[-_MOST_SPATIAL_AXES:]

        return {
            "input": Address(0),
            "pixel_stride": pixel_stride,
            "filter": matrix_field(1, filter, op.packed.format if op.packed else Format.STRIDED),
            "batch": shape[0],
            "channels": form.channels,
            "output_channels": form.output_channels,
            "groups": form.groups,
            "input_size": spatial(x.shape[1:-1]),
            "output_size": spatial(shape[1:-1]),
            "kernel": spatial(form.kernel),
            "stride": spatial(form.strides),
            "dilation": spatial(form.dilations),
            "padding": spatial(op.low, 0),
            "rows": product(shape[:-1]),
            "shared": SharedScratch(),
        }

    def flops(self, node: Node) -> Sequence[Size | int]:
        return 2 * _op(node).form.depth, *node.output.shape

    def describe(self, node: Node) -> str:
        form, packed = _op(node).form, _op(node).packed
        kind = f" {packed.format.name.lower()}" if packed else ""
        return f"conv {'x'.join(map(str, form.kernel))} from {form.channels}{kind}"


def convolution_scratch(
    form: ConvolutionForm, packed: PackedFilter | None, batch: SizeLike, output_size: Sequence[SizeLike]
) -> Scratch:
    """`packed` is None for a filter that arrives at run time."""
    if packed and packed.axes:
        return _winograd_scratch(form.one_group, *packed.axes, batch, output_size)
    if form.depthwise:
        return Scratch.of_floats(_DEPTHWISE_C("SCRATCH"))
    pixels, format = batch * product(output_size), packed.format if packed else Format.STRIDED
    return matmul_scratch(pixels, form.output_channels // form.groups, form.depth, format, gathers=True)


def _winograd_scratch(
    form: ConvolutionForm, down: Algorithm, across: Algorithm, batch: SizeLike, output_size: Sequence[SizeLike]
) -> Scratch:
    height, width = (1, *output_size)[-2:]
    points, spread = down.points * across.points, form.dilations[-1]
    tiles = batch * ceil_div(height, down.outputs) * ceil_div(width, across.outputs * spread) * spread
    is_cached = points * form.channels * form.output_channels <= int(_WINOGRAD_C("MOST_CACHED_WEIGHTS"))
    tiles = minimum(tiles, _WINOGRAD_C("OWN_TILES" if is_cached else "SHARED_TILES"))
    inputs, sums = _WINOGRAD_C("INPUTS", points, tiles, form.channels), _WINOGRAD_C("SUMS", points, tiles)
    return Scratch.of_floats(inputs + sums) if is_cached else Scratch.of_floats(sums, _WINOGRAD_C("VERDICTS") + inputs)


def _op(node: Node) -> Convolution:
    assert isinstance(node.op, Convolution)
    return node.op


def _pixel_stride(x: Strided) -> Size | None:
    return size(x.shape[-1]) if product(x.shape[:-1]) == 1 else x.merged_stride(range(len(x.shape) - 1))


def is_rectified(x: Value) -> bool:
    """Whether most of it comes from a ReLU, and so is likely to hold many zeros."""
    if x.op == ops.Map("max"):
        return any((floor := base_of(y).constant) is not None and not floor.any() for y in x.inputs)
    if isinstance(x.op, ops.Concat):
        return is_rectified(max(x.inputs, key=lambda y: typical(y.type.elements)))
    keeps_zeros = isinstance(x.op, (*VIEWS, ops.Pad)) or getattr(x.op, "combiner", None) == "max"
    return keeps_zeros and is_rectified(x.inputs[0])
