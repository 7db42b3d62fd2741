"""Tiny random Hugging Face models in folders, with tokenizers that need no download."""

import json
import string

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import pre_tokenizers

WORDS = ["the", "a", "is", "of", "and", "to", "cat", "dog", "sat", "on", "query", "##ing", "##ed"]
MERGES = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("Ġ", "a"), ("i", "n"), ("a", "t"), ("e", "r")]
END = "<|endoftext|>"


def word_pieces(**options):
    """BERT's kind. It spells out most words, and knows only ASCII."""
    letters = string.ascii_letters + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    pieces = dict.fromkeys([*pieces, *(f"##{letter}" for letter in letters), *WORDS])
    return transformers.BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}, **options)


def byte_pairs(**options):
    """GPT-2's kind, with no pad token. `END` is token 0, and most other tokens are one byte."""
    pieces = [END, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    vocab = {piece: index for index, piece in enumerate(pieces)}
    return transformers.GPT2Tokenizer(vocab=vocab, merges=MERGES, **options)


def bert_config(tokenizer, kind=transformers.BertConfig, **options):
    """Its weights are large enough that a wrong token or position shows in the results."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    usual = {"vocab_size": len(tokenizer), "max_position_embeddings": 48, "initializer_range": 0.3}
    return kind(**sizes | usual | options)


def photo(width=61, height=45):
    patches = np.random.default_rng(width).integers(0, 256, (5, 7, 3), np.uint8)
    return Image.fromarray(patches).resize((width, height))


def saved(folder, kind, config, *preparers):
    """Writes a `kind` of model with seeded weights, and its tokenizer or processor. Gives the folder's path."""
    torch.manual_seed(0)
    for item in (kind(config), *preparers):
        item.save_pretrained(folder)
    return str(folder)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def update_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def assert_close(got, wanted):
    """Within 1e-4 of the largest finite magnitude, and of the same shape and type."""
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * largest, strict=True)


def assert_same_labels(got, wanted):
    """For each input, one label with its score or a list of them."""
    got, wanted = np.array(got), np.array(wanted)
    assert got.shape == wanted.shape
    assert [item["label"] for item in got.flat] == [item["label"] for item in wanted.flat]
    assert_close(*(np.array([item["score"] for item in side.flat]) for side in (got, wanted)))
