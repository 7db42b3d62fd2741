import dataclasses
import platform
import shutil
from pathlib import Path

import pytest

from anyshape._compiler.backend import toolchain
from kernel_library.harness import load_library
from kernel_library.in_node import library_in_node

RUNNABLE = [target for target in toolchain.TARGETS.values() if toolchain.runs_here(target)]
# Baseline x86-64 also lacks rounding instructions.
BASELINE = ("-march=x86-64",) if platform.machine() == "x86_64" else RUNNABLE[0].flags
WIDE = dataclasses.replace(RUNNABLE[0], name="generic-as-avx512", flags=(*BASELINE, "-DASH_GENERIC_AS_AVX512"))
AVX2 = toolchain.TARGETS["x86-64-avx2"]
VNNI = dataclasses.replace(
    AVX2, name="emulated-vnni", flags=(*AVX2.flags, "-include", str(Path(__file__).with_name("emulated_vnni.h")))
)
EMULATED = [pytest.param(VNNI, marks=pytest.mark.slow)] if AVX2 in RUNNABLE else []
NEEDS_NODE = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("node"), reason="needs node")]
WASM = [pytest.param(target, marks=NEEDS_NODE) for target in toolchain.resolve_targets("wasm")]


@pytest.fixture(scope="session", params=[*RUNNABLE, WIDE, *EMULATED, *WASM], ids=lambda target: target.name)
def library(request, tmp_path_factory):
    if request.param.system.machine == "wasm32":
        with library_in_node(request.param, tmp_path_factory.mktemp("wasm")) as library:
            yield library
    else:
        yield load_library(request.param)
