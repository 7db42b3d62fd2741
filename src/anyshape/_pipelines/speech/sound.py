"""Turns files and arrays into one channel of float32 samples at the model's rate."""

from __future__ import annotations

import io
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from anyshape._errors import InputError
from anyshape._interrupts import on_another_thread

Samples = NDArray[np.float32]

_BLOCK = 1 << 16
_LOWEST_RATE, _HIGHEST_RATE = 1_000, 1_000_000
_LOUDEST = 2.0**40  # far beyond any scale in use, and its square still fits float32
_MOST_UNREAD = 2048  # bytes: a frame of padding and a small tag
_LARGE_TAG = b"APETAGEX"
_CONVERT = "Convert it to WAV, FLAC, OGG or MP3, as with `ffmpeg -i FILE sound.wav`"


def is_one_sound(value: object) -> bool:
    return isinstance(value, str | bytes | bytearray | memoryview | os.PathLike | Mapping) or (
        not isinstance(value, Iterable) or hasattr(value, "read") or hasattr(value, "__array__")
    )


def read_sound(sound: Any, name: str, rate: int, given_rate: object = None) -> Samples:
    """`name` is the user's for it. `given_rate` is the rate of an array, which is otherwise taken to have `rate`."""
    if isinstance(sound, Mapping):
        sound, own_rate = _unpack(sound, name)
        return _read_array(sound, name, _own_rate(own_rate, given_rate, name), rate)
    if hasattr(sound, "__array__"):
        return _read_array(sound, name, rate if given_rate is None else _checked_rate(given_rate, name), rate)
    try:
        with _opened(sound, name) as file:
            read = partial(_read_file, file, f"{name}, '{sound}'" if _is_path(sound) else name, given_rate, rate)
            # libsndfile reads memory through Python callbacks, where Ctrl-C would pass for the end of the file.
            return on_another_thread(read) if isinstance(file, io.BytesIO) else read()
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        hint = ". Download it first" if isinstance(sound, str) and "://" in sound else ""
        raise InputError(f"{name}: cannot be read: {error}{hint}") from error


def _is_path(sound: object) -> bool:
    return isinstance(sound, str | os.PathLike)


def _unpack(sound: Mapping[Any, Any], name: str) -> tuple[Any, object]:
    samples = sound.get("array") if sound.get("raw") is None else sound["raw"]
    if not hasattr(samples, "__array__") or "sampling_rate" not in sound:
        raise InputError(f"{name}: a dict needs an array as its 'raw' or 'array', and a 'sampling_rate'")
    if sound.get("stride") is not None:
        raise InputError(f"{name}: 'stride' is not supported. Pass the whole recording, with chunk_length_s=")
    return samples, sound["sampling_rate"]


def _checked_rate(rate: Any, name: str) -> float:
    if not isinstance(rate, numbers.Real) or not _LOWEST_RATE <= float(rate) <= _HIGHEST_RATE:
        raise InputError(f"{name}: got a sampling rate of {rate!r:.80}, expected samples per second, such as 16000")
    return float(rate)


def _own_rate(own: object, given: object, name: str) -> float:
    rate = _checked_rate(own, name)
    if given is not None and _checked_rate(given, name) != rate:
        raise InputError(f"{name}: its rate is {own}, but sampling_rate is {given}. That option is for plain arrays")
    return rate


def _read_array(sound: Any, name: str, own_rate: float, rate: int) -> Samples:
    try:
        array = np.asarray(sound)
    except (TypeError, RuntimeError) as error:  # a tensor that needs its gradient, or is on another device
        raise InputError(f"{name}: cannot be read as an array: {error}") from error
    if array.dtype.kind != "f":
        hint = f": divide them by {np.iinfo(array.dtype).max + 1}" if array.dtype.kind == "i" else ""
        raise InputError(f"{name}: got samples of type {array.dtype}, expected floats from -1 to 1{hint}")
    if array.ndim == 1:
        array = array[:, None]
    elif array.ndim == 2 and array.shape[0] in (1, 2):
        array = array.T
    elif array.ndim != 2 or array.shape[1] not in (1, 2):
        raise InputError(
            f"{name}: got an array of shape {list(array.shape)}, expected one or two channels of samples. "
            "Pass several recordings as a list, and mix more channels down first"
        )
    return _mono((array[start : start + _BLOCK] for start in range(0, len(array), _BLOCK)), name, own_rate, rate)


@contextmanager
def _opened(sound: Any, name: str) -> Iterator[BinaryIO]:
    if _is_path(sound):
        with Path(sound).open("rb", buffering=0) as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    elif isinstance(sound, bytes | bytearray | memoryview):
        yield io.BytesIO(sound)
    elif isinstance(sound, io.TextIOBase):
        raise InputError(f"{name}: the file is open as text. Open it with mode 'rb'")
    elif hasattr(sound, "read"):
        yield io.BytesIO(sound.read())
    else:
        hint = ". Put samples in a numpy array" if isinstance(sound, numbers.Real | list | tuple) else ""
        raise InputError(
            f"{name}: got {type(sound).__name__}, expected a sound file's path or bytes, or an array of samples{hint}"
        )


class _ForwardReader(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile would seek after each block, and an MP3 decoder then forgets bits that the next frames need."""
        return False


def _read_file(file: BinaryIO, name: str, given_rate: object, rate: int) -> Samples:
    try:
        with _ForwardReader(file if isinstance(file, io.BytesIO) else file.fileno(), closefd=False) as reader:
            samples = _mono(_blocks(reader), name, _own_rate(reader.samplerate, given_rate, name), rate)
            # The decoder stops after the first of several joined streams, or at its guess of an unmarked one's length.
            unread = len(file.read().partition(_LARGE_TAG)[0]) if reader.format in ("MP3", "OGG") else 0
            if unread > _MOST_UNREAD:
                raise InputError(f"{name}: {unread:,} bytes at its end are beyond what the decoder reads. {_CONVERT}")
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise InputError(f"{name}: it is damaged, or no sound file of a known kind ({reason}). {_CONVERT}") from error
    return samples


def _blocks(reader: soundfile.SoundFile) -> Iterator[Samples]:
    while len(block := reader.read(_BLOCK, dtype="float32", always_2d=True)):
        yield block


def _mono(blocks: Iterable[NDArray[Any]], name: str, own_rate: float, rate: int) -> Samples:
    """Each block is [samples, channels]. Only the result is ever held whole."""
    resampler = None if math.isclose(own_rate, rate) else soxr.ResampleStream(own_rate, rate, 1)
    nothing = np.empty(0, np.float32)
    pieces = [nothing]
    for block in blocks:
        if not np.abs(block).max() < np.float64(_LOUDEST):
            raise InputError(f"{name}: some samples are NaN, infinite or huge; expected floats from -1 to 1")
        mixed = (sum(block.T[1:], block[:, 0]) / block.shape[1]).astype(np.float32, copy=False)
        pieces.append(mixed if resampler is None else resampler.resample_chunk(mixed))
    if resampler is not None:
        pieces.append(resampler.resample_chunk(nothing, last=True))
    return np.concatenate(pieces)
