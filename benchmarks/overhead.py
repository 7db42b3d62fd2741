"""The cost of a call itself: a model that adds one to four numbers, or to each of many such inputs."""

import tempfile
from pathlib import Path

import torch

import anyshape
from benchmarks import contest, results, timing
from benchmarks.runners import OPENERS, PEERS, open_anyshape

CALLS = 5000
MANY = 61


class AddOne(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + 1


def measure(name: str, rounds: int) -> dict:
    model, x = AddOne().eval(), torch.zeros(4)
    many = tuple(x.clone() for _ in range(MANY))
    model_of_one = anyshape.compile(model, (x,), shapes=["n"])
    model_of_many = anyshape.compile(lambda *xs: tuple(x + 1 for x in xs), many, shapes=["n"] * MANY)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "model.ash"), Path(folder, "model.onnx")
        model_of_one.save(ours)
        torch.onnx.export(model, (x,), theirs, dynamic_shapes=[{0: "n"}], external_data=False, verbose=False)
        runs = {"anyshape": open_anyshape(ours)} | {peer: OPENERS[peer](theirs) for peer in PEERS}
    passes = {contender: timing.stream(run, [(x.numpy(),)] * CALLS) for contender, run in runs.items()}
    passes["anyshape with tensors"] = timing.stream(runs["anyshape"], [(x,)] * CALLS)
    passes["anyshape by keyword"] = timing.stream(lambda array: model_of_one(x=array), [(x.numpy(),)] * CALLS)
    passes[f"anyshape with {MANY} inputs"] = timing.stream(model_of_many, [[x.numpy() for x in many]] * CALLS)
    passes[f"anyshape with {MANY} tensors"] = timing.stream(model_of_many, [many] * CALLS)
    passes["eager"] = timing.stream(contest.eager(model), [(x,)] * CALLS)
    timing.alternate(passes, 1)
    return contest.summary(timing.alternate(passes, rounds), CALLS, PEERS)


if __name__ == "__main__":
    results.main(__doc__, "overhead", ["add_one"], measure, contest.show, rounds=5)
