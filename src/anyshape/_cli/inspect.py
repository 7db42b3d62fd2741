"""`anyshape inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from anyshape._cli import options
from anyshape._cli.files import check_output, protect_inputs, replacing
from anyshape._cli.page import page
from anyshape._cli.sources import Source, open_source
from anyshape._cli.summary import describe_file, layer_table, overview
from anyshape._cli.terminal import Mistake, Report, reports, say, show_fields, show_table, working
from anyshape._format.image import read_file


def _show(report: Report) -> None:
    show_fields(overview(report))
    columns, layers = layer_table(report)
    if layers:
        say("")
        show_table(columns, layers)
    if "tensors" in report:
        say("")
        show_table(["tensor", "type"], report["tensors"].items())
    if report["page"]:
        say(f"Wrote {report['page']}")


@click.command()
@click.argument("model")
@click.option("--html", type=click.Path(path_type=Path), metavar="FILE", help="Also write a page with the whole graph.")
@options.shape_flags
@reports(_show)
def inspect(model: str, html: Path | None, shapes: Any, bounds: Any) -> Report:
    """Describe an .ash file without running any of its code.

    Given an .onnx file, or any other source that `compile` takes, it shows the recovered shapes without compiling.

    \b
      anyshape inspect embed.ash --html embed.html
      anyshape inspect voice.onnx
    """
    if html is not None:
        check_output(html)
    path = Path(model)
    if path.suffix == ".ash" or (path.is_file() and path.suffix.lower() not in (".onnx", ".pt2", ".py")):
        if shapes or bounds:
            raise Mistake("a compiled file's shapes and bounds are settled; --shape and --bound are for sources")
        protect_inputs([path], [html])
        report, graph = describe_file(path), read_file(path).manifest.notes.get("graph", [])
    else:
        source = open_source(model, shapes, bounds)
        protect_inputs(source.files, [html])
        report, graph = _describe_source(model, source)
    if html is not None:
        with replacing(html) as file:
            file.write(page(path.name, report, graph))
    return report | {"page": html and str(html)}


def _describe_source(text: str, source: Source) -> tuple[Report, list[Report]]:
    from anyshape._compiler import api, building, description

    with working(f"Reading {text}"):
        program, _ = api.read_model(source.model, **source.arguments())
        program = building.prepare(program)
        bounds = {size.name: [size.low, size.high] for size in program.sizes}
        report = {"path": text, "bounds": bounds, **description.outline(program)}
        graph = report.pop("graph")
        if isinstance(source.model, Path) and source.model.suffix.lower() == ".onnx":
            from anyshape._compiler.onnx_shapes import recover_shapes

            types = recover_shapes(source.model, source.shapes, source.bounds or None)
            report["tensors"] = {name: str(type) for name, type in types.items()}
    return report, graph
