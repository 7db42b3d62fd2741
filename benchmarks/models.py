"""Writes the last table of docs/models.md: each architecture of tests/models/zoo through `torch.compile`."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

from benchmarks import contest, report, results

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from dynamo.native_share import native_share
from models.catalog import ZOO, assert_same, load

PART = "zoo_dynamo"


def through_dynamo(name: str, retrace: bool) -> dict:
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


def write_page() -> None:
    rows = results.load(PART)["rows"]

    def cells(row: dict | None) -> list[object]:
        if row is None or "failure" in row:
            return [row["failure"] if row else "not run", *[""] * 5]
        status = "matches" if row["share"] >= 0.5 else "ran eagerly"
        figures = report.spell_error(row["error"]), row["graphs"], row["native"], f"{row['share']:.1%}"
        return [status, row["inputs"], *figures]

    columns = ["model", "status", "inputs", "error", "graphs", "ops native", "work native"]
    lines = [(name, *cells(rows.get(name))) for name in ZOO]
    report.fill(report.DOCS / "models.md", {"dynamo": report.table(columns, lines, left=2)})


def main() -> None:
    parser = results.command_line(__doc__, ZOO)
    parser.add_argument("--quick", action="store_true", help="skip the inputs for which Dynamo would trace again")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in options.names:
        try:
            row = through_dynamo(name, retrace=not options.quick)
        except Exception as error:  # a failure is a finding too
            row = {"failure": f"{type(error).__name__}: {' '.join(str(error).split()):.150}"}
        print(name, row, flush=True)
        if options.save:
            results.store(PART, name, row)
    if options.save:
        write_page()


if __name__ == "__main__":
    main()
