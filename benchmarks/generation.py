"""`generate`, from text to text: T5 beside CTranslate2, and eight chats together beside one.

T5-small translates real sentences, one a call or all in one list. Both sides search alike: greedily, or with four beams
until four have ended. `tolerance=0.01` is set against CTranslate2's int8, and measured on other sentences than those
that are timed. SmolLM2-135M writes 128 tokens for each chat, and the time includes reading the prompts.
"""

import functools
import itertools
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import ctranslate2
import transformers

import anyshape
from benchmarks import THREADS, real_inputs, results, timing

T5 = "google-t5/t5-small"
PEER = "ctranslate2"
SENTENCES = 8
MOST_TOKENS = 128
TRANSLATIONS = {
    "greedy": ("float32", 1, False),
    "beams": ("float32", 4, False),
    "list": ("float32", 1, True),
    "greedy_integers": ("int8", 1, False),
    "beams_integers": ("int8", 4, False),
    "list_integers": ("int8", 1, True),
}
CHATS = 8


def sentences(half: real_inputs.Half) -> list[str]:
    """The first of each paragraph, if it is 8 to 30 plain words."""
    firsts = (re.match(r"([A-Za-z,]+ ){7,29}[a-z]+\.", paragraph) for paragraph in real_inputs.paragraphs(half))
    return [first[0] for first in firsts if first]


def prompts(half: real_inputs.Half) -> list[str]:
    return [f"translate English to German: {sentence}" for sentence in sentences(half)[:SENTENCES]]


@functools.cache
def open_anyshape(precision: str) -> anyshape.Pipeline:
    budget = {"tolerance": 0.01, "samples": prompts("samples")} if precision == "int8" else {}
    return anyshape.pipeline(T5, threads=THREADS, **budget)


class Peer:
    """As CTranslate2's guide to transformers' models has it."""

    def __init__(self, precision: str) -> None:
        folder = results.CACHE / "t5" / PEER
        if not (folder / "model.bin").exists():
            ctranslate2.converters.TransformersConverter(T5, trust_remote_code=False).convert(str(folder), force=True)
        self._model = ctranslate2.Translator(str(folder), compute_type=precision, intra_threads=THREADS)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(T5, trust_remote_code=False)

    def translate(self, texts: list[str], beams: int) -> list[str]:
        tokenizer = self._tokenizer
        sources = [tokenizer.convert_ids_to_tokens(tokenizer.encode(text)) for text in texts]
        found = self._model.translate_batch(sources, beam_size=beams, max_decoding_length=MOST_TOKENS)
        targets = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in found]
        return [tokenizer.decode(target, skip_special_tokens=True) for target in targets]


def measure_translation(name: str, rounds: int) -> dict:
    precision, beams, is_list = TRANSLATIONS[name]
    texts = prompts("calls")
    search = {"num_beams": beams, "early_stopping": True, "max_new_tokens": MOST_TOKENS}

    def translated(run: Callable[[list[str]], list[str]]) -> list[str]:
        return run(texts) if is_list else [run([text])[0] for text in texts]

    runs = {
        "anyshape": functools.partial(translated, functools.partial(open_anyshape(precision).generate, **search)),
        PEER: functools.partial(translated, functools.partial(Peer(precision).translate, beams=beams)),
    }
    exact = open_anyshape("float32").generate(texts, **search)
    same = {side: sum(map(str.__eq__, run(), exact)) for side, run in runs.items()}
    times = timing.alternate(runs, rounds)
    return {
        "rounds": rounds,
        "sentences": len(texts),
        "milliseconds": {side: 1e3 * statistics.median(each) / len(texts) for side, each in times.items()},
        "same_text_as_float32": same,
        "speed_up": timing.speed_up(times, "anyshape", [PEER]),
    }


def measure_chats(rounds: int) -> dict:
    pipe = anyshape.pipeline(real_inputs.SMOLLM, threads=THREADS)
    generate = functools.partial(pipe.generate, min_new_tokens=MOST_TOKENS, max_new_tokens=MOST_TOKENS)
    # More questions than the pipeline keeps caches of, so that only the system prompt is reused.
    questions = itertools.cycle(sentences("samples") + sentences("calls"))

    def chats(count: int) -> list[list[dict[str, str]]]:
        return [[{"role": "user", "content": f"Explain this: {next(questions)}"}] for _ in range(count)]

    with ThreadPoolExecutor(CHATS) as pool:
        runs = {
            "one": lambda: generate(chats(1)),
            "list": lambda: generate(chats(CHATS)),
            "threads": lambda: list(pool.map(generate, chats(CHATS))),
        }
        runs["list"]()
        times = timing.alternate(runs, rounds)
    per_token = {side: [time / (1 if side == "one" else CHATS) / MOST_TOKENS for time in times[side]] for side in times}
    return {
        "rounds": rounds,
        "chats": CHATS,
        "tokens_a_second": {side: 1 / statistics.median(each) for side, each in per_token.items()},
        "speed_up": {side: timing.speed_up(per_token, side, ["one"]) for side in ("list", "threads")},
    }


def measure(name: str, rounds: int) -> dict:
    return measure_chats(rounds) if name == "chats" else measure_translation(name, rounds)


def show(name: str, row: dict) -> None:
    if name == "chats":
        rates = ", ".join(f"{side} {rate:.0f}" for side, rate in row["tokens_a_second"].items())
        gains = ", ".join(f"{gain:.2f}x" for gain in row["speed_up"].values())
        print(f"{name}: {rates} tokens a second -> {gains}", flush=True)
        return
    sides = (
        f"{side} {time:.0f} ms a sentence ({row['same_text_as_float32'][side]} of {row['sentences']} as float32)"
        for side, time in row["milliseconds"].items()
    )
    print(f"{name}: {', '.join(sides)} -> {row['speed_up']:.2f}x", flush=True)


if __name__ == "__main__":
    results.main(__doc__, "generation", [*TRANSLATIONS, "chats"], measure, show, rounds=5)
