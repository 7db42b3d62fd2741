"""Reads functional FX graphs of ATen ops: an `ExportedProgram`, or a part of what `torch.compile` hands over."""

from anyshape._compiler.frontends.torch.fx.decompositions import decompositions
from anyshape._compiler.frontends.torch.fx.exported import import_exported, load_exported
from anyshape._compiler.frontends.torch.fx.symbols import Symbols
from anyshape._compiler.frontends.torch.fx.walker import UnsupportedNode, Walker, is_lowered, source_of

__all__ = [
    "Symbols", "UnsupportedNode", "Walker", "decompositions", "import_exported", "is_lowered", "load_exported",
    "source_of",
]  # fmt: skip
