"""Text that is still being written: which of it can be shown, and whether it has reached a stop string."""

from __future__ import annotations

import re
from collections.abc import Sequence

from anyshape._pipelines.decoding.cache import shared_length
from anyshape._pipelines.decoding.rules import Stop
from anyshape._pipelines.tokenizer import Tokenizer, close_up

_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")
# `close_up` may yet remove a space that has only these after it, as in " n" before "'t".
_UNDECIDED_SPACES = re.compile(r"( [ 'nvr]*)?\Z")
_LEAD_IN = 4


class Pieces:
    """Cuts the text of a growing list of tokens into pieces that no later token can change.

    A token's text depends on those before it: a first word loses its space, and a character may span several. So a
    window of tokens is decoded, which moves on wherever a token ends with all its characters whole.
    `after` is as for `Tokenizer.decode`.
    """

    def __init__(self, tokenizer: Tokenizer, after: Sequence[int] = ()) -> None:
        self._tokenizer, self._after = tokenizer, after
        added = tokenizer.backend.get_added_tokens_decoder()
        self._special = {token for token in added if added[token].special}
        self._window = list(after)
        self._taken = len(tokenizer.backend.decode(after))  # characters of the window's text
        self._undecided = ""
        self._shown = 0

    def add(self, token: int) -> str:
        backend = self._tokenizer.backend
        if token in self._special or (spelling := backend.id_to_token(token)) is None:
            return ""
        self._window.append(token)
        if _BYTE_TOKEN.fullmatch(spelling):  # one bad byte later turns the whole run into replacement characters
            return ""
        text = backend.decode(self._window)
        whole = text.rstrip("\N{REPLACEMENT CHARACTER}")
        piece, self._taken = whole[self._taken :], max(self._taken, len(whole))
        if whole == text and len(self._window) > 2 * _LEAD_IN:
            del self._window[:-_LEAD_IN]
            self._taken = len(backend.decode(self._window))
        if self._tokenizer.cleans_spaces:
            piece, self._undecided, *_ = _UNDECIDED_SPACES.split(self._undecided + piece, maxsplit=1)
            piece, self._undecided = close_up(piece), self._undecided or ""
        self._shown += len(piece)
        return piece

    def rest(self, tokens: Sequence[int]) -> str:
        """What is left to show once these are all the tokens."""
        return self._tokenizer.decode(tokens, self._after)[self._shown :]


def stop_at(strings: Sequence[str], tokenizer: Tokenizer) -> Stop:
    """As in transformers, a stop string must end in the last token, but may begin in the prompt."""
    reach = max(len(string.encode()) for string in strings) + _LEAD_IN

    def is_last(tokens: list[int], token: int) -> bool:
        recent = tokens[-reach:]
        text = tokenizer.backend.decode([*recent, token], skip_special_tokens=False)
        if not any(string in text for string in strings):
            return False
        old = shared_length(text, tokenizer.backend.decode(recent, skip_special_tokens=False))
        return any(string in text[max(old - len(string) + 1, 0) :] for string in strings)

    return is_last
