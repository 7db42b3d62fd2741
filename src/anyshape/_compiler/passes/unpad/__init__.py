"""Running a transformer on its real tokens only. docs/passes.md gives the proof."""

from anyshape._compiler.passes.unpad.rewriting import skip_padding

__all__ = ["skip_padding"]
