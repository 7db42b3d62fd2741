"""Whisper's timestamps: the last tokens of its vocabulary, which count the encoder's frames from a window's start.

They enclose each segment of text, as in `<|0.00|> Hello.<|1.20|><|1.50|> Goodbye.<|2.40|>`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Timestamps:
    """`first` is the token for 0, after the one that forbids timestamps. Text lies below `end_of_text`."""

    first: int
    end_of_text: int
    per_window: int
    latest_start: int | None

    def restrict(self, prompt_length: int, tokens: list[int], scores: NDArray[np.float32]) -> None:
        """Leaves the tokens that may come next."""
        new = tokens[prompt_length:]
        text, times = scores[: self.first], scores[self.first :]
        text[-1] = -np.inf
        earlier = [token - self.first for token in new if token >= self.first]
        if not new:
            text[:] = -np.inf
            if self.latest_start is not None:
                times[self.latest_start + 1 :] = -np.inf
        elif new[-1] < self.first:  # inside a segment, which cannot end when it starts
            times[: earlier[-1] + 1 if earlier else 0] = -np.inf
        elif len(new) == 1 or new[-2] >= self.first:  # one has just started
            times[:] = -np.inf
        else:  # one has just ended
            text[: self.end_of_text] = -np.inf
            times[: earlier[-1]] = -np.inf
        # No single time may be likely, though some time is.
        if (highest := times.max()) > -np.inf and highest + np.log(np.exp(times - highest).sum()) > text.max():
            text[:] = -np.inf

    def finished_part(self, tokens: list[int]) -> tuple[list[int], int | None]:
        """Drops a last segment that the window has cut off. Then it also gives the time at which to listen again."""
        is_time = [token >= self.first for token in tokens]
        ends = [place for place in range(len(tokens) - 1) if is_time[place] and is_time[place + 1]]
        if not ends or is_time[-2:] == [False, True]:
            return tokens, None
        return tokens[: ends[-1] + 2], tokens[ends[-1]] - self.first

    def segments(self, tokens: list[int]) -> Iterator[list[int]]:
        """The text of each, from the finished parts of all windows. A time that falls belongs to the next window."""
        segment: list[int] = []
        start = None
        origin = latest = before = 0
        for place, token in enumerate(tokens):
            if token < self.first:
                segment.append(token)
                continue
            time = token - self.first
            if time < latest and place >= 2 and min(tokens[place - 2 : place]) < self.first:
                origin += self.per_window
            elif time < latest:
                origin, latest = origin + before, before
            before, latest = latest, time
            if start is None:
                start = origin + time
            elif start != origin + time:
                yield segment
                segment, start = [], None
        yield segment
