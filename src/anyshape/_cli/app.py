"""The commands, under one name."""

import click

from anyshape._cli.bench import bench
from anyshape._cli.check import check
from anyshape._cli.compile import compile_, export
from anyshape._cli.inspect import inspect
from anyshape._cli.run import run


@click.group(
    commands=[compile_, run, inspect, check, bench, export],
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
