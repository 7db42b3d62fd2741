"""The recordings that compiling listens to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from anyshape._errors import CompileError, InputError
from anyshape._pipelines.speech.sound import Samples, is_one_sound, read_sound


def probe(count: int) -> Samples:
    """A rising tone over faint noise, off centre."""
    noise = np.random.default_rng(0).standard_normal(count)
    return (0.3 * np.sin(np.linspace(0, 1, count) ** 2 * count) + 0.02 * noise + 0.01).astype(np.float32)


def read_samples(samples: Sequence[Any] | None, rate: int) -> list[Samples]:
    """The user's, on which a tolerance is measured."""
    sounds = [] if samples is None else [samples] if is_one_sound(samples) else list(samples)
    if not sounds:
        raise CompileError(
            "a tolerance is measured on real speech: pass a few recordings, as in samples=['first.wav', 'second.wav']"
        )
    try:
        return [read_sound(sound, f"samples[{place}]", rate) for place, sound in enumerate(sounds)]
    except InputError as error:
        raise CompileError(str(error)) from error
