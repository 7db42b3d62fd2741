"""From torch functions, Tensor methods and ATen ops to the graph, for every front end that reads PyTorch."""

from anyshape._compiler.frontends.torch.lowering import ops
from anyshape._compiler.frontends.torch.lowering.context import Context
from anyshape._compiler.frontends.torch.lowering.dispatch import lower
from anyshape._compiler.frontends.torch.lowering.mutation import write_back
from anyshape._compiler.frontends.torch.lowering.scalars import as_cond, as_real, as_size, scalar_function
from anyshape._compiler.frontends.torch.lowering.table import Lowered, Lowering, Sharing, lookup, name_of
from anyshape._compiler.frontends.torch.lowering.tensor import (
    LoweringBug,
    Scalar,
    TorchValue,
    Unsupported,
    as_tensor,
    graph_dtype,
    graph_type,
    torch_dtype,
)

__all__ = [
    "Context", "Lowered", "Lowering", "LoweringBug", "Scalar", "Sharing", "TorchValue", "Unsupported", "as_cond",
    "as_real", "as_size", "as_tensor", "graph_dtype", "graph_type", "lookup", "lower", "name_of", "ops",
    "scalar_function", "torch_dtype", "write_back",
]  # fmt: skip
