"""Operations that every front end needs, built from the graph's primitives. Nothing here knows torch or ONNX."""

from anyshape._compiler.ir.recipes.arithmetic import (
    floor_divide,
    floor_mod,
    log_softmax,
    log_sum_exp,
    sign,
    softplus,
    trunc_divide,
    trunc_mod,
)
from anyshape._compiler.ir.recipes.convolution import convolution, in_groups, transposed_convolution, with_bias
from anyshape._compiler.ir.recipes.einsum import einsum
from anyshape._compiler.ir.recipes.formula import Formula, positions
from anyshape._compiler.ir.recipes.padding import pad
from anyshape._compiler.ir.recipes.pooling import (
    Window,
    adaptive_average_pool,
    adaptive_max_pool,
    adaptive_max_pool_indices,
    add_windows,
    average_pool,
    max_pool,
    max_pool_indices,
    sum_pool,
    windows,
)
from anyshape._compiler.ir.recipes.recurrence import recurrence
from anyshape._compiler.ir.recipes.resampling import affine_grid, grid_sample, resample
from anyshape._compiler.ir.recipes.selection import (
    Unique,
    arg_extreme,
    coordinates,
    search_sorted,
    sort_order,
    top_k,
    unique,
    unravel,
)
from anyshape._compiler.ir.recipes.slicing import (
    clamp_slice,
    flip,
    repeat_each,
    replace_slice,
    roll,
    slice_axis,
    tile,
    triangle,
    wrap_position,
)

__all__ = [
    "Formula", "Unique", "Window", "adaptive_average_pool", "adaptive_max_pool", "adaptive_max_pool_indices",
    "add_windows", "affine_grid", "arg_extreme", "average_pool", "clamp_slice", "convolution", "coordinates", "einsum",
    "flip", "floor_divide", "floor_mod", "grid_sample", "in_groups", "log_softmax", "log_sum_exp", "max_pool",
    "max_pool_indices", "pad", "positions", "recurrence", "repeat_each", "replace_slice", "resample", "roll",
    "search_sorted", "sign", "slice_axis", "softplus", "sort_order", "sum_pool", "tile", "top_k",
    "transposed_convolution", "triangle", "trunc_divide", "trunc_mod", "unique", "unravel", "windows", "with_bias",
    "wrap_position",
]  # fmt: skip
