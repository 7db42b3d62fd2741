"""Reads arrays from `.npy` and `.npz` files, and writes the commands' own files."""

from __future__ import annotations

import ast
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from anyshape._cli.terminal import Mistake


def read_arguments(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """Each word is a file or a number, perhaps after `NAME=`. An `.npz` file gives its arrays' own names."""
    ordered: list[Any] = []
    named: dict[str, Any] = {}
    for word in words:
        name, _, text = ("", "", word) if os.path.exists(word) else word.rpartition("=")  # noqa: PTH110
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


def _read(text: str) -> dict[str, Any]:
    with suppress(ValueError, SyntaxError):
        if isinstance(number := ast.literal_eval(text), int | float):
            return {"arr_0": number}
    try:
        with Path(text).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise Mistake(f"cannot read '{text}': {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Mistake(f"cannot read '{text}': it is not a whole .npy or .npz file of numbers") from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise Mistake(f"cannot read '{text}': it is a zip file, but not one from numpy.savez")
    return arrays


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


def check_output(path: Path, *suffixes: str, inputs: Sequence[str | Path] = ()) -> None:
    """Fails before the slow work, and never lets a result replace what it was made from."""
    if suffixes and path.suffix not in suffixes:
        raise Mistake(f"cannot write '{path}': its name should end in {' or '.join(suffixes)}")
    if not path.parent.is_dir() or path.is_dir():
        raise Mistake(f"cannot write '{path}': " + ("it is a folder" if path.is_dir() else "its folder does not exist"))
    for given in inputs:
        with suppress(OSError):
            if path.samefile(given):
                raise Mistake(f"cannot write '{path}': it is also an input of this command")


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
