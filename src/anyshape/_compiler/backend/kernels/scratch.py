"""The bytes of scratch memory that each kernel needs, as formulas of its sizes. Each is a multiple of 64.

The block sizes repeat those of the C files named beside them.
"""

from collections.abc import Sequence

from anyshape._compiler.backend.kernels.filters import ConvolutionForm, PackedFilter
from anyshape._compiler.backend.kernels.packing import PANEL, Format
from anyshape._compiler.backend.kernels.winograd import Algorithm
from anyshape._compiler.ir.sizes import Size, SizeLike, ceil_div, minimum, product

_FLOAT = 4
_BLOCK_ROWS, _BLOCK_COLUMNS, _COPIED_DEPTH, _COLUMN_UNIT = 144, 256, 256, 32  # internal.h, matmul.c
_DEPTHWISE_PIXELS, _DEPTHWISE_CHANNELS = 32, 128  # depthwise.c
_SHARED_TILES, _OWN_TILES, _TILE_COLUMNS = 72, 24, 64  # winograd.c
_MOST_CACHED_WEIGHTS = 1 << 20  # winograd.c
_KEY_BLOCK, _TASK_ROWS, _SCORE_ROWS = 128, 336, 24  # attention.c


def matmul_scratch(rows: SizeLike, columns: SizeLike, depth: SizeLike, format: Format, threads: SizeLike) -> Size:
    floats = minimum(rows, _BLOCK_ROWS) * minimum(_padded(columns), _BLOCK_COLUMNS)
    if format is Format.STRIDED:
        floats += minimum(_padded(depth), _COPIED_DEPTH) * _COLUMN_UNIT
    if format is Format.I7_QUADS:
        floats += minimum(rows, _BLOCK_ROWS) * minimum(_padded(ceil_div(depth, 4)), _COPIED_DEPTH)
    return floats * threads * _FLOAT


def convolution_scratch(
    form: ConvolutionForm,
    packed: PackedFilter | None,
    batch: SizeLike,
    output_size: Sequence[SizeLike],
    threads: SizeLike,
) -> Size:
    """`packed` is None for a filter that arrives at run time."""
    if packed and packed.axes:
        return _winograd_scratch(form.one_group, *packed.axes, batch, output_size, threads)
    if form.depthwise:
        return product([_FLOAT, threads, _DEPTHWISE_PIXELS, _DEPTHWISE_CHANNELS])
    pixels = batch * product(output_size)
    format = packed.format if packed else Format.STRIDED
    patches = minimum(pixels, _BLOCK_ROWS) * minimum(_padded(form.depth), _COPIED_DEPTH) * threads * _FLOAT
    return patches + matmul_scratch(pixels, form.output_channels // form.groups, form.depth, format, threads)


def attention_scratch(depth: SizeLike, value_depth: SizeLike, threads: SizeLike) -> Size:
    rows_and_keys = (_TASK_ROWS + _KEY_BLOCK) * (_padded(depth) + _padded(value_depth))
    return (rows_and_keys + _TASK_ROWS * (PANEL + 1) + _SCORE_ROWS * _KEY_BLOCK) * threads * _FLOAT


def _winograd_scratch(
    form: ConvolutionForm,
    down: Algorithm,
    across: Algorithm,
    batch: SizeLike,
    output_size: Sequence[SizeLike],
    threads: SizeLike,
) -> Size:
    height, width = (1, *output_size)[-2:]
    points, spread = down.points * across.points, form.dilations[-1]
    tiles = batch * ceil_div(height, down.outputs) * ceil_div(width, across.outputs * spread) * spread
    if points * form.channels * form.output_channels <= _MOST_CACHED_WEIGHTS:
        # Each thread transforms its own tiles.
        rows, copies = minimum(tiles, _OWN_TILES), threads
    else:
        rows, copies = minimum(tiles, _SHARED_TILES), 1
    inputs = points * (rows * _padded(form.channels) + PANEL)
    sums = points * (rows * _TILE_COLUMNS + PANEL)
    return _FLOAT * (copies * inputs + threads * sums)


def _padded(count: SizeLike) -> Size:
    return ceil_div(count, PANEL) * PANEL
