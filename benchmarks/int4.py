"""SmolLM2-135M with `weights="int4"` and its cache as state, beside llama.cpp's Q4_0.

Prints tokens a second, the size of each file, and the mean KL divergence from the float model on real text.
"""

import functools
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from benchmarks import contest, files, real_inputs, results, timing
from benchmarks.runners import open_anyshape

WORKLOAD = "decode"
PEER = "llama.cpp"
OPTIONS = {
    "int4": {"weights": "int4"},
    "int4_float16_cache": {"weights": "int4", "state_dtype": "float16"},
    "int8": {"weights": "int8"},
    "lossless": {},
}
SHORT_CONTEXT, LONG_CONTEXT, MOST_CONTEXT = 32, 4096, 7168
STEPS = 64
"""The tokens that a round decodes."""
CHUNK = 512
"""The most tokens in one call, which is llama.cpp's default too."""
STRETCHES = 4
"""The divergence is taken over this many stretches of `CHUNK` tokens."""


class Decoder(Protocol):
    def __call__(self, tokens: np.ndarray, /) -> np.ndarray: ...
    def reset(self) -> None: ...


def model_file(name: str) -> Path:
    if name == PEER:
        from benchmarks import llama

        return llama.q4_0_file(WORKLOAD)
    state = {place: place for place in range(1, len(files.workload(WORKLOAD).example))}
    bounds = {"s": (1, CHUNK), "p": (0, MOST_CONTEXT)}
    return files.anyshape_file(WORKLOAD, f"decoder-{name}", state=state, bounds=bounds, **OPTIONS[name])


def open_decoders(name: str) -> dict[str, Decoder]:
    """llama.cpp runs with and without flash attention, and each of its figures is the better one."""
    if name != PEER:
        return {name: open_anyshape(model_file(name))}
    from benchmarks import llama

    print(f"{PEER} is built with {', '.join(llama.features())}", flush=True)
    settings = {"plain attention": False, "flash attention": True}
    return {label: llama.Decoder(model_file(name), MOST_CONTEXT, flash) for label, flash in settings.items()}


def divergences(decoders: Mapping[str, Decoder], text: torch.Tensor) -> dict[str, float]:
    """The mean KL divergence of the next token's distribution from that of float32 eager, in nats.

    The start of each stretch is read as a prompt, and the rest token by token, so the cache's type counts too.
    """
    float_model = contest.eager(files.workload(WORKLOAD).model.lm, threads=1)
    by_token: dict[str, list[float]] = {label: [] for label in decoders}
    for part in text.chunk(STRETCHES):
        stretch = part[None, :CHUNK]
        expected = float_model(stretch).logits[0, SHORT_CONTEXT - 1 :]
        calls = np.split(stretch.numpy(), range(SHORT_CONTEXT, CHUNK), axis=1)
        for label, decoder in decoders.items():
            decoder.reset()
            logits = torch.from_numpy(np.stack([decoder(tokens).flatten() for tokens in calls]))
            by_token[label] += [_divergence(*pair) for pair in zip(expected, logits, strict=True)]
    return {label: statistics.fmean(values) for label, values in by_token.items()}


def _divergence(expected_logits: torch.Tensor, logits: torch.Tensor) -> float:
    expected, got = expected_logits.double().log_softmax(0), logits.double().log_softmax(0)
    return float((expected.exp() * (expected - got)).sum())


def seconds_a_token(decoders: Mapping[str, Decoder], text: np.ndarray, rounds: int) -> dict[str, timing.Times]:
    """By task. All decoders read the same tokens, and none samples."""

    def start(decoder: Decoder, context: int) -> None:
        decoder.reset()
        for first in range(0, context, CHUNK):
            decoder(text[None, first : min(first + CHUNK, context)])

    def alternate(calls: list[np.ndarray], context: int | None) -> timing.Times:
        """Each round starts from `context` tokens, or else carries on from the last. An extra round warms up."""
        passes = {label: timing.stream(decoder, [(x,) for x in calls]) for label, decoder in decoders.items()}
        starts = {label: functools.partial(start, decoder, context) for label, decoder in decoders.items()}
        times = timing.alternate(passes, 1 + rounds, None if context is None else starts)
        tokens = sum(call.size for call in calls)
        return {label: [seconds / tokens for seconds in each[1:]] for label, each in times.items()}

    steps = np.split(text[None, -STEPS:], STEPS, axis=1)
    times = {"decoding": alternate(steps, SHORT_CONTEXT)}
    for decoder in decoders.values():
        start(decoder, LONG_CONTEXT - STEPS)  # only once, since it takes far longer than a round
    times[f"decoding at {LONG_CONTEXT:,}"] = alternate(steps, None)
    return times | {f"prompt of {length}": alternate([text[None, :length]], 0) for length in (128, 512)}


def measure(names: list[str], rounds: int) -> dict[str, dict]:
    variants = {name: open_decoders(name) for name in names}
    decoders = {label: decoder for each in variants.values() for label, decoder in each.items()}
    text = real_inputs.running_text("calls")
    divergence, tasks = divergences(decoders, text), seconds_a_token(decoders, text.numpy(), rounds)
    rows = {}
    for name, labels in variants.items():
        row = rows[name] = {"rounds": rounds, "tokens_per_second": {}, "speed_up": {}, "form": {}}
        for task, times in tasks.items():
            seconds, row["form"][task] = min((statistics.median(times[label]), label) for label in labels)
            row["tokens_per_second"][task] = 1 / seconds
            if name != PEER and PEER in variants:
                row["speed_up"][task] = timing.speed_up(times, name, variants[PEER])
        row["divergence"] = min(divergence[label] for label in labels)
        row["megabytes"] = model_file(name).stat().st_size / 1e6
    return rows


def show(name: str, row: dict) -> None:
    print(f"{name}: {row['megabytes']:.0f} MB, KL divergence {row['divergence']:.4g}")
    for task, speed in row["tokens_per_second"].items():
        ratio = f" -> {row['speed_up'][task]:.2f}x" if task in row["speed_up"] else ""
        print(f"  {task}: {speed:.1f} tokens/s" + (f" ({row['form'][task]})" if name == PEER else ratio), flush=True)


def main() -> None:
    parser = results.command_line(__doc__, [*OPTIONS, PEER], rounds=5)
    parser.add_argument(
        "--tune", action="store_true", help="only the divergence, and on other text than the table's, for tuning"
    )
    options = parser.parse_args()
    if options.tune:
        for name in options.names:
            divergence = min(divergences(open_decoders(name), real_inputs.running_text("samples")).values())
            print(f"{name}: {model_file(name).stat().st_size / 1e6:.1f} MB, KL divergence {divergence:.4g}", flush=True)
        return
    for name, row in measure(options.names, options.rounds).items():
        show(name, row)
        if options.save:
            results.store("int4", name, row)


if __name__ == "__main__":
    main()
