"""What only the WebAssembly forms could get wrong. The other tests of this folder run on them too."""

import re
from dataclasses import replace

import pytest

from anyshape._compiler.backend import codegen, toolchain

RELAXED_INSTRUCTION = re.compile(rb"\xfd[\x80-\x93]\x02")
MADD = b"\xfd\x85\x02"
CLAMP = "void clamp(float *x, int n) { for (int i = 0; i < n; i++) x[i] = 6 < x[i] ? 6 : x[i]; }"


@pytest.mark.parametrize(("name", "allowed"), [("wasm-simd", set()), ("wasm-relaxed", {MADD})])
def test_no_other_instruction_depends_on_the_engine(name, allowed):
    """With relaxed SIMD, clang turns a vector's `a < b ? a : b` into a minimum that may lose a NaN."""
    target = toolchain.TARGETS[name]
    keeping_all = replace(target.system, link_flags=(*target.system.link_flags, "--no-gc-sections"))
    module = toolchain.build(
        CLAMP, codegen.library_sources(), codegen.INCLUDE_DIRECTORIES, replace(target, system=keeping_all)
    )
    assert set(RELAXED_INSTRUCTION.findall(module)) == allowed
