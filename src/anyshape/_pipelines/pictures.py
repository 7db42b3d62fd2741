"""Reads pictures, and brings them to a model's size as the Pillow forms of transformers' image processors do."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from anyshape._errors import InputError
from anyshape._pipelines.bundle import Bundle

_EXPECTED = "a picture: a path, a file or its bytes, a PIL image or a uint8 array"

Step = dict[str, Any]
"""A centre crop, `{"crop": [width, height]}`, or `{"resize": size, "resample": n}` in the terms of transformers."""

_CHANNELS = (1, 3, 4)
_MOST_PIXELS = 1 << 27  # after a resize, which makes a thin strip huge


class PictureModel:
    """The entry point takes one picture, as `prepared` gives it."""

    expected = _EXPECTED

    def __init__(self, bundle: Bundle) -> None:
        self._model = bundle.model
        self._steps = bundle.settings["pictures"]

    def is_single(self, value: object) -> bool:
        is_array = isinstance(value, np.ndarray) and value.dtype.kind not in "OSU" and value.ndim < 4
        return is_array or isinstance(value, Image.Image) or _is_file(value)

    def logits(self, items: Iterable[object], name: str, truncates: bool = False) -> Iterator[np.ndarray]:
        """`name` is the user's for a picture, with `{}` for its index."""
        if truncates:
            raise InputError("truncation is an option for text, and this model classifies pictures")
        for index, item in enumerate(items):
            pixels = prepared(item, self._steps, name.format(index))
            try:
                yield self._model(pixels)[0]
            except InputError as error:
                raise InputError(f"{name.format(index)}: {error}") from None


def prepared(value: object, steps: Sequence[Step], name: str) -> np.ndarray:
    """uint8 `[1, height, width, 3]`."""
    picture = _read(value, name)
    for step in steps:
        if "crop" in step:  # which adds black where the picture is smaller
            width, height = step["crop"]
            left, top = (picture.width - width) // 2, (picture.height - height) // 2
            picture = picture.crop((left, top, left + width, top + height))
        else:
            width, height = _resized(*picture.size, step["resize"])
            if not 0 < width * height <= _MOST_PIXELS:
                raise InputError(f"{name}: the picture is too thin to resize, at {picture.width} x {picture.height}")
            picture = picture.resize((width, height), step["resample"])
    return np.array(picture)[None]


def _read(value: Any, name: str) -> Image.Image:
    """Upright, and in RGB. As in transformers, alpha is dropped, and 16-bit grey is clipped to 255."""
    if isinstance(value, np.ndarray):
        value = _from_array(value, name)
    elif not (isinstance(value, Image.Image) or _is_file(value)):
        raise InputError(f"{name}: got {type(value).__name__}, expected {_EXPECTED}")
    elif isinstance(value, str) and value.lower().startswith(("http://", "https://", "data:")):
        raise InputError(f"{name}: got a URL, and pipelines fetch nothing. Pass the picture's bytes or its path")
    elif isinstance(value, io.TextIOBase):
        raise InputError(f"{name}: the file is open as text. Open it with mode 'rb'")
    try:
        if isinstance(value, Image.Image):
            picture = _upright_rgb(value)
        else:
            with Image.open(io.BytesIO(value) if isinstance(value, bytes | bytearray | memoryview) else value) as file:
                picture = _upright_rgb(file)
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise InputError(f"{name}: cannot read the picture: {error}") from error
    if 0 in picture.size:
        raise InputError(f"{name}: the picture has no pixels")
    return picture


def _resized(width: int, height: int, size: dict[str, int]) -> tuple[int, int]:
    if "height" in size:
        return size["width"], size["height"]
    if "max_height" in size:
        scale = min(size["max_width"] / width, size["max_height"] / height)
        return int(width * scale), int(height * scale)
    short, long = sorted((width, height))
    edge: float = size["shortest_edge"]
    if "longest_edge" in size and long / short * edge > size["longest_edge"]:
        edge = size["longest_edge"] * short / long
    if round(edge) == short:
        return width, height
    edges = round(edge), int(edge * long / short)
    return edges if width < height else edges[::-1]


def _is_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(value, "read")


def _upright_rgb(picture: Image.Image) -> Image.Image:
    return ImageOps.exif_transpose(picture).convert("RGB")


def _from_array(array: np.ndarray, name: str) -> Image.Image:
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = array.transpose(1, 2, 0)
    if array.dtype != np.uint8 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)):
        raise InputError(
            f"{name}: got {array.dtype}{list(array.shape)}, expected uint8[height, width, 3] with values from 0 to 255"
        )
    if array.shape[2:] == (4,) and (array[..., 3] < 255).any():
        # Some of transformers' processors lay such an array over white, and the others fail.
        raise InputError(f"{name}: the array has transparent pixels. Pass its first three channels, or a PIL image")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
