"""Copies the arguments of a call, and all that they point to, into the memory of another machine."""

import ctypes
import mmap

import numpy as np

from kernel_library.harness import FENCED, POINTER, Destination, structure

ALIGNMENT = 64
GUARD = b"\xff" * 256
"""Stands where a buffer's fences did. As floats it is NaN, so it spoils what is computed from it."""


class Image:
    """The bytes from address `base` on, for a machine whose pointers are of the ctypes type `pointer`."""

    def __init__(self, base, pointer, header=b""):
        self.data = bytearray(header)
        self._base, self._pointer, self._buffers = base, pointer, {}

    def address_of(self, old):
        """Of a place in a fenced array."""
        for start, memory in list(FENCED.items()):
            pages = memory[mmap.PAGESIZE : -mmap.PAGESIZE]
            if start <= old < start + len(memory):
                offset = max(old - start - mmap.PAGESIZE, 0)  # an empty array may point at a fence
                if start not in self._buffers:
                    self._buffers[start] = pages, self._append(GUARD + pages.tobytes() + GUARD) + len(GUARD)
                return self._buffers[start][1] + offset
        raise ValueError("a pointer leads to no fenced array")

    def add(self, value):
        """The address of a copy of a structure."""
        return self._append(bytes(self._converted(value)))

    def copy_back(self, data):
        """Gives the fenced arrays what the call has left in theirs."""
        for pages, address in self._buffers.values():
            start, end = address - self._base, address - self._base + len(pages)
            assert data[start - len(GUARD) : start] == data[end : end + len(GUARD)] == GUARD, "wrote outside a buffer"
            pages[:] = np.frombuffer(data, np.uint8, len(pages), start)

    def _append(self, data):
        self.data += bytes(-len(self.data) % ALIGNMENT) + data
        return self._base + len(self.data) - len(data)

    def _converted(self, value):
        fields = {}
        for name, kind in value._fields_:
            field = getattr(value, name)
            if isinstance(field, ctypes.Structure):
                field = self._converted(field)
                fields[name] = type(field), field
            elif name == "context":
                fields[name] = self._pointer, self.add(Destination.from_address(field))
            elif kind is POINTER:
                # The probe fills in the callbacks, so after a call on this machine they are no longer null.
                is_callback = name == "epilogue" or (name == "bias" and not isinstance(value, Destination))
                fields[name] = self._pointer, self.address_of(field) if field and not is_callback else 0
            else:
                fields[name] = kind, field
        return structure(**{name: kind for name, (kind, _) in fields.items()})(*(x for _, x in fields.values()))
