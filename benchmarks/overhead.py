"""The cost of a call itself: a model that adds one to four numbers."""

import tempfile
from pathlib import Path

import torch

import anyshape
from benchmarks import contest, results, timing
from benchmarks.runners import OPENERS, PEERS, open_anyshape

CALLS = 5000


class AddOne(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + 1


def measure(name: str, rounds: int) -> dict:
    model, x = AddOne().eval(), torch.zeros(4)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "model.ash"), Path(folder, "model.onnx")
        anyshape.compile(model, (x,), shapes=["n"]).save(ours)
        torch.onnx.export(model, (x,), theirs, dynamic_shapes=[{0: "n"}], external_data=False, verbose=False)
        runs = {"anyshape": open_anyshape(ours)} | {peer: OPENERS[peer](theirs) for peer in PEERS}
    passes = {contender: timing.stream(run, [(x.numpy(),)] * CALLS) for contender, run in runs.items()}
    passes["anyshape with tensors"] = timing.stream(runs["anyshape"], [(x,)] * CALLS)
    passes["eager"] = timing.stream(contest.eager(model), [(x,)] * CALLS)
    timing.alternate(passes, 1)
    return contest.summary(timing.alternate(passes, rounds), CALLS, PEERS)


if __name__ == "__main__":
    results.main(__doc__, "overhead", ["add_one"], measure, contest.show, rounds=5)
