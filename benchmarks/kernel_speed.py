"""Times single kernels on one thread: `python benchmarks/kernel_speed.py [part of a name ...]`.

Each case cycles through enough copies of its weights to push them out of the cache, as a real model does. Rates count
the multiplications of the direct algorithm, so Winograd can exceed the machine's peak.
"""

import ctypes
import dataclasses
import math
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from anyshape._compiler.backend import kernels, toolchain
from anyshape._compiler.backend.kernels.exact import pack_exact
from kernel_library import harness

COLD_BYTES = 64 << 20


def matmul(rows, columns, depth, weights="f32"):
    a, b = harness.noise(rows, depth), harness.noise(depth, columns, seed=1)
    if weights in ("exact", "exact7"):
        a, limit = harness.fenced((a * 30 + 128).clip(0, 255).astype(np.uint8)), 127 if weights == "exact" else 64
        packed = pack_exact((b * limit / 3.5).clip(-limit, limit).astype(np.int16))
    elif weights == "bf16":
        packed = kernels.pack_matrix((b.view(np.uint32) & 0xFFFF0000).view(np.float32))
    elif weights == "f16":
        packed = kernels.pack_matrix(b.astype(np.float16))
    elif weights == "run-time":
        packed = harness.fenced(b.T).T
    elif weights == "f32":
        packed = kernels.pack_matrix(b)
    else:
        packed = harness.quantized(b, kernels.Format[weights.upper()])
    return harness.matmul(a, packed, columns), 2 * rows * columns * depth


def convolution(size, channels, columns, taps, stride=1, groups=1, density=1):
    image, weight = harness.noise(1, *size, channels), harness.noise(columns, channels // groups, *[taps] * len(size))
    image[np.random.default_rng(0).random(image.shape) >= density] = 0

    def pack(weight, form):
        guess = tuple(side // stride for side in size)
        return kernels.pack_filter(weight, dataclasses.replace(form, rectified=density < 1, typical_output=guess))

    launch = harness.convolution(image, weight, stride=stride, pads=(taps // 2,) * 2, groups=groups, pack=pack)
    return launch, 2 * math.prod(launch.result_shape[:-1]) * weight.size


def attention(heads, key_heads, queries, keys, depth, *forms):
    """`forms` may hold "causal", "int16", and "f16" for the keys and values."""
    query = harness.noise(1, queries, heads, depth).swapaxes(1, 2)
    key, value = (harness.noise(1, keys, key_heads, depth, seed=seed).swapaxes(1, 2) for seed in (1, 2))
    if "f16" in forms:
        key, value = (harness.fenced(x.astype(np.float16)) for x in (key, value))
    causal = "causal" in forms
    offset = keys - queries if causal else None
    launch = harness.attention(query, key, value, causal_offset=offset, in_int16="int16" in forms)
    return launch, (2 if causal else 4) * heads * queries * keys * depth


CASES = [
    *((matmul, rows, 1536, 384) for rows in (1, 4, 8, 16, 26, 48, 290, 700)),
    *((matmul, rows, 384, 1536) for rows in (8, 26, 290, 700)),
    (matmul, 150, 3072, 768),
    (matmul, 150, 768, 3072),
    *((matmul, rows, 3072, 576, kind) for kind in ("bf16", "exact", "exact7", "run-time") for rows in (1, 80)),
    *(
        (matmul, *shape, format.name.lower())
        for shape in [(1, 3072, 576), (26, 1536, 384), (290, 1536, 384), (290, 384, 1536), (3136, 384, 96)]
        for format in kernels.Format
        if format.is_quantized and format is not kernels.Format.W4A8_FINE
    ),
    (matmul, 1, 49152, 576, "bf16"),
    (convolution, (224, 224), 3, 64, 7, 2),
    (convolution, (138, 200), 3, 64, 3),
    (convolution, (60, 60), 64, 256, 1),
    (convolution, (60, 60), 256, 64, 1),
    (convolution, (15, 15), 256, 1024, 1),
    (convolution, (8, 8), 2048, 512, 1),
    (convolution, (30, 30), 512, 1024, 1, 2),
    (convolution, (138, 200), 64, 64, 3),
    *((convolution, (7680 // width,) * 2, width, width, 3) for width in (128, 256, 512)),
    *((convolution, (3840 // width,) * 2, width, width, 3) for width in (64, 128, 256, 512)),
    *((convolution, (7680 // width,) * 2, width, width, 3, 2) for width in (128, 256, 512)),
    (convolution, (17, 25), 128, 128, 7),
    (convolution, (48000,), 1, 512, 10, 5),
    (convolution, (4800,), 512, 512, 3, 2),
    (convolution, (150,), 768, 768, 128, 1, 16),
    (convolution, (56, 56), 144, 144, 3, 1, 144),
    (convolution, (14, 14), 384, 384, 7, 1, 384),
    (attention, 12, 12, 26, 26, 32),
    *((attention, 6, 6, length, length, 64, *form) for length in (290, 1500) for form in ([], ["int16"])),
    (attention, 9, 3, 90, 90, 64, "causal"),
    *((attention, 9, 3, 1, 216, 64, *form) for form in ([], ["f16"], ["int16"])),
]


def cold_runner(library, launch):
    """A function that makes the call once, each time with another copy of the weights."""
    function, args = getattr(library, f"probe_{launch.kernel}"), ctypes.byref(launch.args)
    launch.destination.visits = None
    if launch.kernel == "attention":
        return lambda: function(args, launch.threads)
    matrix, weights = launch.args.b if launch.kernel == "matmul" else launch.args.filter, launch.operands[1]
    count = -(-COLD_BYTES // weights.nbytes)
    copies = harness.fenced(np.broadcast_to(weights.ravel("K"), (count, weights.size)))
    turn = 0

    def run():
        nonlocal turn
        turn = (turn + 1) % count
        matrix.data = copies.ctypes.data + turn * weights.nbytes
        function(args, launch.threads)

    return run


def seconds(run):
    start = time.thread_time()
    run()
    return time.thread_time() - start


def describe(case):
    return " ".join([case[0].__name__, *map(str, case[1:])])


def main(words):
    library = harness.load_library(toolchain.host_targets()[0])
    for case in CASES:
        if all(word in describe(case) for word in words):
            launch, flops = case[0](*case[1:])
            run = cold_runner(library, launch)
            median = np.median([seconds(run) for _ in range(15)])
            weights = f"{launch.operands[1].nbytes / median / 1e9:6.1f} GB/s" if launch.kernel != "attention" else ""
            print(f"{describe(case):46} {median * 1e6:9.0f} us {flops / median / 1e9:7.1f} GFLOP/s {weights}")


if __name__ == "__main__":
    main(sys.argv[1:])
