"""The blueprint for generating text, with a causal model or an encoder-decoder."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
import transformers

from anyshape._compiler.frontends.hub.blueprint import Blueprint, Part, ResultsOf
from anyshape._compiler.frontends.hub.checking import job_of
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.decoder import context_length, decoder_part, is_causal
from anyshape._compiler.frontends.hub.decoding import generation_defaults, step_calls, vocabulary_size
from anyshape._compiler.frontends.hub.encoder_decoder import encoder_decoder_parts
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.hub.signatures import call_once
from anyshape._compiler.frontends.hub.texts import ODD_TEXTS, PASSAGES, QUESTIONS
from anyshape._compiler.frontends.hub.tokenizer import export_tokenizer, load_tokenizer
from anyshape._errors import CompileError, InputError
from anyshape._pipelines.inputs import checked_text

_SAMPLES = (*QUESTIONS[:2], f"summarize: {PASSAGES[6]}", f"translate English to German: {PASSAGES[4]}")
_SAMPLE_STEPS = 8
_PROBE_CHAT = [{"role": role, "content": text} for role, text in zip(("user", "assistant", "user"), ODD_TEXTS[1:])]
_PROBE_STEPS = 4
_MOST_ERROR = 2e-3  # as a share of the largest logit; rounding puts a deep decoder off by up to half of this


def blueprint(checkpoint: Checkpoint, scope: ExitStack) -> Blueprint:
    has_encoder = checkpoint.config.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    model = load_pretrained(checkpoint, call_once, scope, kind)
    tokenizer = load_tokenizer(checkpoint)
    settings, attachments = export_tokenizer(tokenizer)
    settings |= {
        "generation": generation_defaults(checkpoint, model),
        "chat": _chat_settings(tokenizer),
        "vocabulary": vocabulary_size(model),
    }
    parts = _with_encoder(model, settings) if has_encoder else _causal(model, settings)
    longest = min(filter(None, [settings["context"], settings.get("source_context")]), default=None)
    calls = functools.partial(_calls, model, tokenizer, longest)
    return Blueprint(parts, settings, calls, functools.partial(_check, model, tokenizer, longest), attachments)


def _causal(model: Any, settings: dict[str, Any]) -> dict[str, Part]:
    layers = {type(layer) for layer in transformers.DynamicCache(config=model.config).layers}
    plain = {transformers.cache_utils.DynamicLayer, transformers.cache_utils.DynamicSlidingWindowLayer}
    if not is_causal(model) or not layers <= plain:
        raise CompileError(
            f"a {type(model).__name__} keeps something other than a plain key-value cache, so it cannot generate in a "
            "pipeline. Compile its own step with anyshape.compile and state="
        )
    limits = [context_length(model.config), *_freeze_rotations(model)]
    settings["context"] = min(filter(None, limits), default=None)
    step = decoder_part(model, {"p": (0, settings["context"])})
    _refuse_looking_ahead(step.model, settings["context"])
    settings["token_bytes"] = sum(past[:, :, 0].nbytes for past in step.example[1:])
    return {"step": step}


def _refuse_looking_ahead(step: Any, context: int | None) -> None:
    """A pipeline reads a prompt in chunks, and reuses the cache of one that begins alike."""
    ids = torch.arange(3, 3 + min(8, context or 8))[None]
    _, *past = step(ids[:, :1])
    if _logits_differ(step(ids[:, 1:], *past)[0], step(ids)[0]):
        raise CompileError(
            f"this {type(step.model).__name__} gives other logits for a prompt that is read in parts, as a model does "
            "whose tokens attend to later ones. Compile model.generate with anyshape.compile"
        )


def _logits_differ(got: torch.Tensor, expected: torch.Tensor) -> bool:
    finite = expected.isfinite()
    return bool((got - expected)[finite].abs().max() > _MOST_ERROR * expected[finite].abs().max())


def _freeze_rotations(model: Any) -> list[int]:
    """Gives the lengths up to which the model's rotary embeddings stay the same, and keeps them so.

    Past those, "dynamic" and "longrope" scale by a call's length, so a cache would depend on how its text was cut.
    """
    limits = []
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        for layer_type, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
            if kind not in ("dynamic", "longrope"):
                continue
            parameters = module.config.rope_parameters[layer_type] if layer_type else module.config.rope_parameters
            is_long = kind == "longrope"
            limits.append(parameters["original_max_position_embeddings"] if is_long else module.original_max_seq_len)
            module.rope_type = {**module.rope_type, layer_type: "default"} if layer_type else "default"
    return limits


def _with_encoder(model: Any, settings: dict[str, Any]) -> dict[str, Part]:
    config = model.config
    settings["source_context"] = context_length(getattr(config, "encoder", config))
    settings["context"] = context_length(getattr(config, "decoder", config))
    example, bounds = torch.arange(3, 10)[None], {"n": (1, settings["source_context"])}
    return encoder_decoder_parts(model, example, "1 n", bounds, settings["context"])


def _chat_settings(tokenizer: Any) -> dict[str, Any]:
    templates = tokenizer.chat_template or {}
    if templates and getattr(tokenizer, "sanitize_control_tokens", False):
        raise CompileError("the model's tokenizer sets sanitize_control_tokens, which anyshape does not implement")
    return {
        "templates": templates if isinstance(templates, dict) else {"default": templates},
        "tokens": tokenizer.special_tokens_map,
    }


def _prompt_tokens(tokenizer: Any, prompt: Any) -> list[int]:
    if isinstance(prompt, str):
        return tokenizer(prompt)["input_ids"]
    return tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)


def _generate(model: Any, prompt: list[int], steps: int) -> Any:
    """Greedily, whatever the model's own defaults."""
    ids = torch.tensor([prompt])
    try:
        return model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=steps, min_new_tokens=None, min_length=0,
            do_sample=False, num_beams=1, num_return_sequences=1, stop_strings=None, cache_implementation=None,
            return_dict_in_generate=True, output_logits=True,
        )  # fmt: skip
    except Exception as error:  # the model's code may raise anything
        raise CompileError(
            f"transformers itself cannot generate with this {type(model).__name__}, so a pipeline cannot be compared "
            f"with it: {type(error).__name__}: {error}"
        ) from error


def _calls(model: Any, tokenizer: Any, longest: int | None, samples: Sequence[Any] | None) -> dict[str, list[Any]]:
    """Each sample is a prompt, which the model goes on from for a few tokens."""
    if samples is None:
        samples = [[{"role": "user", "content": text}] for text in _SAMPLES] if tokenizer.chat_template else _SAMPLES
    steps = min(_SAMPLE_STEPS, (longest or 2 * _SAMPLE_STEPS) // 2)
    calls: dict[str, list[Any]] = {"encoder": [], "step": []} if model.config.is_encoder_decoder else {"step": []}
    for index, sample in enumerate(samples):
        is_chat = isinstance(sample, list | tuple) and tokenizer.chat_template
        prompt = _prompt_tokens(tokenizer, sample if is_chat else checked_text(sample, f"samples[{index}]"))
        if not (prompt := prompt[: longest and longest - steps]):
            raise CompileError(f"samples[{index}] is empty; pass prompts like those that the pipeline will get")
        tokens = _generate(model, prompt, steps).sequences[0].tolist()
        if "encoder" in calls:
            calls["encoder"].append((torch.tensor([prompt]),))
            calls["step"].append(step_calls(tokens[:1], tokens[1:], ResultsOf("encoder", index)))
        else:
            calls["step"].append(step_calls(prompt, tokens[len(prompt) :]))
    return calls


def _check(model: Any, tokenizer: Any, longest: int | None, pipeline: Any, is_rounded: bool) -> None:
    job = job_of(pipeline)
    for prompt in (*ODD_TEXTS, _PROBE_CHAT):
        try:
            expected = _prompt_tokens(tokenizer, prompt)
        except Exception:  # it has no template, or one that wants other messages
            continue
        try:
            is_same = job.prompts.tokens(prompt, None, "a probe") == expected
        except InputError as error:
            raise CompileError(f"the pipeline refuses what transformers takes: {error}") from error
        if not is_same:
            raise CompileError(f"the pipeline turns {prompt!r} into other tokens than the model's own tokenizer does")
    if not is_rounded:
        _check_logits(model, _prompt_tokens(tokenizer, QUESTIONS[1]), longest, job)


def _check_logits(model: Any, prompt: list[int], longest: int | None, job: Any) -> None:
    """Each part has been compared with eager. This compares the parts with what `generate` makes of the model."""
    steps = min(_PROBE_STEPS, (longest or 2 * _PROBE_STEPS) // 2)
    prompt = prompt[: longest and longest - steps]
    reference = _generate(model, prompt, steps)
    tokens, count = reference.sequences[0].tolist(), len(reference.logits)
    encoded = job.encoder(torch.tensor([prompt])) if job.encoder else ()
    session = job.step.session()
    for call, expected in zip(step_calls(tokens[:-count], tokens[-count:], *encoded), reference.logits):
        if _logits_differ(session(*call)[0], expected):
            raise CompileError(
                f"a {type(model).__name__} does more in its generate() than step over a cache, so a pipeline's logits "
                "would differ from its own. Compile model.generate with anyshape.compile"
            )
