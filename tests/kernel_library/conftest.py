import dataclasses
import platform
from pathlib import Path

import pytest

from anyshape._compiler.backend import toolchain
from kernel_library.harness import load_library

RUNNABLE = [target for target in toolchain.TARGETS.values() if toolchain.runs_here(target)]
# Baseline x86-64 also lacks rounding instructions.
BASELINE = ("-march=x86-64",) if platform.machine() == "x86_64" else RUNNABLE[0].flags
WIDE = dataclasses.replace(RUNNABLE[0], name="generic-as-avx512", flags=(*BASELINE, "-DASH_GENERIC_AS_AVX512"))
AVX2 = toolchain.TARGETS["x86-64-avx2"]
VNNI = dataclasses.replace(
    AVX2, name="emulated-vnni", flags=(*AVX2.flags, "-include", str(Path(__file__).with_name("emulated_vnni.h")))
)
EMULATED = [pytest.param(VNNI, marks=pytest.mark.slow)] if AVX2 in RUNNABLE else []


@pytest.fixture(scope="session", params=[*RUNNABLE, WIDE, *EMULATED], ids=lambda target: target.name)
def library(request):
    return load_library(request.param)
