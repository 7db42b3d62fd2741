"""The workloads that speed is judged on: real models, each fed a seeded stream of changing shapes.

    work = WORKLOADS["embed_query"]()
    work.model(*work.calls[0])

`shapes` and `bounds` are as `anyshape.compile` takes them. Weights come from the Hugging Face hub,
except for `tiny` and `pose`, whose weights are seeded. Needs torch and transformers.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
import transformers
from torch import Tensor, nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Workload:
    model: nn.Module
    shapes: list[str]
    bounds: dict[str, tuple[int, int]]
    example: tuple[Tensor, ...]
    calls: list[tuple[Tensor, ...]]


WORKLOADS: dict[str, Callable[[], Workload]] = {}


def workload(build: Callable[[random.Random], Workload]) -> Callable[[], Workload]:
    def seeded() -> Workload:
        torch.manual_seed(0)
        work = build(random.Random(0))
        work.model.eval().requires_grad_(False)
        return work

    WORKLOADS[build.__name__] = seeded
    return seeded


class Field(nn.Module):
    """One field of a transformers model's output."""

    def __init__(self, inner: nn.Module, field: str) -> None:
        super().__init__()
        self.inner, self.field = inner, field

    def forward(self, x: Tensor) -> Tensor:
        return getattr(self.inner(x), self.field)


class SentenceEmbedder(nn.Module):
    """Encoder, masked mean and normalisation: the usual sentence-embedding recipe."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(MINILM, trust_remote_code=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        hidden = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weight = mask.unsqueeze(-1).to(hidden.dtype)
        mean = (hidden * weight).sum(1) / weight.sum(1).clamp(min=1e-9)
        return nn.functional.normalize(mean, dim=-1)


class DecodeStep(nn.Module):
    """A causal language model with its key-value cache as plain inputs and outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.lm = transformers.AutoModelForCausalLM.from_pretrained(
            SMOLLM, dtype=torch.float32, trust_remote_code=False
        )

    def forward(self, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.lm(input_ids=ids, past_key_values=cache, logits_to_keep=1).logits
        return (logits, *(t for layer in cache.layers for t in (layer.keys, layer.values)))


class PoseNet(nn.Module):
    """OpenPose's structure: a VGG trunk, then two stages that predict limb fields and heat maps."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            *self.convs([3, 64, 64], 3), nn.MaxPool2d(2),
            *self.convs([64, 128, 128], 3), nn.MaxPool2d(2),
            *self.convs([128, 256, 256, 256, 256], 3), nn.MaxPool2d(2),
            *self.convs([256, 512, 512, 256, 128], 3),
        )  # fmt: skip
        self.first = nn.ModuleList(self.head([128] * 4, 3, maps) for maps in (38, 19))
        self.second = nn.ModuleList(self.head([185] + [128] * 5, 7, maps) for maps in (38, 19))
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d):
                nn.init.kaiming_normal_(conv.weight)

    @staticmethod
    def convs(widths: list[int], size: int) -> list[nn.Module]:
        pairs = pairwise(widths)
        return [m for i, o in pairs for m in (nn.Conv2d(i, o, size, padding=size // 2), nn.ReLU())]

    def head(self, widths: list[int], size: int, maps: int) -> nn.Module:
        return nn.Sequential(*self.convs(widths, size), nn.Conv2d(128, maps, 1))

    def forward(self, image: Tensor) -> Tensor:
        features = self.trunk(image)
        joined = torch.cat([*(head(features) for head in self.first), features], 1)
        return torch.cat([head(joined) for head in self.second], 1)


def padded_tokens(lengths: list[int]) -> tuple[Tensor, Tensor]:
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return torch.randint(1000, 20000, mask.shape) * mask, mask


def embedder(batches: list[list[int]]) -> Workload:
    calls = [padded_tokens(lengths) for lengths in batches]
    bounds = {"b": (1, 64), "s": (1, 512)}
    return Workload(SentenceEmbedder(), ["b s", "b s"], bounds, padded_tokens([9, 13, 5]), calls)


def vision(model: nn.Module, sizes: list[tuple[int, int, int]]) -> Workload:
    calls = [(torch.randn(b, 3, h, w),) for b, h, w in sizes]
    bounds = {"b": (1, 16), "h": (64, 1024), "w": (64, 1024)}
    return Workload(model, ["b 3 h w"], bounds, (torch.randn(2, 3, 168, 196),), calls)


def decoder(steps: list[tuple[int, int]]) -> Workload:
    def call(new: int, past: int) -> tuple[Tensor, ...]:
        return torch.randint(100, 40000, (1, new)), *(torch.randn(1, 3, past, 64) for _ in range(60))

    shapes = ["1 s"] + ["1 3 p 64"] * 60
    bounds = {"s": (1, 1024), "p": (0, 2048)}
    return Workload(DecodeStep(), shapes, bounds, call(5, 7), [call(*step) for step in steps])


@workload
def tiny(rng: random.Random) -> Workload:
    """A small ranking MLP: the cost of a call itself."""
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 8), nn.Softmax(-1))
    calls = [(torch.randn(rng.randint(1, 16), 32),) for _ in range(2000)]
    return Workload(model, ["b 32"], {"b": (1, 4096)}, (torch.randn(5, 32),), calls)


@workload
def embed_query(rng: random.Random) -> Workload:
    """Search queries, one at a time."""
    return embedder([[rng.randint(4, 48)] for _ in range(100)])


@workload
def embed_batch(rng: random.Random) -> Workload:
    """Passages of log-normal length, each batch padded to its longest."""

    def length() -> int:
        return min(256, 4 + int(rng.lognormvariate(3.6, 0.6)))

    return embedder([[length() for _ in range(rng.randint(4, 24))] for _ in range(5)])


@workload
def resnet50(rng: random.Random) -> Workload:
    """Photos at their own size, in batches of changing size."""
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", trust_remote_code=False)
    sizes = [(rng.choice([1, 1, 2, 4]), rng.randint(160, 320), rng.randint(160, 320)) for _ in range(8)]
    return vision(Field(model, "logits"), sizes)


@workload
def pose(rng: random.Random) -> Workload:
    """One frame at several scales."""
    return vision(PoseNet(), [(1, h, rng.randint(h, 2 * h)) for h in (92, 138, 184)])


@workload
def dinov2(rng: random.Random) -> Workload:
    """A vision transformer whose position table is resampled to each image's size."""
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", trust_remote_code=False)
    sizes = [(1, 14 * rng.randint(10, 24), 14 * rng.randint(10, 24)) for _ in range(6)]
    return vision(Field(model, "pooler_output"), sizes)


@workload
def wav2vec2(rng: random.Random) -> Workload:
    """Utterances of one to five seconds."""
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h", trust_remote_code=False)
    calls = [(torch.randn(1, rng.randint(16000, 80000)),) for _ in range(3)]
    bounds = {"n": (800, 480000)}
    return Workload(Field(model, "logits"), ["1 n"], bounds, (torch.randn(1, 20000),), calls)


@workload
def prefill(rng: random.Random) -> Workload:
    """Prompts into an empty cache."""
    return decoder([(rng.randint(16, 160), 0) for _ in range(4)])


@workload
def decode(rng: random.Random) -> Workload:
    """One token at a time onto a growing cache."""
    return decoder([(1, past) for past in range(200, 232)])
