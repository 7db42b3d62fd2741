"""The forms that this CPU may be unable to run: those of x86 are built, and those of Arm run under qemu."""

import ctypes
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from anyshape._compiler.backend import kernels, toolchain
from anyshape._compiler.backend.kernels.exact import pack_exact
from anyshape._compiler.backend.kernels.repacking import repack
from anyshape._compiler.backend.toolchain.compilers import find_compiler
from anyshape._format.scratch import Scratch
from kernel_library import harness
from kernel_library.harness import assert_close, attention, convolution, fenced, matmul, noise, quantized
from kernel_library.images import Image
from kernel_library.test_kernel_levels import RANGES, integers, levels
from kernel_library.test_kernel_quantized import ERRORS

IMAGE_ADDRESS = 0x10000000
KERNELS = ["matmul", "convolution", "attention"]
REQUEST = struct.Struct("<3q")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["x86-64-avx2-vnni", "x86-64-avx512", "x86-64-avx512-vnni"])
def test_x86_forms_build_without_imports(target):
    assert harness.build_probe(target).startswith(b"\x7fELF")


@pytest.fixture(scope="module", params=["arm64", "arm64-dotprod", "arm64-i8mm"])
def replayer(request, tmp_path_factory):
    if not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-aarch64")
    folder, compiler = tmp_path_factory.mktemp("neon"), find_compiler(toolchain.TARGETS[request.param])
    package = kernels.NATIVE_DIRECTORY.parents[3]
    includes = [f"-I{kernels.NATIVE_DIRECTORY}", f"-I{package}/_runtime/native"]
    sources = [Path(__file__).with_name("replay.c"), *kernels.library_sources()]
    for flags in ([*includes, *sources], ["-fno-builtin", package / "_compiler/backend/toolchain/support.c"]):
        subprocess.run([*compiler.compile, "-c", *flags], cwd=folder, check=True)
    objects = [path.name for path in folder.glob("*.o")]
    link = [*compiler.link[:2], "-static", f"--section-start=.image={IMAGE_ADDRESS:#x}"]
    subprocess.run([*link, *objects, "-o", "replay"], cwd=folder, check=True)
    return folder / "replay"


def replay(program, launch):
    """Runs a copy of the launch, which stays as it was."""
    image = Image(IMAGE_ADDRESS, ctypes.c_uint64, header=bytes(REQUEST.size))
    REQUEST.pack_into(image.data, 0, KERNELS.index(launch.kernel), launch.threads, image.add(launch.args))
    start = image.address_of(launch.result.ctypes.data) - IMAGE_ADDRESS
    after = subprocess.run(["qemu-aarch64", program], input=image.data, capture_output=True, check=True).stdout
    return np.frombuffer(after, launch.dtype, launch.result.size, start).reshape(launch.result_shape)


def launches():
    wide = noise(130, 531, seed=1)
    bfloat16 = (wide.view(np.uint32) & 0xFFFF0000).view(np.float32)
    packings = [kernels.pack_matrix(matrix) for matrix in (wide, bfloat16, bfloat16[:129], wide.astype(np.float16))]
    packings += [quantized(wide, format) for format in kernels.Format if format in ERRORS]
    packings += [repack(levels(130, 531, 16, bits), None, Scratch()) for bits in (4, 8)]
    for rows in (1, 2, 3, 4, 11):
        for packed in packings:
            yield matmul(noise(rows, 129 if packed.format is kernels.Format.BF16 else 130), packed, 531, threads=2)
        yield matmul(noise(rows, 70), noise(37, 70).T)
        for low, high in RANGES:
            yield matmul(integers(np.uint8, 0, 255, rows, 130), pack_exact(integers(np.int16, low, high, 130, 37)), 37)
    yield matmul(fenced(np.maximum(noise(20, 130) - 1.5, 0)), packings[0], 531)
    yield convolution(noise(1, 13, 17, 3), noise(20, 3, 7, 7), stride=2, pads=(3, 3))
    yield convolution(noise(1, 9, 11, 35), noise(35, 1, 3, 3), groups=35, pads=(1, 1))
    yield convolution(noise(1, 11, 14, 67), noise(70, 67, 3, 3), pads=(1, 1))
    yield convolution(noise(1, 90, 40), noise(40, 40, 7), dilation=3, pads=(9, 9))
    yield attention(noise(1, 4, 9, 20), noise(1, 2, 140, 20), noise(1, 2, 140, 24), bias=noise(9, 140))
    yield attention(noise(1, 2, 30, 16), noise(1, 2, 30, 16, seed=1), noise(1, 2, 30, 16), causal_offset=0)
    cache = [fenced(noise(1, 3, 600, 32, seed=seed).astype(np.float16)) for seed in (1, 2)]
    yield attention(noise(1, 9, 1, 32), *cache, threads=2)
    spoilt = noise(1, 11, 14, 67)
    spoilt[0, 3, 4, 66], spoilt[0, 6:, 8:] = np.nan, 0
    yield convolution(spoilt, noise(70, 67, 3, 3), pads=(1, 1))
    yield attention(noise(1, 11, 14, 67), noise(1, 11, 14, 67), spoilt, causal_offset=0)


@pytest.mark.slow
def test_neon_agrees_with_this_cpu(replayer):
    library = harness.load_library(toolchain.host_targets()[0])
    for launch in launches():
        got = replay(replayer, launch)
        assert_close(got, launch.run(library), 0 if launch.dtype is np.int32 else 2e-6)


@pytest.mark.slow
def test_neon_attention_in_int16_agrees_with_this_cpu(replayer):
    """Only closely, since a float's last bit can tip a level."""
    library = harness.load_library(toolchain.host_targets()[0])
    for queries, depth in [(1, 64), (45, 21)]:
        operands = noise(1, 4, queries, depth), noise(1, 2, 150, depth), noise(1, 2, 150, depth, seed=1)
        launch = attention(*operands, causal_offset=150 - queries, in_int16=True, threads=3)
        assert_close(replay(replayer, launch), launch.run(library), 5e-4)
