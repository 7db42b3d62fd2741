"""`transcribe` with Whisper-tiny beside CTranslate2, from a sound file to its text.

Both sides run the encoder once, detect the language, and search alike: greedily, or with five beams until five have
ended. `tolerance=0.01` is set against CTranslate2's int8, and measured on other recordings than those that are timed.
Short recordings and a long one are timed apart, since the encoder takes as long for any, and the decoder does not.
"""

import functools
import statistics
from pathlib import Path

import ctranslate2
import numpy as np
import soundfile
import torch
import transformers

import anyshape
from benchmarks import THREADS, files, real_inputs, results, timing

MODEL = "openai/whisper-tiny"
PEER = "ctranslate2"
ROWS = {
    "greedy": ("float32", 1),
    "beams": ("float32", 5),
    "greedy_integers": ("int8", 1),
    "beams_integers": ("int8", 5),
}


def recordings(half: real_inputs.Half) -> list[Path]:
    """Five of one to seven seconds, and all of those end to end."""
    joined = results.CACHE / f"speech-{half}.wav"
    joined.parent.mkdir(exist_ok=True)
    soundfile.write(joined, real_inputs.speech(half), real_inputs.SAMPLING_RATE)
    return [*real_inputs.recordings(half), joined]


@functools.cache
def open_anyshape(precision: str) -> anyshape.Pipeline:
    budget = {"tolerance": 0.01, "samples": recordings("samples")} if precision == "int8" else {}
    return anyshape.pipeline(MODEL, threads=THREADS, **budget)


class Peer:
    """As CTranslate2's guide has it, but for the second pass of the encoder that detecting the language takes there."""

    def __init__(self, precision: str) -> None:
        converter = ctranslate2.converters.TransformersConverter(MODEL, trust_remote_code=False)
        folder = files.cached("whisper_encoder", PEER, "", lambda path: converter.convert(str(path)))
        self._model = ctranslate2.models.Whisper(str(folder), compute_type=precision, intra_threads=THREADS)
        self._processor = transformers.WhisperProcessor.from_pretrained(MODEL, trust_remote_code=False)
        torch.set_num_threads(1)  # or the feature extractor's threads spin against the encoder's

    def transcribe(self, path: Path, beams: int) -> str:
        sound, rate = soundfile.read(path, dtype="float32")
        features = self._processor(sound, sampling_rate=rate, return_tensors="np").input_features
        encoded = self._model.encode(ctranslate2.StorageView.from_array(np.ascontiguousarray(features)))
        (language, _), *_ = self._model.detect_language(encoded)[0]
        prompt = ["<|startoftranscript|>", language, "<|transcribe|>", "<|notimestamps|>"]
        (result,) = self._model.generate(encoded, [prompt], beam_size=beams)
        return self._processor.decode(result.sequences_ids[0])


def measure(name: str, rounds: int) -> dict:
    precision, beams = ROWS[name]
    paths = recordings("calls")
    search = {"num_beams": beams, "early_stopping": True}
    runs = {
        "anyshape": functools.partial(open_anyshape(precision).transcribe, **search),
        PEER: functools.partial(Peer(precision).transcribe, beams=beams),
    }
    exact = open_anyshape("float32").transcribe(paths, **search)
    same = {side: sum(run(path) == text for path, text in zip(paths, exact)) for side, run in runs.items()}
    row = {"rounds": rounds, "recordings": len(paths), "same_text_as_float32": same, "lengths": {}}
    for length, chosen in {"short": paths[:-1], "long": paths[-1:]}.items():
        passes = {side: timing.stream(run, [(path,) for path in chosen]) for side, run in runs.items()}
        times = timing.alternate(passes, rounds)
        row["lengths"][length] = {
            "seconds_of_speech": statistics.fmean(soundfile.info(path).duration for path in chosen),
            "milliseconds": {side: 1e3 * statistics.median(each) / len(chosen) for side, each in times.items()},
            "speed_up": timing.speed_up(times, "anyshape", [PEER]),
        }
    return row


def show(name: str, row: dict) -> None:
    same = ", ".join(f"{side} {count}" for side, count in row["same_text_as_float32"].items())
    print(f"{name}: of {row['recordings']} texts, as in float32: {same}")
    for figures in row["lengths"].values():
        times = ", ".join(f"{side} {time:.0f} ms" for side, time in figures["milliseconds"].items())
        print(f"  {figures['seconds_of_speech']:.0f} s of speech: {times} -> {figures['speed_up']:.2f}x", flush=True)


if __name__ == "__main__":
    results.main(__doc__, "speech", ROWS, measure, show, rounds=3)
