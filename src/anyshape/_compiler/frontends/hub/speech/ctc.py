"""A CTC model on raw samples: one entry point from samples to logits, and the vocabulary."""

from __future__ import annotations

import bisect
import functools
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import transformers

from anyshape._compiler.frontends.hub.blueprint import Blueprint, Part
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.hub.speech.sounds import probe, read_samples
from anyshape._compiler.frontends.torch.capture import interpreted
from anyshape._errors import CompileError
from anyshape._pipelines.speech.ctc import PART, normalized, spell
from anyshape._pipelines.speech.sound import Samples

_MOST_SECONDS = 3600  # at once; memory runs out sooner
_SAMPLE_SECONDS = 15  # of each sample, since a tolerance's search runs it many times


class _Logits(torch.nn.Module):
    """The argmax stays outside, since no layer that feeds one may be rounded."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @interpreted
    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        return self.model(samples[None]).logits[0]


def blueprint(checkpoint: Checkpoint, extractor: Any, scope: ExitStack) -> Blueprint:
    tokenizer = _load_tokenizer(checkpoint)
    rate = extractor.sampling_rate
    example = torch.from_numpy(probe(rate))
    model = load_pretrained(checkpoint, lambda model: _Logits(model)(example), scope, transformers.AutoModelForCTC)
    logits = _Logits(model).eval()
    fewest = bisect.bisect_left(range(rate), True, key=lambda count: _gives_a_frame(logits, example[:count]))
    settings = {
        "kind": "ctc",
        "sampling_rate": rate,
        "normalizes": bool(extractor.do_normalize),
        "fewest_samples": fewest,
        "most_samples": _MOST_SECONDS * rate,
        "samples_per_frame": int(getattr(model.config, "inputs_to_logits_ratio", 1)),
        "vocabulary": tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size))),
        "spellings": {tokenizer.word_delimiter_token: tokenizer.replace_word_delimiter_char, tokenizer.pad_token: ""},
        "lowers_case": bool(tokenizer.do_lower_case),
        "cleans_spaces": bool(tokenizer.clean_up_tokenization_spaces),
    }
    part = Part(logits, (example,), shapes=["n"], bounds={"n": (fewest, settings["most_samples"])})
    check = functools.partial(_check, settings, extractor, tokenizer)
    return Blueprint({PART: part}, settings, functools.partial(_calls, settings), check)


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    declared = (checkpoint.read_json("tokenizer_config.json") or {}).get("tokenizer_class")
    if declared not in (None, "Wav2Vec2CTCTokenizer"):
        raise CompileError(
            f"'{checkpoint.name}' has a {declared}, but transcribe decodes only as a Wav2Vec2CTCTokenizer does. "
            "Compile the model alone with anyshape.compile"
        )
    if (checkpoint.read_json("preprocessor_config.json") or {}).get("processor_class", "").endswith("WithLM"):
        warnings.warn(
            f"'{checkpoint.name}' has an n-gram language model, which is left out, as transformers leaves it out "
            "without pyctcdecode",
            stacklevel=1,
        )
    return checkpoint.load(transformers.Wav2Vec2CTCTokenizer)


def _gives_a_frame(logits: _Logits, samples: torch.Tensor) -> bool:
    try:
        return len(logits(samples)) > 0
    except (RuntimeError, ValueError):  # a convolution or pool is wider than what is left
        return False


def _heard(samples: Samples, settings: dict[str, Any]) -> Samples:
    return normalized(samples) if settings["normalizes"] else samples


def _calls(settings: dict[str, Any], samples: Sequence[Any] | None) -> dict[str, list[Any]]:
    rate = settings["sampling_rate"]
    sounds = read_samples(samples, rate)
    for place, sound in enumerate(sounds):
        if len(sound) < settings["fewest_samples"]:
            raise CompileError(f"samples[{place}]: it is too short for the model to hear anything")
    return {PART: [(torch.from_numpy(_heard(sound[: _SAMPLE_SECONDS * rate], settings)),) for sound in sounds]}


def _check(settings: dict[str, Any], extractor: Any, tokenizer: Any, pipeline: Any, is_rounded: bool) -> None:
    """The compiler has compared the logits. This compares what comes before and after them."""
    sound = probe(settings["sampling_rate"])
    wanted = extractor(sound, sampling_rate=settings["sampling_rate"])["input_values"][0]
    if not np.allclose(_heard(sound, settings), wanted, atol=1e-5):
        raise CompileError("the model's feature extractor prepares samples in a way that transcribe does not know")
    every = range(len(settings["vocabulary"]))
    tokens = [token for each in every for token in (each, each, tokenizer.pad_token_id, each, every[-1 - each])]
    if spell(tokens, settings) != tokenizer.decode(tokens):
        raise CompileError("the model's tokenizer spells tokens in a way that transcribe does not know")
    pipeline.transcribe(sound)
