"""From the SOURCE on a command line to the arguments of `anyshape.compile`."""

from __future__ import annotations

import dataclasses
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import numpy as np

from anyshape._cli.calls import invent
from anyshape._cli.files import argument_files, read_arguments
from anyshape._cli.options import ShapeFlag
from anyshape._cli.placeholders import name_placeholders
from anyshape._cli.reading import files_read, onnx_files
from anyshape._cli.terminal import Mistake, working
from anyshape._format.formulas import names_in, split_dims, work_out
from anyshape._format.manifest import Input
from anyshape._hub import names_checkpoint

SOURCE_HELP = """\b
SOURCE is one of:
  model.onnx        an ONNX file
  model.pt2         a file from torch.export.save
  file.py:factory   a function or class that returns a module, or (module, example_inputs)
  org/name, DIR     a Hugging Face model, by name or folder"""

_NUMBERS = {"int": int, "float": float}


@dataclass
class Source:
    """`model` is a path, a module or a function. `name` is what its files are called by default.

    `files` are those that the model and its example were read from. `remake` runs its factory again.
    """

    name: str
    model: Any
    example: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    shapes: Any = None
    bounds: Mapping[str, Any] = field(default_factory=dict)
    state: Any = None
    files: list[Path] = field(default_factory=list)
    remake: Callable[[], Any] | None = None

    @property
    def needs_example(self) -> bool:
        return callable(self.model) and not hasattr(self.model, "graph_signature")

    def arguments(self) -> dict[str, Any]:
        if self.needs_example and self.example is None and self.kwargs is None:
            raise Mistake("the model needs example inputs: give --shape or --example for each, or return them with it")
        return {"example": self.example, "kwargs": self.kwargs, "shapes": self.shapes, "bounds": self.bounds or None}


def open_source(
    text: str,
    shapes: Sequence[ShapeFlag] = (),
    bounds: Sequence[tuple[str, Any]] = (),
    examples: Sequence[str] = (),
    kv_cache: bool = False,
    scope: ExitStack | None = None,
    revision: str | None = None,
) -> Source:
    """With a `scope`, a large Hugging Face model takes less memory, runs slower, and works only until that ends."""
    shapes, given_bounds = name_placeholders(shapes, dict(bounds))
    source = _find(text, revision, kv_cache, given_bounds, scope)
    source.files += argument_files(examples)
    if shapes:
        source.shapes = _merged(shapes, source.shapes)
        used = set(re.findall(r"\w+", repr(source.shapes)))
        source.bounds = {name: ends for name, ends in source.bounds.items() if name in used}
    source.bounds = {**source.bounds, **given_bounds}
    if examples:
        ordered, named = read_arguments(examples)
        source.example, source.kwargs = tuple(ordered), named
    elif shapes and source.needs_example and not _example_fits(source, shapes):
        _invent_example(source, shapes)
    if source.needs_example:
        source.example = source.example and tuple(map(as_torch, source.example))
        source.kwargs = source.kwargs and {name: as_torch(value) for name, value in source.kwargs.items()}
    return source


def as_torch(value: Any) -> Any:
    import torch

    if isinstance(value, list):
        return list(map(as_torch, value))
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
    return value


def _find(
    text: str, revision: str | None, kv_cache: bool, bounds: Mapping[str, Any], scope: ExitStack | None
) -> Source:
    factory = re.fullmatch(r"(.+\.py):([\w.]+)", text, re.IGNORECASE)
    path = Path(factory[1] if factory else text)
    suffix = path.suffix.lower()
    if names_checkpoint(factory[1] if factory else text):
        from anyshape._cli.hub import open_pretrained

        with working(f"Loading {text}"):
            return open_pretrained(text, revision, kv_cache, bounds, scope)
    if not path.exists():
        raise Mistake(f"cannot read '{path}': No such file or directory")
    if revision is not None:
        raise Mistake("--revision is for models on the Hugging Face hub")
    if kv_cache:
        raise Mistake("--kv-cache is for Hugging Face causal language models; for others, use --state")
    if factory:
        with working(f"Running {text}"), files_read() as files:
            source = _from_factory(path, factory[2])
        return dataclasses.replace(source, files=[path, *files], remake=lambda: _from_factory(path, factory[2]).model)
    if suffix == ".py":
        raise Mistake(f"name the function or class in '{path}' that makes the model, as in {path}:make_model")
    if suffix not in (".onnx", ".pt2"):
        raise Mistake(f"'{path}' is not a source: give an .onnx or .pt2 file, file.py:factory, or a Hugging Face model")
    return Source(path.stem, path, files=onnx_files(path) if suffix == ".onnx" else [path])


def _from_factory(path: Path, name: str) -> Source:
    import torch

    module_name = path.stem if path.stem not in sys.modules else f"_source_{path.stem}"
    loader = SourceFileLoader(module_name, str(path.resolve()))
    spec = importlib.util.spec_from_loader(module_name, loader)
    assert spec is not None
    made: Any = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = made
    sys.path.insert(0, str(path.resolve().parent))
    torch.manual_seed(0)  # so that `check` meets the same random weights as `compile` did
    try:
        loader.exec_module(made)
        for part in name.split("."):
            if not hasattr(made, part):
                raise Mistake(f"'{path}' defines no '{name}'")
            made = getattr(made, part)
        if callable(made) and not isinstance(made, torch.nn.Module):
            made = made()
    except Mistake:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        place = f"{path}:{frames[-1].lineno}" if frames else f"{path}:{name}"
        raise Mistake(f"{place} raised {type(error).__name__}: {error}") from error

    if isinstance(made, tuple) and len(made) == 2:
        made = {"model": made[0], "kwargs" if isinstance(made[1], Mapping) else "example": made[1]}
    elif dataclasses.is_dataclass(made) and not callable(made):
        made = vars(made)
    parts = made if isinstance(made, Mapping) else {"model": made}
    if not callable(parts.get("model")):
        raise Mistake(f"{path}:{name} gave a {type(made).__name__}; return a module, or (module, example_inputs)")
    known = {field.name for field in dataclasses.fields(Source)} - {"name", "files", "remake"}
    source = Source(path.stem, **{key: value for key, value in parts.items() if key in known and value is not None})
    if isinstance(source.example, torch.Tensor | np.ndarray):
        source.example = (source.example,)
    if isinstance(source.model, torch.nn.Module):
        source.model.eval()
    return source


def _merged(flags: Sequence[ShapeFlag], own: Any) -> Any:
    entries = [_NUMBERS.get(flag.dims, flag.dims) for flag in flags]
    names = [flag.name for flag in flags]
    if not any(names):
        return {**own, **dict(zip(own, entries))} if isinstance(own, Mapping) and len(entries) <= len(own) else entries
    if not all(names) or len(set(names)) < len(names):
        raise Mistake("--shape: name every input once, or name none and give them in order")
    return {**(own if isinstance(own, Mapping) else {}), **dict(zip(names, entries))}


def _example_fits(source: Source, flags: Sequence[ShapeFlag]) -> bool:
    """A Hugging Face model's example is our own invention, so it follows the flags."""
    if source.kwargs and isinstance(source.shapes, Mapping) and hasattr(source.model, "config"):
        return False
    return source.example is not None or source.kwargs is not None


def _invent_example(source: Source, flags: Sequence[ShapeFlag]) -> None:
    """Sizes differ from one another and are large enough for the usual convolution stack."""
    entries = source.shapes if isinstance(source.shapes, Mapping) else dict(enumerate(source.shapes))
    types = {flag.name or key: flag.dtype for flag, key in zip(flags, entries) if flag.dtype}
    sizes: dict[str, int] = {}
    random = np.random.default_rng(0)
    values: dict[Any, Any] = {}
    for key, entry in entries.items():
        if not isinstance(entry, str):
            values[key] = entry(2)
            continue
        like = (source.kwargs or {}).get(str(key))
        words = split_dims(entry)
        for axis, word in enumerate(words):
            usual = 2 + len(sizes) if axis == 0 else 32 * (1 + len(sizes))
            usual = like.shape[axis] if like is not None and axis < like.dim() else usual
            for name in names_in(word):
                low, high = source.bounds.get(name, (1, None))
                sizes.setdefault(name, max(low, usual if high is None else min(usual, high)))
        shape = tuple(work_out(word, sizes) or 0 for word in words)
        dtype = types.get(key, "f32" if like is None or like.is_floating_point() else "i64")
        values[key] = invent(Input(str(key), dtype, ()), tuple(max(dim, 0) for dim in shape), like, random)
    by_name = isinstance(source.shapes, Mapping)
    source.example, source.kwargs = (None, values) if by_name else (tuple(values.values()), None)
