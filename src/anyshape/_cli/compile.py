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
from anyshape._cli.texts import read_samples
from anyshape._hub import names_checkpoint
from anyshape._pipelines.tasks import TASKS, read_task

_PIPELINE_FLAGS = {"revision", "output", "target", "weights", "tolerance", "samples", "state_dtype", "dump"}
_TASK_NOTE = "This file takes and gives tensors. For text, sound or pictures in and the answer out, add --task auto"


def _show_compiled(report: Report) -> None:
    say(f"Wrote {report['path']} ({spell_bytes(report['file_bytes'])}) in {report['seconds']:.1f} s")
    show_fields({name: value for name, value in overview(report).items() if name not in ("memory", "file")})
    if "note" in report:
        say(report["note"])


@click.command("compile", epilog=SOURCE_HELP)
@click.argument("source")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE.ash", help="By default, named after SOURCE."
)
@click.option(
    "--task", metavar="NAME",
    help=f"Compile a Hugging Face model's whole job, tokenizer included: auto, or one of {', '.join(TASKS)}.",
)  # fmt: skip
@click.option("--revision", metavar="NAME", help="A branch, tag or commit of a model on the hub.")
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
def compile_(source: str, task: str | None, **flags: Any) -> Report:
    """Compile a model to an .ash file.

    \b
      anyshape compile sentence-transformers/all-MiniLM-L6-v2 --task auto -o embed.ash
      anyshape compile voice.onnx
      anyshape compile voice.onnx --tolerance 0.01 --sample first.npz --sample second.npz
      anyshape compile net.py:make -s "b 3 h w" -b b=1:16 -b h=64:1024 -b w=64:1024
    """
    if task is None:
        report = _compile_model(source, **flags)
        return report | {"note": _TASK_NOTE} if names_checkpoint(source) else report
    context = click.get_current_context()
    for flag in context.command.params:
        is_given = context.get_parameter_source(flag.name or "") is not click.core.ParameterSource.DEFAULT
        if is_given and flag.name in flags.keys() - _PIPELINE_FLAGS:
            raise Mistake(f"{flag.opts[-1]} cannot be combined with --task, which works that out from the model")
    return _compile_pipeline(source, task, **{name: flags[name] for name in _PIPELINE_FLAGS})


def _compile_pipeline(
    source: str, task: str, output: Path | None, target: tuple[str, ...], samples: tuple[Path, ...], **settings: Any
) -> Report:
    if not names_checkpoint(source):
        raise Mistake(f"--task is for a Hugging Face model, and '{source}' is neither a folder nor a name on the hub")
    try:
        read_task(task)
    except anyshape.CompileError as error:
        raise Mistake(f"--{error}") from error
    if samples and settings["tolerance"] is None:
        raise Mistake("--sample needs --tolerance")
    output = output or Path(f"{Path(source).resolve().name}.ash")
    check_output(output)
    files = sample_files(samples)
    own = [path for path in Path(source).rglob("*") if path.suffix != ".ash"]
    protect_inputs([*own, *files], [output])
    settings |= {"target": list(target) or None, "samples": read_samples(files) if files else None}
    start = time.perf_counter()
    anyshape.pipeline(source, task=task, **settings).save(output)
    return {"seconds": time.perf_counter() - start, **describe_file(output)}


def _compile_model(
    source: str, revision: str | None, output: Path | None, shapes: Any, bounds: Any, examples: Any,
    target: tuple[str, ...], state: Any, kv_cache: bool, bucket: Any, buckets: int | None, samples: tuple[Path, ...],
    **settings: Any,
) -> Report:  # fmt: skip
    has_budget = settings["tolerance"] is not None
    if samples and not (has_budget or bucket or buckets):
        raise Mistake("--sample needs --tolerance, or --buckets N, the number of buckets to choose")
    request = options.bucket_request(bucket, buckets, samples[-1] if samples and not has_budget else None)
    calls = sample_files(samples, (".npy", ".npz")) if has_budget else []
    if output is not None:
        check_output(output)
    with ExitStack() as scope:
        found = open_source(source, shapes, bounds, examples, kv_cache, scope, revision)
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
