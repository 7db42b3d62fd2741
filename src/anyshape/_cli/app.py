"""The commands, under one name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from anyshape._cli.bench import bench
from anyshape._cli.chat import chat
from anyshape._cli.check import check
from anyshape._cli.compile import compile_, export
from anyshape._cli.inspect import inspect
from anyshape._cli.run import run
from anyshape._cli.terminal import printable


class _Commands(click.Group):
    """Click's own errors quote the command line, which is user text too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args:  # click then raises the help page as an error
            return super().parse_args(ctx, args)
        with _printable_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _printable_errors():
            return super().invoke(ctx)


@contextmanager
def _printable_errors() -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:
        raise click.UsageError(printable(error.format_message()), error.ctx) from error


@click.group(
    cls=_Commands,
    commands=[compile_, run, chat, inspect, check, bench, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="anyshape")
def app() -> None:
    """Compile a PyTorch or ONNX model once, and run it at every shape from one file.

    \b
    Exit codes:
      0  done
      1  `check` found a difference
      2  the command line, or a file that it names, is wrong
      3  the model cannot be compiled
      4  the model does not accept these inputs
      5  the .ash file cannot be read, written or run here
    """
