"""What sentence-transformers does after the model: pooling, dense layers and norms, read from their saved form."""

from __future__ import annotations

import pkgutil
import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import safetensors.torch
import torch

from anyshape._compiler.frontends.hub.checkpoint import Checkpoint, CheckpointError
from anyshape._compiler.frontends.torch.capture import interpreted
from anyshape._errors import CompileError

TOKENS, SENTENCE = "token_embeddings", "sentence_embedding"

# Older files have a flag for each mode, and their results are joined in this order.
_MODE_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ROUTING = ("module_input_name", "module_output_name")


class Pooling(torch.nn.Module):
    """Padding is on the right. Each mode is in a form that the compiler can prove to ignore it."""

    source, target = TOKENS, SENTENCE

    def __init__(self, modes: Sequence[str], includes_prompt: bool = True) -> None:
        super().__init__()
        self.modes, self.includes_prompt = modes, includes_prompt

    @interpreted
    def forward(self, tokens: torch.Tensor, mask: torch.Tensor, prompt_length: torch.Tensor) -> torch.Tensor:
        real = mask[:, :, None] != 0
        places = torch.arange(mask.shape[1])[None, :, None]
        kept = real if self.includes_prompt else real & (places >= prompt_length)
        length = mask.sum(1)[:, None, None]
        pooled = []
        for mode in self.modes:
            if mode == "cls" and self.includes_prompt:
                pooled.append(tokens[:, 0])
            elif mode == "cls":
                first = torch.where(prompt_length < length, prompt_length, 0)
                pooled.append(torch.where(real & (places == first), tokens, 0).sum(1))
            elif mode == "lasttoken":
                pooled.append(torch.where(kept & (places == length - 1), tokens, 0).sum(1))
            elif mode == "max":
                pooled.append(torch.where(kept, tokens, -torch.inf).amax(1))
            else:
                weights = torch.where(kept, places + 1.0 if mode == "weightedmean" else 1.0, 0)
                total = weights.sum(1).clamp(min=1e-9)
                pooled.append((tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total))
        return torch.cat(pooled, 1)


class _Step(torch.nn.Module):
    """Reads the feature named `source`, and writes `target`."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.source = config.get("module_input_name", SENTENCE)
        self.target = config.get("module_output_name") or self.source


class _Dense(_Step):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        widths = config["in_features"], config["out_features"]
        self.linear = torch.nn.Linear(*widths, bias=config.get("bias", True))
        self.activation_function = activation(config.get("activation_function", "torch.nn.Tanh"))
        self.residual: torch.nn.Module | None = None
        if config.get("use_residual"):
            self.residual = torch.nn.Identity() if widths[0] == widths[1] else torch.nn.Linear(*widths, bias=False)

    @interpreted
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result = self.activation_function(self.linear(x))
        return result if self.residual is None else result + self.residual(x)


class _LayerNorm(_Step):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.norm = torch.nn.LayerNorm(config["dimension"])

    @interpreted
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.norm(x)


class _Normalize(_Step):
    @interpreted
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(x, dim=-1)


class Head(torch.nn.Module):
    """Takes the feature that the model gives through the steps, and applies `last` to the `wanted` one."""

    def __init__(self, given: str, steps: Sequence[Any], wanted: str, last: torch.nn.Module | None = None) -> None:
        super().__init__()
        known = {given}
        for step in steps:
            if step.source not in known:
                raise CompileError(f"modules.json has a module that reads '{step.source}', which none before it gives")
            known.add(step.target)
        if wanted not in known:
            raise CompileError(f"no module in modules.json gives '{wanted}', so the model is for another task")
        self.given, self.wanted = given, wanted
        self.steps: Any = torch.nn.ModuleList(steps)
        self.last = last or torch.nn.Identity()

    @interpreted
    def forward(self, result: torch.Tensor, mask: torch.Tensor, prompt_length: torch.Tensor) -> torch.Tensor:
        features = {self.given: result}
        for step in self.steps:
            x = features[step.source]
            features[step.target] = step(x, mask, prompt_length) if isinstance(step, Pooling) else step(x)
        return self.last(features[self.wanted])


def activation(path: object) -> torch.nn.Module:
    """From a name such as `torch.nn.modules.activation.Tanh`. Nothing but torch's layers is imported."""
    try:
        if isinstance(path, str) and path.startswith("torch.nn."):
            kind = pkgutil.resolve_name(path)
            if issubclass(kind, torch.nn.Module):
                return kind()
    except (AttributeError, ImportError, TypeError, ValueError):
        pass
    raise CompileError(f"the model's activation function is {path!r:.80}, and only those of torch.nn are supported")


def refuse_others(config: Mapping[str, Any], known: Sequence[str], file: str) -> None:
    for key, value in config.items():
        if key not in known and value not in (None, {}, []):
            raise CompileError(f"{file} sets '{key}' to {value!r:.80}, which pipelines do not support")


def _pooling(config: Mapping[str, Any]) -> Pooling:
    flagged = [mode for mode, flag in _MODE_FLAGS.items() if config.get(flag)]
    stated = config.get("pooling_mode") or flagged or "mean"
    modes = [stated] if isinstance(stated, str) else stated
    for mode in modes:
        if mode not in _MODE_FLAGS:
            raise CompileError(f"the model pools by {mode!r:.80}, and pipelines only by {', '.join(_MODE_FLAGS)}")
    return Pooling(modes, config.get("include_prompt", True))


_STEPS: dict[str, tuple[Callable[[Mapping[str, Any]], torch.nn.Module], tuple[str, ...]]] = {
    "Pooling": (
        _pooling,
        ("embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt", *_MODE_FLAGS.values()),
    ),
    "Dense": (_Dense, ("in_features", "out_features", "bias", "activation_function", "use_residual", *_ROUTING)),
    "LayerNorm": (_LayerNorm, ("dimension",)),
    "Normalize": (_Normalize, _ROUTING),
}
"""How to build each, and the keys of its configuration."""

STEP_KINDS = tuple(_STEPS)


def read_step(checkpoint: Checkpoint, kind: str, folder: str) -> torch.nn.Module:
    build, keys = _STEPS[kind]
    file = posixpath.join(folder, "config.json")
    config = checkpoint.read_json(file)
    if config is None and kind != "Normalize":
        raise CheckpointError(f"'{checkpoint.name}' lacks the file {file}, which its modules.json calls for")
    refuse_others(config or {}, keys, file)
    try:
        step = build(config or {})
        if step.state_dict():
            step.load_state_dict(_weights(checkpoint, folder))
    except (KeyError, RuntimeError, TypeError, safetensors.SafetensorError) as error:
        raise CheckpointError(f"'{checkpoint.name}' has a broken {kind} module in {folder}: {error!r}") from error
    return step.requires_grad_(False)


def _weights(checkpoint: Checkpoint, folder: str) -> dict[str, torch.Tensor]:
    if path := checkpoint.file(posixpath.join(folder, "model.safetensors")):
        return safetensors.torch.load_file(path)
    if path := checkpoint.file(posixpath.join(folder, "pytorch_model.bin")):
        return torch.load(path, map_location="cpu", weights_only=True)
    raise CheckpointError(f"'{checkpoint.name}' lacks the file {folder}/model.safetensors")
