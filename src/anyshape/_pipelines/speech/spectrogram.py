"""Whisper's log-mel spectrogram. It stays out of the graph, where a tolerance would round faint frequencies away."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anyshape._pipelines.speech.sound import Samples

_FRAMES_AT_ONCE = 256  # which stay in the cache
_SILENCE = 1e-10
_DECADES = 8  # of power that are kept below the loudest


class Spectrogram:
    """A frame is the spectrum of `frame_length` samples around every `hop_length`th. The model hears a window of them.

    Each of the `filters` is its first frequency, and its weights from there on.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._frame_length, self._hop = settings["frame_length"], settings["hop_length"]
        self._window_samples = settings["window_samples"]
        self.window_frames = self._window_samples // self._hop
        self._taper = np.hanning(self._frame_length + 1)[:-1]
        filters = settings["filters"]
        self._frequencies = np.concatenate([first + np.arange(len(weights)) for first, weights in filters])
        self._weights = np.concatenate([weights for _, weights in filters])
        self._starts = np.cumsum([0] + [len(weights) for _, weights in filters[:-1]])

    def __call__(self, samples: Samples) -> NDArray[np.float32]:
        """[filters, frames]. Silence fills a recording up to one window."""
        margin = self._frame_length // 2
        missing = self._window_samples - len(samples)
        filled = np.pad(samples, (0, missing)) if missing > 0 else samples
        frames = sliding_window_view(np.pad(filled, margin, "reflect"), self._frame_length)[:: self._hop][:-1]
        power = np.zeros((len(self._starts), len(frames)), np.float32)
        sounding = min(len(frames), (len(samples) + margin) // self._hop + 1)
        for start in range(0, sounding, _FRAMES_AT_ONCE):
            part = slice(start, min(start + _FRAMES_AT_ONCE, sounding))
            power[:, part] = self._filtered_power(frames[part]).T
        levels = np.log10(np.maximum(power, _SILENCE, out=power), out=power)
        np.maximum(levels, levels.max() - _DECADES, out=levels)
        levels += 4
        levels /= 4
        return levels

    def _filtered_power(self, frames: Samples) -> NDArray[np.float64]:
        """No matrix product: BLAS's threads would go on spinning, on the cores that the encoder needs next."""
        spectrum = np.fft.rfft(frames * self._taper)
        power = spectrum.real**2 + spectrum.imag**2
        return np.add.reduceat(power[:, self._frequencies] * self._weights, self._starts, axis=1)
