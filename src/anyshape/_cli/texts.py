"""Reads the texts that a command line gives to a pipeline, as words or in files."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anyshape._cli.terminal import Mistake

_TEXT_SUFFIXES = (".txt", ".text", ".md")
# Read line by line, these would give a header, quotes or markup to the model.
_STRUCTURED_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".html", ".xml", ".rtf")
_BINARY_SUFFIXES = (".npy", ".npz", ".pdf", ".docx", ".xlsx", ".jpg", ".jpeg", ".png", ".wav", ".mp3", ".flac", ".ogg")
_PATH = r"(\.{0,2}|~|[A-Za-z]:)[/\\]\S+" if sys.platform == "win32" else r"(\.{0,2}|~)/\S+"


def read_texts(words: Sequence[str], by_line: bool) -> list[str]:
    """A word is a file, `-` for standard input, or else a text itself. A file is one text, or one on each line."""
    texts: list[str] = []
    for word in words:
        if not names_file(word):
            texts.append(word)
        elif Path(word).suffix.lower() in _STRUCTURED_SUFFIXES and by_line:
            raise Mistake(f"'{word}' is not plain text: write one text on each line of a .txt file")
        else:
            texts += _lines(word) if by_line else [_content(word)]
    return texts


def read_samples(files: Sequence[Path]) -> list[Any]:
    """A text file has a sample on each line, and a `.tsv` file a pair. Any other file is a picture or a sound."""
    samples: list[Any] = []
    for file in files:
        suffix = file.suffix.lower()
        if suffix == ".tsv":
            samples += [_pair(file, line) for line in _lines(str(file))]
        else:
            samples += read_texts([str(file)], True) if suffix in _TEXT_SUFFIXES + _STRUCTURED_SUFFIXES else [file]
    return samples


def _pair(file: Path, line: str) -> tuple[str, ...]:
    if len(pair := tuple(line.split("\t"))) != 2:
        raise Mistake(f"'{file}' should have two texts on each line, with a tab between them, but has {line!r:.60}")
    return pair


def names_file(word: str) -> bool:
    """A mistyped file must not be taken for a text."""
    if word == "-" or os.path.lexists(word):
        return True
    suffixes = _TEXT_SUFFIXES + _STRUCTURED_SUFFIXES + _BINARY_SUFFIXES
    if word.lower().endswith(suffixes) or re.fullmatch(_PATH, word):
        raise Mistake(f"cannot read '{word}': No such file or directory. If it is a text, give it after --text")
    return False


def _lines(name: str) -> list[str]:
    return [line for line in _content(name).split("\n") if line.strip()]


def _content(name: str) -> str:
    """With Unix line ends, and without those at its end."""
    remedy = "If it is text, save it as UTF-8"
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except OSError as error:
        raise Mistake(f"cannot read '{name}': {error.strerror}. If it is a text, give it after --text") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Mistake(f"cannot read '{name}': line {line} is not UTF-8, and this model takes text. {remedy}") from error
    if "\0" in text:
        raise Mistake(f"cannot read '{name}': it holds zero bytes, as UTF-16 does, and this model takes text. {remedy}")
    return text.rstrip("\n")
