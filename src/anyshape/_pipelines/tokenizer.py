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

    def decode(self, tokens: Sequence[int]) -> str:
        """Leaves out special tokens."""
        text = self.backend.decode(tokens, skip_special_tokens=True)
        return close_up(text) if self.cleans_spaces else text


def close_up(text: str) -> str:
    for spaced in _CLOSED_UP:
        text = text.replace(spaced, spaced.strip())
    return text
