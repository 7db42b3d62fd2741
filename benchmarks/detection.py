"""torchvision's ops and the resizing of bytes at a detector's sizes, beside eager. Needs torchvision."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torchvision import ops

import anyshape
from benchmarks import contest, results, timing
from benchmarks.runners import open_anyshape


@dataclass(frozen=True)
class Case:
    function: Callable[..., torch.Tensor]
    arguments: tuple[torch.Tensor, ...]
    shapes: list[str]


def boxes(count: int) -> torch.Tensor:
    """In a picture of 800 by 1,200, and mostly small."""
    low = torch.rand(count, 2) * torch.tensor([1000, 600])
    return torch.cat([low, low + 16 + 184 * torch.rand(count, 2) ** 2], 1)


def suppression(count: int) -> Case:
    return Case(lambda x, scores: ops.nms(x, scores, 0.5), (boxes(count), torch.rand(count)), ["n 4", "n"])


def pooling(pool: Callable[..., torch.Tensor], channels: int, *options: int) -> Case:
    """Of 300 regions to 7 by 7 bins, at a stride of 8."""
    arguments = torch.randn(1, channels, 100, 150), F.pad(boxes(300), (1, 0))
    return Case(lambda x, rois: pool(x, rois, 7, 1 / 8, *options), arguments, [f"b {channels} h w", "n 5"])


def deformable() -> Case:
    arguments = tuple(torch.randn(1, channels, 50, 75) for channels in (128, 18, 9))
    return Case(ops.DeformConv2d(128, 128, 3, padding=1).eval(), arguments, ["b 128 h w", "b 18 h w", "b 9 h w"])


def resizing(prepare: Callable[[torch.Tensor], torch.Tensor]) -> Case:
    picture = torch.randint(256, (1, 3, 480, 640), dtype=torch.uint8)
    return Case(
        lambda x: F.interpolate(prepare(x), (256, 341), mode="bilinear", antialias=True), (picture,), ["b 3 h w"]
    )


CASES: dict[str, Callable[[], Case]] = {
    "nms_of_100": lambda: suppression(100),
    "nms_of_1k": lambda: suppression(1000),
    "nms_of_5k": lambda: suppression(5000),
    "roi_align": lambda: pooling(ops.roi_align, 256, 2),
    "roi_align_adaptive": lambda: pooling(ops.roi_align, 256),
    "roi_pool": lambda: pooling(ops.roi_pool, 256),
    "ps_roi_align": lambda: pooling(ops.ps_roi_align, 490, 2),
    "ps_roi_pool": lambda: pooling(ops.ps_roi_pool, 490),
    "deform_conv2d": deformable,
    "resize_bytes": lambda: resizing(lambda x: x),
    "resize_bytes_as_floats": lambda: resizing(torch.Tensor.float),
    "resize_floats": lambda: resizing(lambda x: x / 255),
}


@torch.no_grad()
def measure(name: str, rounds: int) -> dict:
    torch.manual_seed(0)
    case = CASES[name]()
    with tempfile.NamedTemporaryFile(suffix=".ash") as file:
        anyshape.compile(case.function, case.arguments, shapes=case.shapes).save(file.name)
        model = open_anyshape(Path(file.name))
    passes = {
        "anyshape": timing.stream(model, [tuple(x.numpy() for x in case.arguments)]),
        "eager": timing.stream(case.function, [case.arguments]),
    }
    timing.alternate(passes, 1)
    return contest.summary(timing.alternate(passes, rounds), 1, ["eager"])


if __name__ == "__main__":
    results.main(__doc__, "detection", CASES, measure, contest.show, rounds=7)
