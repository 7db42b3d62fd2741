"""The probe as WebAssembly in a Node process, which is called as a ctypes library is."""

import ctypes
import json
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from kernel_library.harness import INT, POINTER, build_probe
from kernel_library.images import Image

IMAGE_ADDRESS = 4 << 20
"""The probe's data and the stack lie below it."""


class Library:
    def __init__(self, node):
        self._node = node

    def __getattr__(self, name):
        if not name.startswith("probe_"):
            raise AttributeError(name)
        return partial(self._call, name)

    def _call(self, name, *arguments):
        image = Image(IMAGE_ADDRESS, ctypes.c_uint32)
        request = json.dumps([name, [_passed(argument, image) for argument in arguments]]).encode()
        for part in (request, image.data):
            self._node.stdin.write(len(part).to_bytes(4, "little") + part)
        self._node.stdin.flush()
        after = self._node.stdout.read(len(image.data))
        assert len(after) == len(image.data), "Node has ended"
        image.copy_back(after)


def _passed(argument, image):
    """A 64-bit integer travels as text."""
    if isinstance(argument, INT):
        return str(argument.value)
    if isinstance(argument, POINTER):
        return image.address_of(argument.value)
    return argument if isinstance(argument, int) else image.add(argument._obj)


@contextmanager
def library_in_node(target, folder):
    (module := folder / "probe.wasm").write_bytes(build_probe(target))
    command = ["node", Path(__file__).with_name("replay.mjs"), module, str(IMAGE_ADDRESS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        yield Library(node)
