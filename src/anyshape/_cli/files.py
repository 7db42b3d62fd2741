"""Reads arrays from `.npy` and `.npz` files, and writes the commands' own files."""

from __future__ import annotations

import ast
import itertools
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from anyshape._cli.terminal import Mistake


def read_arguments(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Each word is a file or a number, perhaps after `NAME=`. An `.npz` file gives its arrays' own names."""
    ordered: list[Any] = []
    named: dict[str, Any] = {}
    for name, text in map(_name_and_value, words):
        found = _read(text)
        if name and len(found) != 1:
            raise Mistake(f"'{text}' holds {len(found)} arrays, so it cannot stand for the one input '{name}'")
        for own, value in found.items():
            key = name or (None if re.fullmatch(r"arr_\d+", own) else own)
            if key in named:
                raise Mistake(f"the input '{key}' is given twice")
            if key is None:
                ordered.append(value)
            else:
                named[key] = value
    return ordered, named


def argument_files(words: Sequence[str]) -> list[Path]:
    """The files that `read_arguments` reads."""
    return [Path(text) for _, text in map(_name_and_value, words)]


def sample_files(paths: Sequence[Path], suffixes: Sequence[str] = ()) -> list[Path]:
    """A folder stands for its files, or those with these `suffixes`, in the order in which people number them."""
    files = []
    for path in paths:
        inside = (x for x in path.glob("[!.]*") if x.suffix.lower() in suffixes or (not suffixes and x.is_file()))
        files += (found := sorted(inside, key=_numbered) if path.is_dir() else [path])
        if not found:
            raise Mistake(f"--sample: the folder '{path}' has no {' or '.join(suffixes) or 'visible'} file")
    return files


def _numbered(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)


def _name_and_value(word: str) -> tuple[str, str]:
    """A file's name may hold `=` too, as in `x=lr=0.1.npy`. The longest ending that names a file is the value."""
    splits = [("", word), *((word[:at], word[at + 1 :]) for at, letter in enumerate(word) if letter == "=")]
    return next((split for split in splits if os.path.exists(split[1])), splits[-1])  # noqa: PTH110


def _read(text: str) -> dict[str, Any]:
    with suppress(ValueError, SyntaxError, TypeError):
        if isinstance(number := ast.literal_eval(text), int | float):
            return {"arr_0": number}
    try:
        with Path(text).open("rb") as file:
            is_archive = file.peek(2).startswith(b"PK")
            arrays = _read_archive(file) if is_archive else {"arr_0": _read_array(file)}
    except OSError as error:
        raise Mistake(f"cannot read '{text}': {error.strerror or error}") from error
    except MemoryError as error:
        raise Mistake(f"cannot read '{text}': its header describes more data than fits in memory") from error
    except Exception as error:  # a header is parsed as Python, so a damaged one can raise nearly anything
        raise Mistake(f"cannot read '{text}': it is not a whole .npy or .npz file of numbers") from error
    for array in arrays.values():
        if array.dtype.kind not in "biufc" or array.real.itemsize > 8:
            raise Mistake(f"cannot read '{text}': it holds {array.dtype}, and models take bools and numbers")
    return arrays


def _read_archive(file: IO[bytes]) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        return {name.removesuffix(".npy"): _read_array(archive.open(name)) for name in archive.namelist()}


def _read_array(file: IO[bytes]) -> Any:
    """`numpy.load` stops where the header says, so a damaged shape would give it a part of the data."""
    array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("there is more data than the header describes")
    return array


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    if path.suffix == ".npy" and len(arrays) != 1:
        raise Mistake(f"the model has {len(arrays)} results, and an .npy file holds one: name an .npz file")
    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, *arrays.values())
            return
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez cannot take a result called `file`
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def check_output(path: Path, *suffixes: str) -> None:
    """Fails before the slow work."""
    if suffixes and path.suffix not in suffixes:
        raise Mistake(f"cannot write '{path}': its name should end in {' or '.join(suffixes)}")
    if not path.parent.is_dir() or path.is_dir():
        raise Mistake(f"cannot write '{path}': " + ("it is a folder" if path.is_dir() else "its folder does not exist"))


def protect_inputs(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Never lets a result replace what it was made from, under any name or link. `None` is a flag not given."""
    for given, path in itertools.product(filter(None, inputs), filter(None, outputs)):
        with suppress(OSError):
            if path.samefile(given):
                alias = "" if path == given else f", as '{given}'"
                raise Mistake(f"cannot write '{path}': it is also an input of this command{alias}")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """On failure, a file already at `path` is left as it was."""
    final = path.resolve()
    partial = final.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(final)
    except OSError as error:
        raise Mistake(f"cannot write '{path}': {error.strerror}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A folder whose files move beside `path` if all goes well, with `path` last, since it may name the others."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".anyshape-") as folder:
            yield Path(folder)
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.with_name(file.name))
    except OSError as error:
        raise Mistake(f"cannot write '{path}': {error.strerror}") from error
