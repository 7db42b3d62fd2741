"""What the runtime adds to a call, and how its pool copes with shared cores: python -m benchmarks.call_cost"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import anyshape


def seconds_per_call(call, count):
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def overheads():
    """The models add 1 to one element of each input, so nearly all of the time is the call's own."""
    x = torch.zeros(1)
    one = anyshape.compile(lambda x: x + 1, (x,), shapes=["n"])
    tensors = [x.clone() for _ in range(61)]
    many = anyshape.compile(lambda *xs: tuple(x + 1 for x in xs), tuple(tensors), shapes=["n"] * 61)
    array, arrays = x.numpy(), [tensor.numpy() for tensor in tensors]
    for name, call in {
        "numpy": lambda: one(array),
        "numpy, by keyword": lambda: one(x=array),
        "torch": lambda: one(x),
        "numpy, 61 inputs and results": lambda: many(*arrays),
        "torch, 61 inputs and results": lambda: many(*tensors),
    }.items():
        print(f"{name:32}{statistics.median(seconds_per_call(call, 200) for _ in range(51)) * 1e6:8.2f} us")


def sharing(path):
    """Two threads against one, on a model of many short kernels, while other processes keep cores busy."""
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(24))).eval()
    anyshape.compile(layers, (torch.zeros(2, 256),), shapes=["b 256"]).save(path)
    one, two, x = anyshape.load(path, threads=1), anyshape.load(path, threads=2), torch.randn(24, 256)
    for rivals in (0, 2, 4):
        busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(rivals)]
        try:
            ratios = [seconds_per_call(lambda: one(x), 50) / seconds_per_call(lambda: two(x), 50) for _ in range(11)]
        finally:
            for process in busy:
                process.kill()
                process.wait()
        print(f"{f'2 threads, {rivals} busy processes':32}{statistics.median(ratios):8.2f} x the speed of 1 thread")


if __name__ == "__main__":
    overheads()
    with tempfile.TemporaryDirectory() as folder:
        sharing(Path(folder) / "layers.ash")
