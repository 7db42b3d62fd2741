"""Groups nodes into kernels, and orders them as steps over buffers."""

from anyshape._compiler.backend.fuse.schedule import schedule

__all__ = ["schedule"]
