"""Cutting texts and pairs to a length, against transformers' tokenizers."""

import itertools

import pytest

from anyshape._pipelines.truncation import truncated
from pipelines.folders import byte_pairs, word_pieces

TEXTS = [" ".join("abcdefghijklm"[:count]) for count in range(13)] + ["a [SEP] <|endoftext|> b c d e f g h"]


@pytest.mark.parametrize("make", [word_pieces, byte_pairs])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("longest", [9, 10])
def test_every_pair_of_lengths(make, side, longest):
    inputs = [*TEXTS, *itertools.product(TEXTS, TEXTS)]
    whole = make().backend_tokenizer.encode_batch_fast(inputs)
    got = [truncated(encoding, longest, side) for encoding in whole]
    wanted = make(truncation_side=side)(inputs, truncation=True, max_length=longest, return_token_type_ids=True)
    assert [tokens.ids for tokens in got] == wanted["input_ids"]
    assert [tokens.types for tokens in got] == wanted["token_type_ids"]
    assert [tokens.is_cut for tokens in got] == [len(encoding) > longest for encoding in whole]
