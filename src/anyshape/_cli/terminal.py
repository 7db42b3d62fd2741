"""What every command shares: results on standard output, progress and errors on standard error, and exit codes."""

from __future__ import annotations

import functools
import json
import math
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeAlias

import click
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from anyshape._errors import ArtifactError, CompileError, Error, InputError
from anyshape._hub import CheckpointError

Report: TypeAlias = dict[str, Any]

_EXIT_CODES = {CheckpointError: 2, CompileError: 3, InputError: 4, ArtifactError: 5}
_EXTRAS = {
    "torch": "torch",
    "onnx": "onnx",
    "onnx_ir": "onnx",
    "z3": "compiler",
    "onnxruntime": "delegate",
    "transformers": "hub",
}
# Unicode's controls, format characters (which can reverse a line), surrogates, and line and paragraph separators.
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


class Mistake(Exception):
    """In the command line, or in a file that it names."""


def reports(show: Callable[[Report], None]) -> Callable[[Callable[..., Report]], Callable[..., None]]:
    """Makes a command of a function that returns its findings. `show` prints them unless `--json` is given."""

    def decorate(function: Callable[..., Report]) -> Callable[..., None]:
        @click.option("--json", "as_json", is_flag=True, help="Print the result, or the error, as JSON.")
        @functools.wraps(function)
        def command(as_json: bool, **options: Any) -> None:
            # A model's own prints would spoil the JSON.
            with reporting_problems(as_json) as warned, redirect_stdout(sys.stderr):
                report = function(**options)
            if as_json:
                click.echo(json.dumps(_finite(report) | {"warnings": warned}, indent=2))
            else:
                show(report)
            if report.get("matches") is False:
                sys.exit(1)

        return command

    return decorate


@contextmanager
def reporting_problems(as_json: bool = False) -> Iterator[list[str]]:
    """Prints warnings, and gives the list of them. An error ends the process with its message and exit code."""
    try:
        with _showing_warnings() as warned:
            yield warned
    except (Error, Mistake, ModuleNotFoundError, MemoryError) as error:
        code, message = _explain(error)
        if as_json:
            click.echo(json.dumps({"error": message, "exit_code": code}))
        lines = _own_lines(message) if isinstance(error, CompileError) else [message]
        click.echo("error: " + "\n".join(map(printable, lines)), err=True)
        sys.exit(code)
    except KeyboardInterrupt:
        sys.exit(130)


@contextmanager
def _showing_warnings() -> Iterator[list[str]]:
    """Prints each Python warning once, on one line, and gives the list of those printed."""
    shown: list[str] = []

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := str(message)) not in shown:
            shown.append(text)
            click.echo(f"warning: {printable(' '.join(map(str.strip, _own_lines(text))))}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield shown


def _own_lines(message: str) -> list[str]:
    """The compiler continues a message on indented lines. Any other line break comes from a name.

    All lines after the first are indented, so none can pass for output of the command's own.
    """
    first, *rest = message.split("\n")
    if not rest or not rest[0].startswith("  "):
        return [message]
    return [first, *("  " + line.removeprefix("  ") for line in rest)]


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, ModuleNotFoundError):
        name = (error.name or "").partition(".")[0]
        remedy = f"install anyshape's [{_EXTRAS[name]}] extra" if name in _EXTRAS else "install it"
        return 2, f"this needs the package '{name}': {remedy}"
    if isinstance(error, MemoryError):
        return _EXIT_CODES[InputError], f"out of memory: {error}"
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 2), str(error)


def _finite(item: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item


@contextmanager
def working(label: str) -> Iterator[Callable[[str], None]]:
    """A spinner with the time so far, or in a log one line. Gives a function that changes the label."""
    console = Console(stderr=True)
    if not console.is_terminal:
        click.echo(f"{printable(label)} ...", err=True)
        yield lambda _: None
        return
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task(printable(label))
        yield lambda text: progress.update(task, description=printable(text))


def printable(text: object) -> str:
    """Text on one line. Names come from the model, and must not steer the terminal."""
    return "".join(ascii(x)[1:-1] if unicodedata.category(x) in _UNPRINTABLE else x for x in str(text))


def printable_prose(text: str) -> str:
    """An answer keeps its lines and tabs, and the joiners that emoji and some scripts are written with."""
    return "".join(x if x in "\n\t\u200c\u200d" else printable(x) for x in text)


def say(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)))


def show_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if value:
            first, *more = value if isinstance(value, list) else [value]
            click.echo(f"{click.style(name.ljust(width), bold=True)}  {printable(first)}")
            for line in more:
                say(f"{'':{width}}  {line}")


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A column whose name starts with `>` is aligned to the right."""
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 400)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def spell_sizes(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items()) or "the fixed shape"


def spell_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"
