"""`anyshape run`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import anyshape
from anyshape import _native
from anyshape._cli import options
from anyshape._cli.calls import as_arguments, named_results
from anyshape._cli.files import argument_files, check_output, protect_inputs, read_arguments, write_arrays
from anyshape._cli.jobs import run_job, show_job
from anyshape._cli.terminal import Mistake, Report, reports, say
from anyshape._errors import InputError
from anyshape._format.image import read_file
from anyshape._format.lists import MOST_DEPTH, item_name
from anyshape._format.manifest import Manifest
from anyshape._hub import names_checkpoint
from anyshape._pipelines.bundle import read_description
from anyshape._runtime.signature import inputs_of
from anyshape._runtime.tensors import Items, dtype_name


def _show(report: Report) -> None:
    for name, result in report["results"].items():
        say(f"{name}: {result['dtype']}{result['shape']}")
        if "values" in result:
            text = np.array2string(np.array(result["values"]), precision=5, threshold=60, suppress_small=True)
            say(*text.splitlines())
    if report["path"]:
        say(f"Wrote {report['path']}")


@click.command()
@click.argument("model")
@click.argument("inputs", nargs=-1)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE",
    help="An .npy or .npz file for the results. For a pipeline, a .json or .npy file.",
)  # fmt: skip
@click.option("--text", "texts", multiple=True, help="For a pipeline, a text that is never taken for a file's name.")
@options.threads_flag
@options.call_flags
@reports(lambda report: show_job(report) if "task" in report else _show(report))
def run(
    model: str, inputs: tuple[str, ...], output: Path | None, texts: tuple[str, ...], threads: int | None, **flags: Any
) -> Report:
    """Call an .ash file on text, sound, pictures or arrays. Without --output, the results are printed.

    For a pipeline's file, or a Hugging Face model's name or folder, each of INPUTS is a text, a picture, a sound file,
    a text file, or - for standard input. A text file has a text on each line, or is one prompt to generate from.

    For any other .ash file, each of INPUTS is an .npy or .npz file or a number, in the model's order or as NAME=FILE.
    An .npz file gives its arrays by their names. The items of a list come in a row, or are named as in views[2]=FILE.

    \b
      anyshape run embed.ash sentences.txt -o vectors.npy
      anyshape run openai/whisper-tiny talk.wav
      anyshape run voice.ash inputs.npz speed=1.2 -o audio.npz
    """
    protect_inputs([Path(model), *(Path(model).rglob("*.json") if output else ())], [output])
    given = options.call_options(**flags)
    if names_checkpoint(model) or read_description(memoryview(_native.open_image(model))):
        return run_job(anyshape.pipeline(model, threads=threads), inputs, texts, given, output)
    if texts or given.keys() - {"seed"}:
        raise Mistake(f"'{model}' takes arrays and no options; for text, compile its model with --task auto")
    return _run_model(Path(model), inputs, output, threads, given.get("seed"))


def _run_model(model: Path, inputs: tuple[str, ...], output: Path | None, threads: int | None, seed: Any) -> Report:
    if output is not None:
        check_output(output, ".npy", ".npz")
        protect_inputs(argument_files(inputs), [output])
    manifest = read_file(model).manifest
    args, kwargs = as_arguments(manifest, in_order(manifest, *read_arguments(inputs)))
    loaded = anyshape.load(model, threads=threads, seed=seed)
    start = time.perf_counter()
    result = loaded(*args, **kwargs)
    seconds = time.perf_counter() - start
    arrays = named_results(manifest, result)
    if output is not None:
        write_arrays(output, arrays)
    described = {
        name: {"dtype": dtype_name(x), "shape": list(x.shape)} | ({} if output else {"values": x.tolist()})
        for name, x in arrays.items()
    }
    return {"results": described, "path": output and str(output), "seconds": seconds}


def in_order(manifest: Manifest, ordered: list[Any], named: dict[str, Any]) -> list[Any]:
    """The flat inputs. Those without a name fill the places that the named ones leave, and a list takes any more."""
    inputs, left = inputs_of(manifest), dict(named)
    names = [x.name for x in inputs]
    given = {x.name: found for x in inputs if (found := _take(x.name, x.list_depth, left)) is not None}
    for name in sorted(left):
        raise InputError(f"got an unknown input '{name}'; the model takes {', '.join(names) or 'none'}")
    free = [x for x in inputs if x.name not in given]
    lists = [place for place, x in enumerate(free) if x.list_depth]
    if len(lists) == 1 and free[lists[0]].list_depth == 1 and (count := len(ordered) - len(free) + 1) >= 0:
        start, end = lists[0], lists[0] + count
        ordered = [*ordered[:start], Items(ordered[start:end]), *ordered[end:]]
    elif lists:
        first = free[lists[0]].name
        raise InputError(f"input '{first}' is missing; name each item, as in {item_name(first, [0] * MOST_DEPTH)}=FILE")
    if len(ordered) > len(free):
        raise InputError(f"got {len(ordered) + len(named)} inputs; the model takes {', '.join(names) or 'none'}")
    for missing in free[len(ordered) :]:
        raise InputError(f"input '{missing.name}' is missing, expected {manifest.signature}")
    given |= zip((x.name for x in free), ordered)
    return [given[name] for name in names]


def _take(name: str, depth: int, named: dict[str, Any]) -> Any:
    """Removes an input from `named`, where a list's items count up from 0. None if it is not there."""
    if not depth:
        return named.pop(name, None)
    items = Items()
    while (item := _take(item_name(name, [len(items)]), depth - 1, named)) is not None:
        items.append(item)
    return items or None
