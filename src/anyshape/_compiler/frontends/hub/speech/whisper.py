"""Whisper: an encoder and a decoder's step, with the filters, prompts and timestamps that its checkpoint describes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from anyshape._compiler.frontends.hub.blueprint import Blueprint, ResultsOf
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.decoding import (
    generation_defaults,
    refuse_options_lacking,
    step_calls,
    vocabulary_size,
)
from anyshape._compiler.frontends.hub.encoder_decoder import encoder_decoder_parts
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.hub.speech.sounds import probe, read_samples
from anyshape._compiler.frontends.hub.tokenizer import export_tokenizer, load_tokenizer
from anyshape._errors import CompileError, InputError
from anyshape._pipelines.speech.prompts import read_prompt
from anyshape._pipelines.speech.spectrogram import Spectrogram

# Settings of a generation_config that change the text, unless they are None, False or 0.
_LACKING = (
    "compression_ratio_threshold", "logprob_threshold", "no_speech_threshold", "condition_on_prev_tokens",
    "force_unique_generate_call", "stop_strings",
)  # fmt: skip
_OVERRULED = ("do_sample", "temperature")  # Whisper's `generate` reads only the call's
_SAMPLE_TOKENS = 24


def blueprint(checkpoint: Checkpoint, extractor: Any, scope: ExitStack) -> Blueprint:
    tokenizer = load_tokenizer(checkpoint)
    described = _spectrogram_settings(extractor)
    features = torch.from_numpy(Spectrogram(described)(probe(extractor.sampling_rate)))[None]
    if features.shape[1:] != (wanted := (checkpoint.config.num_mel_bins, 2 * checkpoint.config.max_source_positions)):
        raise CompileError(
            f"'{checkpoint.name}' hears {wanted[0]} filters in {wanted[1]} frames, but its feature extractor gives "
            f"{features.shape[1]} in {features.shape[2]}: correct its preprocessor_config.json"
        )
    start = torch.zeros(1, 1, dtype=torch.long)
    model = load_pretrained(
        checkpoint,
        lambda model: model(features, decoder_input_ids=start),
        scope,
        transformers.AutoModelForSpeechSeq2Seq,
    )
    config, generation = model.config, model.generation_config
    _refuse_what_is_lacking(generation)
    tokenizer_settings, attachments = export_tokenizer(tokenizer)
    settings = {
        "kind": "whisper",
        "sampling_rate": extractor.sampling_rate,
        "spectrogram": described,
        "context": config.max_target_positions,
        "vocabulary": vocabulary_size(model),
        "generation": generation_defaults(checkpoint, model, _OVERRULED),
        "prompt": _prompt_settings(model),
        "timestamps": _timestamp_settings(model),
        "always_timestamps": bool(getattr(generation, "return_timestamps", False)),
        "special_tokens": sorted(tokenizer.all_special_ids),
        **tokenizer_settings,
    }
    parts = encoder_decoder_parts(model, features, " ".join(map(str, features.shape)), {}, settings["context"])
    check = functools.partial(_check, model, extractor, settings)
    return Blueprint(parts, settings, functools.partial(_calls, model, settings), check, attachments)


def _refuse_what_is_lacking(generation: Any) -> None:
    lacking = [name for name in _LACKING if getattr(generation, name, None)]
    lacking += ["num_return_sequences"] if (generation.num_return_sequences or 1) > 1 else []
    refuse_options_lacking(lacking, "transcribe")


def _spectrogram_settings(extractor: Any) -> dict[str, Any]:
    for name in ("dither", "padding_value"):
        if getattr(extractor, name):
            raise CompileError(f"the model's feature extractor sets {name}, which transcribe does not implement")
    filters = []
    for weights in extractor.mel_filters.T:
        used = np.flatnonzero(weights).tolist() or [0]
        filters.append((used[0], weights[used[0] : used[-1] + 1].tolist()))
    return {
        "frame_length": extractor.n_fft,
        "hop_length": extractor.hop_length,
        "window_samples": extractor.n_samples,
        "filters": filters,
    }


def _prompt_settings(model: Any) -> dict[str, Any]:
    generation = model.generation_config
    forced = getattr(generation, "forced_decoder_ids", None) or getattr(model.config, "forced_decoder_ids", None) or []
    if [place for place, _ in forced] != list(range(1, len(forced) + 1)):
        raise CompileError(f"the model's forced_decoder_ids are {forced}, whose places should count up from 1")
    tags = getattr(generation, "lang_to_id", {})
    codes = {**TO_LANGUAGE_CODE, **{code: code for code in TO_LANGUAGE_CODE.values()}}
    return {
        "start": generation.decoder_start_token_id,
        "forced": [token for _, token in forced],
        "language": getattr(generation, "language", None),
        "task": getattr(generation, "task", None),
        "is_multilingual": bool(getattr(generation, "is_multilingual", True)),
        "languages": {name: tags[f"<|{code}|>"] for name, code in codes.items() if f"<|{code}|>" in tags} | tags,
        "tasks": getattr(generation, "task_to_id", {}),
        "no_timestamps": getattr(generation, "no_timestamps_token_id", None),
    }


def _timestamp_settings(model: Any) -> dict[str, Any]:
    generation = model.generation_config
    ends = np.ravel(generation.eos_token_id).tolist()
    if len(ends) != 1 or ends[0] is None:
        raise CompileError(f"the model's eos_token_id is {generation.eos_token_id}, but transcribe needs one token")
    return {
        "first": getattr(generation, "no_timestamps_token_id", model.config.vocab_size) + 1,
        "end_of_text": ends[0],
        "per_window": model.config.max_source_positions,
        "latest_start": getattr(generation, "max_initial_timestamp_index", None),
    }


def _greedy_tokens(model: Any, settings: dict[str, Any], features: torch.Tensor, count: int) -> tuple[list[int], ...]:
    """transformers' prompt, and up to `count` tokens after it."""
    length = len(read_prompt(settings["prompt"], None, None, settings["always_timestamps"]).tokens)
    count = min(count, settings["context"] - length)
    model.generation_config.max_length = None  # or transformers warns that it has two limits
    tokens = model.generate(features, num_beams=1, max_new_tokens=count, force_unique_generate_call=True)[0].tolist()
    return tokens[:length], tokens[length:]


def _calls(model: Any, settings: dict[str, Any], samples: Sequence[Any] | None) -> dict[str, list[Any]]:
    """On the first window of each sample."""
    spectrogram, window = Spectrogram(settings["spectrogram"]), settings["spectrogram"]["window_samples"]
    sounds = read_samples(samples, settings["sampling_rate"])
    windows = [torch.from_numpy(spectrogram(sound[:window]))[None] for sound in sounds]
    return {
        "encoder": [(features,) for features in windows],
        "step": [
            step_calls(*_greedy_tokens(model, settings, features, _SAMPLE_TOKENS), ResultsOf("encoder", place))
            for place, features in enumerate(windows)
        ],
    }


def _check(model: Any, extractor: Any, settings: dict[str, Any], pipeline: Any, is_rounded: bool) -> None:
    """The compiler has compared the entry points. This compares the features and the prompt that they get."""
    sound = probe(extractor.n_samples // 2)
    features = extractor(sound, sampling_rate=extractor.sampling_rate, return_tensors="pt")["input_features"]
    if not np.allclose(Spectrogram(settings["spectrogram"])(sound), features[0].numpy(), atol=1e-3):
        raise CompileError("the model's feature extractor prepares sound in a way that transcribe does not know")
    try:
        prompt = read_prompt(settings["prompt"], None, None, settings["always_timestamps"])
        pipeline.transcribe(sound, max_new_tokens=1)
    except InputError as error:
        raise CompileError(f"the model's generation_config has a bad {error}") from error
    wanted, following = _greedy_tokens(model, settings, features, 1)
    if prompt.candidates and wanted[1] in prompt.candidates:
        wanted[1] = prompt.tokens[1]
    if wanted != prompt.tokens or len(following) != 1:
        raise CompileError("transformers prompts the model in a way that transcribe does not know")
