"""What only the WebAssembly forms could get wrong. The other tests of this folder run on them too."""

import re

import pytest

from anyshape._compiler.backend.toolchain import TARGETS
from kernel_library.harness import build_probe

RELAXED_INSTRUCTION = re.compile(rb"\xfd[\x80-\x93]\x02")
MADD = b"\xfd\x85\x02"


@pytest.mark.parametrize(("target", "allowed"), [("wasm-simd", set()), ("wasm-relaxed", {MADD})])
def test_no_other_instruction_depends_on_the_engine(target, allowed):
    """With relaxed SIMD, clang turns a vector's `a < b ? a : b` into a minimum that may lose a NaN."""
    assert set(RELAXED_INSTRUCTION.findall(build_probe(TARGETS[target]))) == allowed
