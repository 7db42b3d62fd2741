"""Real text, photos and speech, cut to the sizes of a workload's calls. Quantisation's error depends on the data.

    work = files.workload("dinov2")
    samples, calls = real_inputs.samples("dinov2", work), real_inputs.calls("dinov2", work)

Each source is split in two, so no paragraph, photo or recording is in both the samples and the calls. All are read
from installed packages:

- Text: the prose of Python's language reference, in the standard library (PSF licence).
- Photos: those of scikit-image, scikit-learn and matplotlib, whose packages credit the photographers.
- Speech: CMU's and LibriVox's recordings in Debian's `pocketsphinx-testdata` (BSD licence, public domain).
"""

import functools
import itertools
import random
import re
import wave
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path
from pydoc_data.topics import topics
from typing import Literal

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from benchmarks.workloads import MINILM, SMOLLM, Workload, padded_tokens

Half = Literal["samples", "calls"]
Call = tuple[Tensor, ...]
Source = Callable[[Half, list[Call]], Iterator[Call]]
"""Gives a call like each of the given ones, from one half of its data."""

MOST_SAMPLES = 16
RECORDINGS = Path("/usr/share/pocketsphinx/test/data")
SAMPLING_RATE = 16000
PHOTOS = {
    "samples": [
        ("skimage", "data/astronaut.png"),
        ("skimage", "data/coffee.png"),
        ("skimage", "data/rocket.jpg"),
        ("sklearn", "datasets/images/flower.jpg"),
    ],
    "calls": [
        ("skimage", "data/chelsea.png"),
        ("skimage", "data/motorcycle_left.png"),
        ("sklearn", "datasets/images/china.jpg"),
        ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
    ],
}
IMAGENET_MEAN, IMAGENET_DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def samples(name: str, work: Workload) -> list[Call]:
    """What a quantiser may look at."""
    return list(SOURCES[name]("samples", work.calls[:MOST_SAMPLES]))


def calls(name: str, work: Workload) -> list[Call]:
    """What it is timed and judged on."""
    return list(SOURCES[name]("calls", work.calls))


def paragraphs(half: Half) -> list[str]:
    """Without code, headings and tables, and without the repeats of topics that contain others."""
    blocks = (block.rstrip() for _, topic in sorted(topics.items()) for block in topic.split("\n\n"))
    prose = (" ".join(block.split()) for block in blocks if re.match(r"[A-Z][a-z]* ", block) and block.endswith("."))
    distinct = list(dict.fromkeys(prose))
    middle = len(distinct) // 2
    return distinct[:middle] if half == "samples" else distinct[middle:]


def running_text(half: Half) -> Tensor:
    """All of the text, as SmolLM2's tokens."""
    return torch.tensor(_tokenizer(SMOLLM)("\n\n".join(paragraphs(half)))["input_ids"])


def passages(model: str, half: Half, like: list[Call]) -> Iterator[Call]:
    """The model's tokens under the masks of `like`. Each row starts at a paragraph of its own."""
    text, first = paragraphs(half), itertools.count()
    for ids, mask in like:
        rows = torch.zeros_like(ids)
        for row, length in zip(rows, mask.sum(1).tolist()):
            passage = " ".join(text[next(first) :])[: 16 * length]
            row[:length] = torch.tensor(_tokenizer(model)(passage, truncation=True, max_length=length)["input_ids"])
        yield rows, mask


def recordings(half: Half) -> list[Path]:
    """Every other one."""
    paths = sorted(RECORDINGS.glob("*/*.wav"))
    if not paths:
        raise SystemExit(f"no recordings in {RECORDINGS}: install Debian's pocketsphinx-testdata")
    return paths[::2] if half == "samples" else paths[1::2]


def speech(half: Half) -> np.ndarray:
    """The recordings end to end, which makes 15 to 20 seconds."""
    pieces = []
    for path in recordings(half):
        with wave.open(str(path)) as recording:
            pieces.append(np.frombuffer(recording.readframes(recording.getnframes()), "<i2"))
    return np.concatenate(pieces).astype(np.float32) / 2**15


@functools.cache
def _tokenizer(model: str) -> transformers.PreTrainedTokenizerBase:
    return transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)


def _prompts(half: Half, like: list[Call]) -> Iterator[Call]:
    stretches = running_text(half).chunk(len(like))
    for (ids, *empty_cache), stretch in zip(like, stretches):
        yield stretch[None, : ids.shape[1]].clone(), *empty_cache


def _seeded_tokens(half: Half, like: list[Call]) -> Iterator[Call]:
    """For a model with seeded weights, to which no text means more than another."""
    torch.manual_seed(random.Random(half).getrandbits(32))
    for _, mask in like:
        yield padded_tokens(mask.sum(1).tolist())


def _photos(half: Half, like: list[Call]) -> Iterator[Call]:
    photos = itertools.cycle(Image.open(resources.files(package) / path) for package, path in PHOTOS[half])
    rng = random.Random(half)
    for (images,) in like:
        count, _, height, width = images.shape
        pixels = np.float32([_crop(next(photos), width, height, rng) for _ in range(count)]) / 255
        yield (torch.from_numpy((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).permute(0, 3, 1, 2).contiguous(),)


def _crop(photo: Image.Image, width: int, height: int, rng: random.Random) -> Image.Image:
    """A random part of the photo, with the right proportions, scaled to the size."""
    zoom = rng.uniform(0.6, 1) * min(photo.width / width, photo.height / height)
    left, top = rng.uniform(0, photo.width - zoom * width), rng.uniform(0, photo.height - zoom * height)
    return photo.convert("RGB").resize((width, height), box=(left, top, left + zoom * width, top + zoom * height))


def _utterances(half: Half, like: list[Call]) -> Iterator[Call]:
    """wav2vec2 takes each with a mean of 0 and a variance of 1."""
    sound = torch.from_numpy(speech(half))
    for place, (noise,) in enumerate(like):
        utterance = sound.roll(-place * len(sound) // len(like))[None, : noise.shape[1]]
        yield ((utterance - utterance.mean()) / utterance.std(),)


def _spectrograms(half: Half, like: list[Call]) -> Iterator[Call]:
    """Clips of different lengths, which the extractor pads with silence to 30 seconds."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny", trust_remote_code=False)
    sound, starts = speech(half), itertools.count(0, 4 * SAMPLING_RATE)
    for (features,) in like:
        clips = [sound[next(starts) :] for _ in features]
        yield (extractor(clips, sampling_rate=SAMPLING_RATE, return_tensors="pt")["input_features"].contiguous(),)


SOURCES: dict[str, Source] = {
    "embed_query": functools.partial(passages, MINILM),
    "embed_batch": functools.partial(passages, MINILM),
    "dinov2": _photos,
    "wav2vec2": _utterances,
    "prefill": _prompts,
    "convnext": _photos,
    "swin": _photos,
    "reranker": _seeded_tokens,
    "tagger": functools.partial(passages, "dslim/bert-base-NER"),
    "whisper_encoder": _spectrograms,
    "resnet50": _photos,
    "mobilenet": _photos,
}
