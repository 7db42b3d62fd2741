"""Calls the kernel library on numpy arrays. Every buffer ends at a page that may not be touched."""

import ctypes
import math
import mmap
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from anyshape._compiler.backend import kernels, toolchain
from anyshape._compiler.backend.kernels import ConvolutionForm, Format, PackedMatrix
from anyshape._compiler.backend.kernels.attention import attention_scratch
from anyshape._compiler.backend.kernels.convolution import convolution_scratch
from anyshape._compiler.backend.kernels.matmul import matmul_scratch
from anyshape._compiler.backend.kernels.quantizing import pack_quantized
from anyshape._compiler.backend.kernels.record import Scratch
from anyshape._compiler.ir.graph.composites import Hiding, ZeroedRows
from anyshape._compiler.ir.graph.weights import ArrayWeight
from anyshape._format import scratch

PROBE = Path(__file__).with_name("probe.c")
INT, POINTER = ctypes.c_int64, ctypes.c_void_p
FENCED = weakref.WeakValueDictionary()
"""The mapping of each fenced array, by its address."""
_libc = ctypes.CDLL(None)


def structure(**fields):
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


def integers(names, kind=INT):
    return dict.fromkeys(names.split(), kind)


CALLBACKS = integers("epilogue context", POINTER)
Matrix = structure(data=POINTER, **integers("format depth_stride column_stride"))
Heads = structure(data=POINTER, **integers("batch_stride head_stride row_stride is_half"))
Destination = structure(**integers("values visits bias scratch", POINTER), **integers("rows columns bias_columns"))
MatmulArgs = structure(
    a=POINTER,
    a_stride=INT,
    b=Matrix,
    **integers("first_row rows columns depth"),
    **integers("batch a_batch_stride b_batch_stride", INT * 2),
    **CALLBACKS,
)
ConvolutionArgs = structure(
    input=POINTER,
    pixel_stride=INT,
    filter=Matrix,
    **integers("batch channels output_channels groups"),
    **integers("input_size output_size kernel stride dilation padding", INT * 3),
    **integers("first_row rows"),
    shared=POINTER,
    **CALLBACKS,
)
AttentionArgs = structure(
    **integers("query key value", Heads),
    **integers("batch heads key_heads queries keys depth value_depth"),
    scale=ctypes.c_float,
    **integers("causal causal_offset hiding zeroed_rows"),
    offsets=POINTER,
    **integers("sequences in_int16"),
    shared=POINTER,
    bias=POINTER,
    **CALLBACKS,
)


def fenced(array):
    """A dense copy that ends where its mapping does."""
    array = np.asarray(array)
    pages = -(-array.nbytes // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    FENCED[memory.ctypes.data] = memory
    end = len(memory) - mmap.PAGESIZE
    for fence in (0, end):
        assert _libc.mprotect(POINTER(memory.ctypes.data + fence), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def noise(*shape, seed=0):
    return fenced(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def quantized(matrix, format):
    return pack_quantized(ArrayWeight(matrix), format, scratch.Scratch())


def steps(array):
    return [stride // array.itemsize for stride in array.strides]


def build_probe(target):
    return toolchain.build(PROBE.read_text(), kernels.library_sources(), [kernels.NATIVE_DIRECTORY], target)


def load_library(target):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(build_probe(target))
        file.flush()
        return ctypes.CDLL(file.name)


@dataclass
class Launch:
    """One kernel call, with everything that it points to."""

    kernel: str
    args: ctypes.Structure
    threads: int
    needs: Scratch
    result_shape: tuple
    operands: tuple
    bias: np.ndarray | None = None
    dtype: type = np.float32

    def __post_init__(self):
        amounts = int(self.needs.per_tile), int(self.needs.shared)
        assert all(amount % 64 == 0 for amount in amounts)
        self.scratch, self.shared = (fenced(np.full(amount // 4, np.nan, np.float32)) for amount in amounts)
        self.result = fenced(np.zeros(self.result_shape, self.dtype))
        self.visits = fenced(np.zeros(self.result_shape, np.uint8))
        self.destination = Destination(
            self.result.ctypes.data, self.visits.ctypes.data, None, self.scratch.ctypes.data, *self.result_shape[-2:]
        )
        if self.bias is not None:
            self.destination.bias, self.destination.bias_columns = self.bias.ctypes.data, self.bias.shape[-1]
        self.args.shared = self.shared.ctypes.data if self.shared.size else None
        self.args.context = ctypes.addressof(self.destination)

    def run(self, library):
        getattr(library, f"probe_{self.kernel}")(ctypes.byref(self.args), self.threads)
        assert (self.visits == 1).all()
        return self.result


def matmul(a, b, columns=None, *, depth=None, threads=1):
    """`a` has two batch dims or none. `b` is like it, or is packed and has `columns` columns."""
    batch, rows, depth = a.shape[:-2] or (1, 1), a.shape[-2], a.shape[-1] if depth is None else depth
    if isinstance(b, PackedMatrix):
        data, format, b_steps = fenced(b.data), b.format, (batch[1], 1)
        matrix = Matrix(data.ctypes.data, format)
    else:
        data, format, b_steps, columns = b, Format.STRIDED, tuple(steps(b)[:-2]), b.shape[-1]
        matrix = Matrix(b.ctypes.data, format, *steps(b)[-2:])
    args = MatmulArgs(
        a.ctypes.data, steps(a)[-2], matrix, 0, rows, columns, depth, batch, tuple(steps(a)[:-2]), b_steps
    )
    scratch = matmul_scratch(rows, columns, depth, format)
    dtype = np.int32 if a.dtype == np.uint8 else np.float32
    return Launch("matmul", args, threads, scratch, (*a.shape[:-1], columns), (a, data), dtype=dtype)


def convolution(image, weight, *, stride=1, dilation=1, pads=(0, 0), groups=1, pack=kernels.pack_filter, threads=1):
    """`image` is channels-last and `weight` is as in PyTorch. With `pack=None` the filter arrives at run time."""
    batch, *sizes, channels = image.shape
    columns, _, *kernel = weight.shape
    rank = len(sizes)
    form = ConvolutionForm(channels, columns, groups, tuple(kernel), (stride,) * rank, (dilation,) * rank)
    outputs = [(size + sum(pads) - dilation * (taps - 1) - 1) // stride + 1 for size, taps in zip(sizes, kernel)]
    packed = pack(weight, form) if pack else None
    if packed:
        data = fenced(packed.data)
        matrix = Matrix(data.ctypes.data, packed.format)
    else:
        data = fenced(np.moveaxis(weight, 1, -1))
        matrix = Matrix(data.ctypes.data, Format.STRIDED, 1, form.depth)
    axes = [(1, 1, 1, *values)[-3:] for values in (sizes, outputs, kernel, form.strides, form.dilations)]
    padding = (0, 0, 0, *[pads[0]] * rank)[-3:]
    args = ConvolutionArgs(
        image.ctypes.data,
        steps(image)[-2],
        matrix,
        batch,
        channels,
        columns,
        groups,
        *axes,
        padding,
        0,
        batch * math.prod(outputs),
    )
    scratch = convolution_scratch(form, packed, batch, outputs)
    dtype = np.int32 if image.dtype == np.uint8 else np.float32
    return Launch("convolution", args, threads, scratch, (batch, *outputs, columns), (image, data), dtype=dtype)


def attention(
    query, key, value, *, bias=None, causal_offset=None, offsets=None, hiding="replace", zeroed_rows="none",
    in_int16=False, threads=1,
):  # fmt: skip
    batch, heads, queries, depth = query.shape
    _, key_heads, keys, value_depth = value.shape
    tensors = [Heads(x.ctypes.data, *steps(x)[:3], x.dtype == np.float16) for x in (query, key, value)]
    args = AttentionArgs(*tensors, batch, heads, key_heads, queries, keys, depth, value_depth, max(depth, 1) ** -0.5)
    args.causal, args.causal_offset, args.in_int16 = causal_offset is not None, causal_offset or 0, in_int16
    args.hiding, args.zeroed_rows = get_args(Hiding).index(hiding), get_args(ZeroedRows).index(zeroed_rows)
    if offsets is not None:
        offsets = fenced(np.array(offsets, np.int64))
        args.offsets, args.sequences = offsets.ctypes.data, len(offsets) - 1
    if bias is not None:
        bias = fenced(np.broadcast_to(bias, (args.sequences or batch, heads, queries, keys)).astype(np.float32))
    has_halves = any(tensor.is_half for tensor in tensors)
    scratch = attention_scratch(batch * heads * queries, keys, depth, value_depth, has_halves, in_int16)
    shape = (batch, heads, queries, value_depth)
    return Launch("attention", args, threads, scratch, shape, (query, key, value, offsets), bias)


def assert_close(got, want, tolerance=2e-6):
    """Within `tolerance` of the largest magnitude."""
    want = np.asarray(want)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.nanmax(np.abs(want), initial=1e-30))


def assert_same_bits(got, want):
    np.testing.assert_array_equal(got.view(np.uint32), want.view(np.uint32))
