"""The blueprint of a model that gives one row for each text, which `_pipelines/text_model.py` runs."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from anyshape._comparing import AS_A_SHARE
from anyshape._compiler.frontends.hub.blueprint import Blueprint, Part
from anyshape._compiler.frontends.hub.checking import job_of, require_same
from anyshape._compiler.frontends.hub.checkpoint import Checkpoint
from anyshape._compiler.frontends.hub.pretrained import load_pretrained
from anyshape._compiler.frontends.hub.texts import ODD_TEXTS, PASSAGES, QUESTIONS
from anyshape._compiler.frontends.hub.tokenizer import export_tokenizer
from anyshape._compiler.frontends.torch.capture import interpreted
from anyshape._errors import CompileError
from anyshape._pipelines.text_model import Text, prompt_length

_PART = "model"
_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_UNLIMITED = 10**9  # a tokenizer without a limit states a huge one
_MOST_PROBE_WORDS = 10_000
_SCORES_TOGETHER = 8
_ROUNDING = 2e-5  # of the largest result: padding that changes a row by more has reached it


class Network(torch.nn.Module):
    """Calls a model of transformers as its tokenizer would, and hands one of its results to `head`."""

    def __init__(self, model: Any, tokenizer: Any, result: str, head: torch.nn.Module | None = None) -> None:
        super().__init__()
        self.model, self.result, self.head = model, result, head
        taken = inspect.signature(model.forward).parameters
        self.inputs = [name for name in _INPUTS if name in tokenizer("a") and name in taken]
        self.options = {"use_cache": False} if "use_cache" in taken else {}

    @interpreted
    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor,
        prompt_length: torch.Tensor,
    ) -> torch.Tensor:
        given = dict(zip(_INPUTS, (input_ids, attention_mask, token_type_ids)))
        results = self.model(**{name: given[name] for name in self.inputs}, **self.options, return_dict=True)
        result = getattr(results, self.result)
        return result if self.head is None else self.head(result, attention_mask, prompt_length)


def load_network(
    checkpoint: Checkpoint, scope: ExitStack, kind: Any, tokenizer: Any, result: str, head: Any = None
) -> Network:
    def call(model: Any) -> torch.Tensor:
        return Network(model, tokenizer, result)(*_Tokens(tokenizer, None, "").of([QUESTIONS[0]]))

    return Network(load_pretrained(checkpoint, call, scope, kind), tokenizer, result, head).eval()


def length_limit(tokenizer: Any, config: Any, stated: int | None = None) -> int | None:
    """In tokens. A limit that sentence-transformers' files have `stated` comes before all others."""
    limit = stated or min(tokenizer.model_max_length, _positions(config) or _UNLIMITED)
    return int(limit) if limit < _UNLIMITED else None


def text_blueprint(
    network: Network,
    tokenizer: Any,
    longest: int | None,
    settings: dict[str, Any],
    read_sample: Callable[[Any, str], Text],
    defaults: Sequence[Any],
    prompt: str = "",
) -> Blueprint:
    """`read_sample` checks one of the user's samples, or of `defaults`, under a name. It gets `prompt` before it."""
    tokens = _Tokens(tokenizer, longest, prompt)
    config = network.model.config.get_text_config()
    probes = [read_sample(sample, "a probe") for sample in defaults]
    # A decoder's classifier finds the last token by this id, and RoBERTa counts positions by it.
    padding = getattr(config, "pad_token_id", None) or 0
    unequal = [max(probes, key=lambda text: len(str(text))), "a"]
    pads = _ignores_padding(network, tokens, unequal, padding)
    example = tokens.of(unequal if pads else unequal[:1], padding)
    dims = "b s" if pads else "1 s"
    fits = longest is not None and longest <= (_positions(config) or longest)
    part = Part(network, example, shapes=[dims, dims, dims, "1"], bounds={"s": (1, longest if fits else None)})
    width = network(*example).shape[1]
    text_settings = {
        "width": width,
        "longest": longest,
        "truncation_side": tokenizer.truncation_side,
        "padding": padding if pads else None,
        "special_ids": sorted(tokenizer.all_special_ids),
    }

    def calls(samples: Sequence[Any] | None) -> dict[str, list[Any]]:
        texts = probes if samples is None else [read_sample(x, f"samples[{i}]") for i, x in enumerate(samples)]
        # The relative error of a single score says little, since the score may be near 0.
        count = _SCORES_TOGETHER if pads and width < _SCORES_TOGETHER else 1
        return {_PART: [tokens.of(texts[at : at + count], padding) for at in range(0, len(texts), count)]}

    def check(pipeline: Any, is_rounded: bool) -> None:
        model = job_of(pipeline).model
        _check_tokens(model, tokens)
        if not is_rounded:
            got = model.rows(map(tokens.prompted, probes[:4]), "probe {}", model.prompt_length(prompt))
            require_same(got, torch.cat([network(*tokens.of([text])) for text in probes[:4]]))

    tokenizer_settings, attachments = export_tokenizer(tokenizer)
    return Blueprint({_PART: part}, settings | tokenizer_settings | {"text": text_settings}, calls, check, attachments)


@dataclass(frozen=True)
class _Tokens:
    """What transformers' own tokenizer makes of texts."""

    tokenizer: Any
    longest: int | None
    prompt: str

    def prompted(self, text: Text) -> Text:
        return self.prompt + text if isinstance(text, str) else (self.prompt + text[0], text[1])

    def encoded(self, texts: Sequence[Text]) -> Any:
        cut = {} if self.longest is None else {"truncation": True, "max_length": self.longest}
        return self.tokenizer(list(texts), return_attention_mask=True, return_token_type_ids=True, **cut)

    def of(self, texts: Sequence[Text], padding: int = 0) -> tuple[torch.Tensor, ...]:
        """The arguments of a `Network`."""
        encoded = self.encoded([self.prompted(text) for text in texts])
        padded = [
            torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in encoded[name]], True, fill)
            for name, fill in zip(_INPUTS, (padding, 0, 0))
        ]
        ids = self.encoded([self.prompt])["input_ids"][0] if self.prompt else []
        return (*padded, torch.tensor([prompt_length(ids, self.tokenizer.all_special_ids)]))


def _positions(config: Any) -> int | None:
    positions = getattr(config, "max_position_embeddings", None)
    return positions if isinstance(positions, int) and positions > 0 else None


def _ignores_padding(network: Network, tokens: _Tokens, texts: Sequence[Text], padding: int) -> bool:
    """FNet has no mask, ConvBERT's convolutions read past it, and GPT-2's classifier may have no token to pad with."""
    alone = torch.cat([network(*tokens.of([text])) for text in texts]).numpy()
    try:
        together = network(*tokens.of(texts, padding)).numpy()
    except (IndexError, RuntimeError, ValueError):
        return False
    return AS_A_SHARE.difference({"rows": together}, {"rows": alone}).error <= _ROUNDING


def _check_tokens(model: Any, tokens: _Tokens) -> None:
    words = itertools.islice(itertools.cycle(" ".join(PASSAGES).split()), min(tokens.longest or 0, _MOST_PROBE_WORDS))
    long = " ".join(words)
    texts: list[Text] = [*ODD_TEXTS, long, *zip(QUESTIONS, ODD_TEXTS), ("a", long), (long, long), (f"a {long}", long)]
    wanted = tokens.encoded(texts)
    for text, got, ids, types in zip(texts, model.tokenize(texts), wanted["input_ids"], wanted["token_type_ids"]):
        if (got.ids, got.types) != (ids, types):
            raise CompileError(
                f"a {type(tokens.tokenizer).__name__} does work in Python that cannot go into a file: it gives other "
                f"tokens for {text!r:.60}. Compile the model with anyshape.compile, and call the tokenizer yourself"
            )
