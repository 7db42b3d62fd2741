"""`anyshape run`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import click
import numpy as np

import anyshape
from anyshape._cli import options
from anyshape._cli.calls import as_arguments, named_results
from anyshape._cli.files import argument_files, check_output, protect_inputs, read_arguments, write_arrays
from anyshape._cli.terminal import Report, reports, say
from anyshape._errors import InputError
from anyshape._format.image import read_file
from anyshape._format.manifest import Manifest
from anyshape._runtime.tensors import dtype_name


def _show(report: Report) -> None:
    for name, result in report["results"].items():
        say(f"{name}: {result['dtype']}{result['shape']}")
        if "values" in result:
            text = np.array2string(np.array(result["values"]), precision=5, threshold=60, suppress_small=True)
            say(*text.splitlines())
    if report["path"]:
        say(f"Wrote {report['path']}")


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("inputs", nargs=-1)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="An .npy or .npz file for the results."
)
@options.threads_flag
@click.option("--seed", type=int, metavar="N", help="Makes the model's random draws repeatable.")
@reports(_show)
def run(model: Path, inputs: tuple[str, ...], output: Path | None, threads: int | None, seed: int | None) -> Report:
    """Call an .ash file on arrays from .npy and .npz files.

    Each of INPUTS is a file or a number, in the model's order or as NAME=FILE. An .npz file gives its arrays by their
    names. Without --output, the results are printed.

    \b
      anyshape run embed.ash ids.npy mask.npy -o vectors.npy
      anyshape run voice.ash inputs.npz speed=1.2 -o audio.npz
    """
    if output is not None:
        check_output(output, ".npy", ".npz")
        protect_inputs([model, *argument_files(inputs)], [output])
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
    """The flat inputs. Those without a name fill the places that the named ones leave."""
    names = [given.name for given in manifest.inputs]
    for name in sorted(named.keys() - set(names)):
        raise InputError(f"got an unknown input '{name}'; the model takes {', '.join(names) or 'none'}")
    free = [name for name in names if name not in named]
    if len(ordered) > len(free):
        raise InputError(f"got {len(ordered) + len(named)} inputs; the model takes {', '.join(names) or 'none'}")
    for name in free[len(ordered) :]:
        raise InputError(f"input '{name}' is missing, expected {manifest.signature}")
    given = named | dict(zip(free, ordered))
    return [given[name] for name in names]
