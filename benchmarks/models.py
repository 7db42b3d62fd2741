"""Writes docs/models.md: each architecture of tests/models/zoo through `anyshape.compile` and `torch.compile`."""

import functools
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import anyshape
from benchmarks import contest, report, results, timing

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from dynamo.native_share import native_share
from models.catalog import ZOO, assert_same, load

ROUNDS = 7


def as_a_file(name: str) -> dict:
    case, start = load(name), _cpu_seconds()
    compiled = case.compile()
    seconds = _cpu_seconds() - start
    results.CACHE.mkdir(exist_ok=True)
    compiled.save(results.CACHE / "zoo.ash")
    model = anyshape.load(results.CACHE / "zoo.ash", threads=1)
    row = {"compile_seconds": seconds, **_compare(model, name)}
    passes = {"anyshape": timing.stream(model, case.inputs), "eager": timing.stream(case.model, case.inputs)}
    times = timing.alternate(passes, ROUNDS)
    return row | {"speed_up": min(times["eager"]) / min(times["anyshape"])}


def through_dynamo(name: str, retrace: bool = True) -> dict:
    counts = []
    handler = logging.Handler()
    handler.emit = lambda record: counts.append(record.args)
    log = logging.getLogger("anyshape")
    log.setLevel(logging.INFO)
    log.handlers = [handler]
    torch.compiler.reset()
    case = load(name)
    model = torch.compile(case.model, backend="anyshape", dynamic=True)
    model(*case.inputs[0])
    row = {"graphs": len(counts), "native": sum(x for x, _ in counts)}
    row["share"] = native_share(model, case.model, case.inputs[:1])
    with torch.compiler.set_stance("default" if retrace else "fail_on_recompile"):
        return row | _compare(model, name)


PARTS = {"zoo_files": as_a_file, "zoo_dynamo": through_dynamo}


def _compare(model: Callable, name: str) -> dict:
    case, errors, compared = load(name), [], 0
    for arguments in case.inputs:
        try:
            got, wanted = (pytree.tree_leaves(run(*arguments)) for run in (model, case.model))
        except RuntimeError as error:
            if "fail_on_recompile" not in str(error):
                raise
            continue
        assert_same(got, wanted)
        compared += 1
        pairs = [(x, y) for x, y in zip(got, wanted) if torch.is_tensor(y) and y.is_floating_point() and y.any()]
        errors += [contest.error(lambda x: x, [(x,)], [y]) for x, y in pairs]
    return {"error": max(errors), "inputs": f"{compared} of {len(case.inputs)}"}


def _cpu_seconds() -> float:
    """The C compiler's included."""
    return sum(os.times()[:4])


def write_page() -> None:
    files, dynamo = (results.load(part)["rows"] for part in PARTS)

    def cells(row: dict | None, *figures: Callable[[dict], object]) -> list[object]:
        if row is None or "failure" in row:
            return [row["failure"] if row else "not run", *[""] * (2 + len(figures))]
        # A file has no share, since all of it is native.
        status = "matches" if row.get("share", 1) >= 0.5 else "ran eagerly"
        return [status, row["inputs"], report.spell_error(row["error"]), *(figure(row) for figure in figures)]

    first = [
        (name, *cells(files.get(name), lambda x: f"{x['compile_seconds']:.1f}", lambda x: f"{x['speed_up']:.1f}x"))
        for name in ZOO
    ]
    second = [
        (name, *cells(dynamo.get(name), lambda x: x["graphs"], lambda x: x["native"], lambda x: f"{x['share']:.1%}"))
        for name in ZOO
    ]
    tables = {
        "files": report.table(
            ["model", "status", "inputs", "error", "compile time, s", "speed against eager"], first, left=2
        ),
        "dynamo": report.table(
            ["model", "status", "inputs", "error", "graphs", "ops native", "work native"], second, left=2
        ),
    }
    report.fill(report.DOCS / "models.md", tables)


def main() -> None:
    parser = results.command_line(__doc__, ZOO)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--quick", action="store_true", help="skip the inputs for which Dynamo would trace again")
    options = parser.parse_args()
    parts = PARTS | {"zoo_dynamo": functools.partial(through_dynamo, retrace=not options.quick)}
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for part in [options.only] if options.only else PARTS:
        for name in options.names:
            try:
                row = parts[part](name)
            except Exception as error:  # a failure is a finding too
                row = {"failure": f"{type(error).__name__}: {' '.join(str(error).split()):.150}"}
            print(part, name, row, flush=True)
            if options.save:
                results.store(part, name, row)
    if options.save:
        write_page()


if __name__ == "__main__":
    main()
