"""The translations of ONNX operators. Importing this fills the table in `nodes`."""

from anyshape._compiler.frontends.onnx.operators import (  # noqa: F401
    attention,
    control,
    detection,
    elementwise,
    fused,
    fused_attention,
    indexing,
    linear,
    loops,
    norms,
    quantized,
    recurrent,
    reductions,
    resize,
    sequences,
    shapes,
    signal,
    sources,
    windows,
)
