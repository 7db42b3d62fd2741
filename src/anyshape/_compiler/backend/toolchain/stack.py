"""Tells the runtime of generated code whose frames take more stack than it allows for by itself.

A loop nest keeps a strip of results on the stack for each of its reductions, and nothing bounds how many those are.
"""

from collections.abc import Iterable
from pathlib import Path

REPORT_FLAG = "-fstack-usage"
"""Has the compiler write a `.su` file beside the object, with a line for each function: name, bytes and kind."""

_ALLOWED_FOR = 16 << 10  # the runtime's code.c has the same
_MOST_NESTED = 5  # `run`, `resume`, a routine, a task and an epilogue


def declaration(reports: Iterable[Path]) -> str | None:
    """The C that exports `ash_frame_bytes`, where that is needed."""
    frames = [int(line.split(b"\t")[-2]) for report in reports for line in report.read_bytes().splitlines()]
    total = sum(sorted(frames)[-_MOST_NESTED:])
    if total <= _ALLOWED_FOR:
        return None
    return f'__attribute__((visibility("default"))) const unsigned ash_frame_bytes = {total};\n'
