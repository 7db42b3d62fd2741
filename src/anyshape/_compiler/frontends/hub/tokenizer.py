"""Turns a tokenizer of transformers into what `_pipelines/tokenizer.py` reads."""

from __future__ import annotations

from typing import Any

import tokenizers
import transformers

from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._errors import CompileError
from anyshape._pipelines.tokenizer import ATTACHMENT


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    tokenizer = checkpoint.load(transformers.AutoTokenizer)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise CompileError(
            f"'{checkpoint.name}' has a {type(tokenizer).__name__}, which is written in Python and cannot go into a "
            "file. Compile the model with anyshape.compile, and call the tokenizer yourself"
        )
    # Without its files, transformers makes up a tokenizer that has only special tokens, and at most a word's start.
    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) <= 1:
        raise CompileError(
            f"'{checkpoint.name}' has no tokenizer's files. Add them with tokenizer.save_pretrained(folder)"
        )
    return tokenizer


def export_tokenizer(tokenizer: Any) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Settings and attachments, to join the blueprint's."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
    is_bpe = isinstance(backend.model, tokenizers.models.BPE)
    may_clean = not is_bpe or tokenizer.clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output
    settings = {
        "splits_special_tokens": bool(tokenizer.split_special_tokens),
        "cleans_spaces": bool(tokenizer.clean_up_tokenization_spaces and may_clean),
    }
    return {"tokenizer": settings}, {ATTACHMENT: backend.to_str().encode()}
