"""The blueprint of a model that classifies pictures, with its image processor as plain steps.

Image processors share their settings but not their meaning: `crop_pct` counts for one only below 384 pixels, and
another has `do_normalize` and ignores it. So each reading of the settings is compared with the processor itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from anyshape._compiler.frontends.hub.blueprint import Blueprint, Part
from anyshape._compiler.frontends.hub.checking import job_of, require_same
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.torch.capture import interpreted
from anyshape._errors import CompileError
from anyshape._pipelines.pictures import Step, prepared

_PART = "model"
_PROBE_SIZES = ((640, 480), (333, 501), (224, 224), (37, 52), (901, 130), (97, 96))
_ROUNDING = 1e-5  # of the largest pixel value
_USUAL_CROP_PCT = 224 / 256
_SIZE_FORMS = ({"height", "width"}, {"shortest_edge"}, {"shortest_edge", "longest_edge"}, {"max_height", "max_width"})


class Colours(torch.nn.Module):
    """Takes uint8 `[1, h, w, 3]` to a model's `[1, 3, h, w]`: scaled and shifted, with its channels in its own order.

    All that is measured, from what the processor makes of black and of the three pure colours.
    """

    def __init__(self, processor: Any) -> None:
        super().__init__()
        plain = (Image.new("RGB", (256, 256), colour) for colour in ("black", "red", "lime", "blue"))
        results = (_processed(processor, picture)[0] for picture in plain)
        black, *pure = (result[:, result.shape[1] // 2, result.shape[2] // 2] for result in results)
        slopes = (torch.stack(pure) - black) / 255
        self.order = slopes.abs().argmax(0).tolist()
        self.scale = torch.nn.Buffer(slopes.sum(0))
        self.shift = torch.nn.Buffer(black.clone())

    @interpreted
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.order != [0, 1, 2]:
            pixels = pixels[..., self.order]
        return (pixels.float() * self.scale + self.shift).permute(0, 3, 1, 2)


class _Network(torch.nn.Module):
    def __init__(self, colours: Colours, model: Any) -> None:
        super().__init__()
        self.colours, self.model = colours, model

    @interpreted
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=self.colours(pixels), return_dict=True).logits


def picture_blueprint(checkpoint: Checkpoint, scope: ExitStack, settings: dict[str, Any]) -> Blueprint:
    processor = checkpoint.load(transformers.AutoImageProcessor, backend="pil")
    colours, steps = read_processor(processor)
    if (channels := getattr(checkpoint.config, "num_channels", 3)) != 3:
        raise CompileError(f"'{checkpoint.name}' has num_channels={channels}, and pipelines read pictures as RGB")
    probes = [torch.from_numpy(prepared(probe, steps, "a probe")) for probe in _probes()]
    kind = transformers.AutoModelForImageClassification
    model = load_pretrained(checkpoint, lambda model: _Network(colours, model)(probes[0]), scope, kind)
    _, height, width, _ = probes[0].shape
    dims = f"1 {height} {width} 3" if len({probe.shape for probe in probes}) == 1 else "1 h w 3"

    def calls(samples: Sequence[Any] | None) -> dict[str, list[Any]]:
        if samples is None:
            raise CompileError(
                "a tolerance is measured on real pictures: give a few as samples=, such as ['cat.jpg', 'street.png']"
            )
        return {_PART: [(torch.from_numpy(prepared(x, steps, f"samples[{i}]")),) for i, x in enumerate(samples)]}

    def check(pipeline: Any, is_rounded: bool) -> None:
        if not is_rounded:
            probe = _probes()[0]
            [got] = job_of(pipeline).model.logits([probe], "a probe")
            require_same(got, model(pixel_values=_processed(processor, probe)).logits[0])

    part = Part(_Network(colours, model).eval(), probes[:1], shapes=[dims])
    return Blueprint({_PART: part}, settings | {"pictures": steps}, calls, check)


def read_processor(processor: Any) -> tuple[Colours, list[Step]]:
    """What the processor does to a pixel's values, and before that to the picture's size."""
    colours, probes = Colours(processor), _probes()
    wanted = [_processed(processor, probe) for probe in probes]
    for steps in _readings(processor):
        got = (colours(torch.from_numpy(prepared(probe, steps, "a probe"))) for probe in probes)
        if all(map(_agree, got, wanted)):
            return colours, steps
    raise _refusal(processor, "it does more than resize, crop the centre, and scale and reorder the channels")


def _readings(processor: Any) -> Iterator[list[Step]]:
    size = _stated(processor.size)
    resample = int(Image.Resampling.BILINEAR if processor.resample is None else processor.resample)
    crop = _stated(processor.crop_size) if processor.do_center_crop else {}
    last = [{"crop": [crop["width"], crop["height"]]}] if "width" in crop else []
    if not processor.do_resize:
        yield last
        return
    if size.keys() not in _SIZE_FORMS:
        raise _refusal(processor, f"its size is {size}")
    share = getattr(processor, "crop_pct", None) or _USUAL_CROP_PCT
    edge = size.get("shortest_edge") or size.get("height", 0)
    larger = {key: int(value / share) for key, value in size.items()}
    sizes = [size, larger]
    crops: list[list[Step]] = [[]]
    if edge:
        sizes += [{"shortest_edge": int(edge / share)}, {"height": edge, "width": edge}]
        crops += [[{"crop": [edge, edge]}]]
    for first_crop, resized in itertools.product(crops, sizes):
        yield [{"resize": resized, "resample": resample}, *first_crop, *last]


def _stated(size: Any) -> dict[str, int]:
    return {key: value for key, value in dict(size or {}).items() if value is not None}


def _probes() -> list[Image.Image]:
    """Noise, in which a shift by one pixel or another filter shows."""
    random = np.random.default_rng(0)
    return [Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8)) for width, height in _PROBE_SIZES]


def _processed(processor: Any, picture: Image.Image) -> torch.Tensor:
    try:
        results = processor(images=picture, return_tensors="pt")
    except (TypeError, ValueError) as error:
        raise _refusal(processor, f"it fails on a picture of {picture.width} x {picture.height}: {error}") from error
    if list(results) != ["pixel_values"] or results["pixel_values"].shape[:-2] != (1, 3):
        raise _refusal(processor, f"it gives {', '.join(results)}, and not one picture in three channels")
    return results["pixel_values"].float()


def _agree(got: torch.Tensor, wanted: torch.Tensor) -> bool:
    return got.shape == wanted.shape and bool((got - wanted).abs().max() <= _ROUNDING * wanted.abs().max())


def _refusal(processor: Any, reason: str) -> CompileError:
    return CompileError(
        f"the model's {type(processor).__name__} cannot go into a file: {reason}. "
        "Compile the model with anyshape.compile, and call the processor yourself"
    )
