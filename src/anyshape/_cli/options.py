"""The flags that several commands take, and their notation."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from anyshape._cli.terminal import Mistake
from anyshape._format.manifest import DTYPES

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class ShapeFlag:
    name: str | None
    dims: str
    dtype: str | None


class Notation(click.ParamType):  # type: ignore[type-arg]  # generic only in newer releases of click
    """A flag's value, as a pattern and what to make of its groups."""

    def __init__(self, name: str, pattern: str, example: str, build: Callable[..., Any]) -> None:
        self.name, self._pattern, self._example, self._build = name, pattern, example, build

    def get_metavar(self, *args: Any, **kwargs: Any) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (match := re.fullmatch(rf"\s*(?:{self._pattern})\s*", value)):
            self.fail(f"cannot read '{value}'; write {self.name}, as in {self._example}", param, ctx)
        return self._build(*match.groups())


_NAME = r"([^=]+?)\s*=\s*"
SHAPE = Notation(
    "[NAME=]DIMS[:TYPE]",
    rf"(?:{_NAME})?\[?([^:=\[\]]*)\]?\s*(?::\s*({'|'.join(DTYPES)}))?",
    f"'b 3 h w' or 'ids=b s:i64'; the types are {', '.join(DTYPES)}",
    lambda name, dims, dtype: ShapeFlag(name, dims.strip(), dtype),
)
BOUND = Notation(
    "NAME=LOW:HIGH",
    _NAME + r"(\d+)\s*(?::|\.\.|,|-)\s*(\d+)?",
    "s=1:512, or s=1: for no upper limit",
    lambda name, low, high: (name, (int(low), high and int(high))),
)
SWEEP = Notation(
    "NAME=N,N,...",
    _NAME + r"(\d+(?:\s*,\s*\d+)*)",
    "s=16,64,256",
    lambda name, values: (name, [int(value) for value in values.split(",")]),
)
POINT = Notation(
    "NAME=N,NAME=N",
    r"([^=,]+=\s*\d+(?:\s*,[^=,]+=\s*\d+)*)",
    "b=1,s=32",
    lambda text: {name.strip(): int(value) for name, value in (part.split("=") for part in text.split(","))},
)
SHARE = Notation(
    "SHARE",
    r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(%?)",
    "0.01 or 1%",
    lambda number, percent: float(number) / (100 if percent else 1),
)
OPTION = Notation(
    "NAME=VALUE",
    r"([A-Za-z_][\w-]*)\s*=((?s:.*))",
    "num_beams=4 or language=de",
    lambda name, value: (name.replace("-", "_"), _literal(value)),
)
TIE = Notation(
    "INPUT=RESULT",
    _NAME + "(.+?)",
    "past=present, by name or position",
    lambda *ends: tuple(int(end) if end.isdecimal() else end for end in ends),
)


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


shape_flags = _together(
    click.option(
        "-s", "--shape", "shapes", type=SHAPE, multiple=True,
        help="An input's dims, as in 'b 3 h w': a name varies and a number is fixed. Repeat it for each input, "
        "in order or by name. TYPE, f32 by default, is needed only where there is no example.",
    ),
    click.option("-b", "--bound", "bounds", type=BOUND, multiple=True, help="A dim's range, as in s=1:512."),
)  # fmt: skip
example_flag = click.option(
    "-e", "--example", "examples", multiple=True, metavar="[NAME=]FILE", help="Example inputs, as .npy or .npz files."
)
_bucket_flags = (
    click.option("--bucket", type=POINT, multiple=True, help="A fixed shape to pad calls to, as in b=1,s=32."),
    click.option("--buckets", type=click.IntRange(1), metavar="N", help="Choose this many buckets."),
)
bucket_flags = _together(
    *_bucket_flags,
    click.option(
        "--sample", type=click.Path(path_type=Path), metavar="FILE",
        help='Real sizes for --buckets to fit, as a JSON list such as [{"b": 1, "s": 17}, ...].',
    ),
)  # fmt: skip
bucket_and_sample_flags = _together(
    *_bucket_flags,
    click.option(
        "--sample", "samples", type=click.Path(path_type=Path), multiple=True, metavar="FILE",
        help="For --tolerance, the inputs of a real call as an .npy or .npz file, or a folder of those; it may be "
        'repeated. With --task, a text file with a sample on each line, a picture or a sound. '
        'For --buckets, real sizes as a JSON list such as [{"b": 1, "s": 17}, ...].',
    ),
)  # fmt: skip
threads_flag = click.option("-t", "--threads", type=click.IntRange(1), metavar="N", help="By default, every core.")


call_flags = _together(
    click.option("--max-new-tokens", type=int, metavar="N", help="The most tokens to generate."),
    click.option("--temperature", type=float, metavar="T", help="Sample at this temperature."),
    click.option("--seed", type=int, metavar="N", help="Makes random draws repeatable."),
    click.option(
        "--set", "others", type=OPTION, multiple=True,
        help="Any other option of the pipeline's method, as in num_beams=4, top_k=5 or language=de.",
    ),
)  # fmt: skip


def call_options(others: Iterable[tuple[str, Any]], **flags: Any) -> dict[str, Any]:
    """The keyword arguments that `call_flags` give."""
    return dict(others) | {name: value for name, value in flags.items() if value is not None}


def _literal(text: str) -> Any:
    """As in JSON or Python, or else the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text


def bucket_request(bucket: tuple[dict[str, int], ...], buckets: int | None, sample: Path | None) -> Any:
    if bucket and (buckets or sample):
        raise Mistake("give either --bucket for each shape, or --buckets to have them chosen")
    if sample is None:
        return list(bucket) or buckets
    if buckets is None:
        raise Mistake("--sample needs --buckets N, the number of buckets to choose")
    try:
        return {"sample": json.loads(sample.read_bytes(), parse_float=_whole), "count": buckets}
    except OSError as error:
        raise Mistake(f"cannot read '{sample}': {error.strerror}") from error
    except ValueError as error:
        raise Mistake(f"cannot read '{sample}' as JSON: {error}") from error


def _whole(text: str) -> float:
    """pandas and spreadsheets write 17 as 17.0."""
    number = float(text)
    return int(number) if number.is_integer() else number
