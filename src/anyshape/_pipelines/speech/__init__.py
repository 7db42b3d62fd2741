"""`transcribe`: sound in, text out."""

from __future__ import annotations

from typing import Any

from anyshape._errors import InputError
from anyshape._pipelines.bundle import Bundle
from anyshape._pipelines.inputs import checked_items
from anyshape._pipelines.speech.ctc import CtcRecognizer
from anyshape._pipelines.speech.sound import is_one_sound, read_sound
from anyshape._pipelines.speech.whisper import WhisperRecognizer

_RECOGNIZERS: dict[str, type[CtcRecognizer | WhisperRecognizer]] = {"ctc": CtcRecognizer, "whisper": WhisperRecognizer}


class Speech:
    def __init__(self, bundle: Bundle) -> None:
        self._rate = bundle.settings["sampling_rate"]
        self._recognizer = _RECOGNIZERS[bundle.settings["kind"]](bundle)

    def transcribe(self, sounds: Any, sampling_rate: object, options: dict[str, Any]) -> str | list[str]:
        if options.pop("return_timestamps", None):
            raise InputError("return_timestamps is not supported: transcribe gives only text, at any length")
        transcribe = self._recognizer.with_options(options)

        def text_of(sound: Any, name: str) -> str:
            return transcribe(read_sound(sound, name, self._rate, sampling_rate), name)

        if is_one_sound(sounds):
            return text_of(sounds, "sound")
        listed = checked_items(sounds, "sound", "a recording or a list of them")
        return [text_of(sound, f"sound[{place}]") for place, sound in enumerate(listed)]


def open_job(bundle: Bundle) -> Speech:
    return Speech(bundle)
