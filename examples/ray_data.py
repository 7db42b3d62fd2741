"""Batch inference with Ray Data: python ray_data.py OUTPUT_FOLDER

Needs `pip install "ray[data]"`. It runs on the cluster that RAY_ADDRESS names, or else starts one on this machine.
The workers need anyshape and numpy, and neither torch nor the compiler.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import ray

import anyshape

FEATURES = 32


def make_model():
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(FEATURES, 64), torch.nn.GELU(), torch.nn.Linear(64, 8))
    return layers.eval().requires_grad_(False)


def compile_model():
    import torch

    # A cluster may mix CPUs, and each worker takes the best code for its own.
    targets = ["x86-64-generic", "x86-64-avx2", "x86-64-avx512", "arm64"]
    return anyshape.compile(make_model(), (torch.zeros(2, FEATURES),), shapes=[f"b {FEATURES}"], target=targets)


class Scorer:
    """One for each worker. Batches differ in size, which costs the model nothing."""

    def __init__(self, model):
        self.model = model

    def __call__(self, batch):
        return {**batch, "scores": self.model(batch["features"])}


def main(output):
    ray.init()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scorer.ash"
        compile_model().save(path)
        model = anyshape.load(path, threads=1)  # it pickles whole, so the workers need no shared disk
    features = np.random.default_rng(0).standard_normal((10_000, FEATURES), np.float32)
    rows = ray.data.from_numpy(np.array_split(features, 7)).rename_columns({"data": "features"})
    workers = ray.data.ActorPoolStrategy(min_size=1, max_size=4)
    scored = rows.map_batches(Scorer, fn_constructor_args=(model,), batch_size=512, num_cpus=1, compute=workers)
    scored.write_parquet(output)


if __name__ == "__main__":
    main(sys.argv[1])
