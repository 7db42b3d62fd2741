"""The figures that each benchmark stores, and that `benchmarks.report` turns into the docs."""

import argparse
import json
import os
import platform
import re
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

from benchmarks import THREADS

CACHE = Path(__file__).parent / "cache"
RESULTS = Path(__file__).parent / "results"


def command_line(description: str, names: Iterable[str], rounds: int | None = None) -> argparse.ArgumentParser:
    names = list(names)

    def known(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(names)}")
        return name

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", type=known, default=names, help=f"by default all of {', '.join(names)}")
    parser.add_argument("--save", action="store_true", help="store the figures in benchmarks/results")
    if rounds:
        parser.add_argument("--rounds", type=int, default=rounds)
    return parser


def main(description: str, part: str, names: Iterable[str], measure: Callable, show: Callable, rounds: int) -> None:
    options = command_line(description, names, rounds).parse_args()
    for name in options.names:
        row = measure(name, options.rounds)
        show(name, row)
        if options.save:
            store(part, name, row)


def load(part: str) -> dict:
    path = RESULTS / f"{part}.json"
    return json.loads(path.read_text()) if path.exists() else {"rows": {}}


def store(part: str, name: str, row: dict) -> None:
    """Replaces one row, so that a part can be run a workload at a time."""
    figures = {"machine": _machine(), "rows": load(part)["rows"] | {name: row}}
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{part}.json").write_text(json.dumps(rounded, indent=1) + "\n")


def _machine() -> dict:
    from anyshape._compiler.backend.toolchain import host_targets

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": model[1] if model else platform.machine(),
        "target": host_targets()[0].name,
        "cores": len(os.sched_getaffinity(0)),
        "threads": THREADS,
        "versions": {name: metadata.version(name) for name in ("torch", "transformers", "onnxruntime", "openvino")},
    }
