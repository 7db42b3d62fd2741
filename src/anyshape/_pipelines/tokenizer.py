"""Text to tokens and back, as the model's tokenizer in transformers does it."""

from __future__ import annotations

from collections.abc import Sequence

import tokenizers

from anyshape._pipelines.bundle import Bundle

ATTACHMENT = "tokenizer.json"

# Word pieces are joined by spaces, even before these.
_CLOSED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class Tokenizer:
    """`backend` starts with neither truncation nor padding."""

    def __init__(self, bundle: Bundle) -> None:
        settings = bundle.settings["tokenizer"]
        self.backend = tokenizers.Tokenizer.from_buffer(bundle.attachment(ATTACHMENT))
        self.backend.encode_special_tokens = settings["splits_special_tokens"]
        self.cleans_spaces = settings["cleans_spaces"]

    def decode(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """Leaves out special tokens. A first word may lose its space, unless it comes `after` other tokens."""
        text = self.backend.decode([*after, *tokens], skip_special_tokens=True)
        text = close_up(text) if self.cleans_spaces else text
        return text[len(self.decode(after)) :] if after else text

    def encode_sequel(self, text: str) -> list[int]:
        """For the middle of a text, so without the space that some tokenizers put before a first word."""
        line, both = (self.backend.encode(x, add_special_tokens=False).ids for x in ("\n", f"\n{text}"))
        if both[: len(line)] == line:
            return both[len(line) :]
        return self.backend.encode(text, add_special_tokens=False).ids


def close_up(text: str) -> str:
    for spaced in _CLOSED_UP:
        text = text.replace(spaced, spaced.strip())
    return text
