"""Two threads against one, on a model of many short kernels, while other processes keep cores busy."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import anyshape
from benchmarks import timing

CALLS = 50


def measure(path: Path) -> None:
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(24))).eval()
    anyshape.compile(layers, (torch.zeros(2, 256),), shapes=["b 256"]).save(path)
    calls = [(torch.randn(24, 256),)] * CALLS
    one, two = (timing.stream(anyshape.load(path, threads=threads), calls) for threads in (1, 2))
    for rivals in (0, 2, 4):
        busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(rivals)]
        try:
            ratios = [timing.seconds(one) / timing.seconds(two) for _ in range(11)]
        finally:
            for process in busy:
                process.kill()
                process.wait()
        print(f"{f'2 threads, {rivals} busy processes':32}{statistics.median(ratios):8.2f} x the speed of 1 thread")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder) / "layers.ash")
