"""`anyshape compile` and `anyshape export`."""

from __future__ import annotations

import gc
import re
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

import anyshape
from anyshape._cli import options
from anyshape._cli.files import check_output, protect_inputs, read_arguments, sample_files, staging
from anyshape._cli.sources import SOURCE_HELP, Source, as_torch, open_source
from anyshape._cli.summary import describe_file, overview
from anyshape._cli.terminal import Mistake, Report, reports, say, show_fields, spell_bytes, working


def _show_compiled(report: Report) -> None:
    say(f"Wrote {report['path']} ({spell_bytes(report['file_bytes'])}) in {report['seconds']:.1f} s")
    show_fields({name: value for name, value in overview(report).items() if name not in ("memory", "file")})


@click.command("compile", epilog=SOURCE_HELP)
@click.argument("source")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE.ash", help="By default, named after SOURCE."
)
@options.shape_flags
@options.example_flag
@click.option(
    "--target", multiple=True, metavar="NAME", help="A CPU to build for, such as arm64. By default, this one."
)
@click.option(
    "--weights", type=click.Choice(["int8", "int4"]), help="Round the weights to 8 or 4 bits, and report the error."
)
@click.option(
    "--tolerance", type=options.SHARE,
    help="The relative RMS error that results may have, as in 0.01 or 1%. Layers run in integers as far as it allows.",
)  # fmt: skip
@click.option("--state", type=options.TIE, multiple=True, help="Keep a result in the model as the next call's input.")
@click.option("--kv-cache", is_flag=True, help="Keep a Hugging Face causal language model's cache as state.")
@click.option("--state-dtype", type=click.Choice(["float16"]), help="Keep a cache or other growing state in 16 bits.")
@click.option(
    "--skip-padding", type=click.Choice(["proved", "always", "never"]), default="proved", show_default=True,
    help="When to leave out masked tokens. With 'always', results may differ at padded positions.",
)  # fmt: skip
@options.bucket_and_sample_flags
@click.option("--delegate", metavar="ENGINE[:PROVIDER]", help="Hand what it can take to another engine: onnxruntime.")
@click.option(
    "--dump", type=click.Path(path_type=Path), metavar="DIR", help="Write the graph after each pass, and the C."
)
@reports(_show_compiled)
def compile_(
    source: str, output: Path | None, shapes: Any, bounds: Any, examples: Any, target: tuple[str, ...], state: Any,
    kv_cache: bool, bucket: Any, buckets: int | None, samples: tuple[Path, ...], **settings: Any,
) -> Report:  # fmt: skip
    """Compile a model to an .ash file.

    \b
      anyshape compile voice.onnx
      anyshape compile voice.onnx --tolerance 0.01 --sample first.npz --sample second.npz
      anyshape compile net.py:make -s "b 3 h w" -b b=1:16 -b h=64:1024 -b w=64:1024
      anyshape compile sentence-transformers/all-MiniLM-L6-v2 -o embed.ash
    """
    has_budget = settings["tolerance"] is not None
    if samples and not (has_budget or bucket or buckets):
        raise Mistake("--sample needs --tolerance, or --buckets N, the number of buckets to choose")
    request = options.bucket_request(bucket, buckets, samples[-1] if samples and not has_budget else None)
    calls = sample_files(samples) if has_budget else []
    if output is not None:
        check_output(output)
    with ExitStack() as scope:
        found = open_source(source, shapes, bounds, examples, kv_cache, scope)
        output = output or Path(f"{found.name}.ash")
        protect_inputs([*found.files, *samples, *calls], [output, *_earlier_dump(settings["dump"])])
        settings |= {"target": list(target) or None, "state": dict(state) or found.state, "buckets": request}
        settings["samples"] = [_read_call(path, found) for path in calls] or None
        start = time.perf_counter()
        with working(f"Compiling {source}"):
            try:
                anyshape.compile(found.model, **found.arguments(), **settings).save(output)
            except anyshape.CompileError as error:
                error.args = (re.sub(r"^samples\[(\d+)]", lambda place: f"'{calls[int(place[1])]}'", str(error)),)
                raise
    # Describing the file reads all of it, so the checkpoint leaves memory first.
    del found
    gc.collect()
    return {"seconds": time.perf_counter() - start, **describe_file(output)}


def _read_call(path: Path, source: Source) -> Any:
    ordered, named = read_arguments([str(path)])
    if ordered and named:
        raise Mistake(f"--sample: '{path}' should name all of its arrays, or none")
    convert = as_torch if source.needs_example else lambda array: array
    return {name: convert(array) for name, array in named.items()} if named else tuple(map(convert, ordered))


def _earlier_dump(folder: Path | None) -> list[Path]:
    """The files that a new dump may write over."""
    return [] if folder is None else [*folder.glob("[0-9][0-9]-*.txt"), *folder.glob("[0-9][0-9]-model.c")]


@click.command(epilog=SOURCE_HELP)
@click.argument("source")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, metavar="FILE", help="An .onnx or .mlir file."
)
@options.shape_flags
@options.example_flag
@options.bucket_flags
@reports(lambda report: say(*(f"Wrote {path}" for path in report["files"])))
def export(
    source: str, output: Path, shapes: Any, bounds: Any, examples: Any, bucket: Any, buckets: int | None,
    sample: Path | None,
) -> Report:  # fmt: skip
    """Write a model as ONNX or StableHLO, for another compiler.

    \b
      anyshape export net.py:make -s "b 3 h w" -o net.onnx
      anyshape export encoder.onnx -o encoder.mlir --bucket b=1,s=32 --bucket b=8,s=128
    """
    request = options.bucket_request(bucket, buckets, sample)
    check_output(output, ".onnx", ".mlir")
    found = open_source(source, shapes, bounds, examples)
    inputs = [*found.files, sample]
    protect_inputs(inputs, [output])
    # The names of the files for buckets and weights are known only once they have been written.
    with working(f"Exporting {source}"), staging(output) as folder:
        written = anyshape.export(found.model, **found.arguments(), path=folder / output.name, buckets=request)
        protect_inputs(inputs, [output.with_name(path.name) for path in folder.iterdir()])
    return {"files": [str(output.with_name(path.name)) for path in written]}
