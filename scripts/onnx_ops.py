"""Runs the onnx package's operator tests through the whole compiler, and writes docs/onnx-ops.md.

python -m scripts.onnx_ops [--jobs N]      from the repository's root; about 15 minutes of CPU time
"""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
from tests.onnx_import import node_suite

from anyshape._compiler.frontends.onnx.nodes import MICROSOFT, OPERATORS

PAGE = Path(__file__).parent.parent / "docs" / "onnx-ops.md"
VERDICTS = ("passed", "refused", "disputed", "wrong")


def run(name: str) -> node_suite.Outcome:
    return node_suite.outcome(node_suite.cases()[name], node_suite.natively)


def operator_of(name: str) -> str:
    """An expanded test counts for the operator that it expands, and any other graph for its last node."""
    cases = node_suite.cases()
    return cases.get(name.partition("_expanded")[0], cases[name]).model.graph.node[-1].op_type


def page(outcomes: dict[str, node_suite.Outcome]) -> str:
    totals = Counter(outcome.verdict for outcome in outcomes.values())
    counts, reasons = defaultdict(Counter), defaultdict(dict)
    for name, outcome in outcomes.items():
        counts[operator_of(name)][outcome.verdict] += 1
        if outcome.verdict != "passed":
            reasons[operator_of(name)][node_suite.reason(outcome)] = None
    whole = [f"{name} ({count.total()})" for name, count in sorted(counts.items()) if name not in reasons]
    rows = [
        f"| {name} | {' | '.join(str(counts[name][verdict]) for verdict in VERDICTS)} | {'; '.join(reasons[name])} |"
        for name in sorted(reasons)
    ]
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    untested = sorted(name for domain, name in OPERATORS if not domain and name in standard - counts.keys())
    passed = f"{totals['passed']} ({totals['passed'] / len(outcomes):.1%})"
    newline = "\n"
    return f"""# ONNX operators

`python -m scripts.onnx_ops` writes this page. It takes the operator tests of onnx {onnx.__version__} that are in the
default domain and have plain numeric inputs and outputs (bool, integers of 8 to 64 bits, float16, float32 and
float64), apart from Bernoulli's, which expect numpy's own random numbers. It makes **every dim of every input** a
symbol of its own, compiles each model to native code, and compares as the onnx test runner does, at each test's own
tolerance.

| Tests | Passed | Refused by name | Disputed | Wrong |
|---|---|---|---|---|
| {len(outcomes)} | {passed} | {totals["refused"]} | {totals["disputed"]} | {totals["wrong"]} |

A disputed test stores an expected value that is further from the exact answer than its tolerance allows. It counts as
disputed only while anyshape's result is within that tolerance of the exact answer.

## Operators with tests that do not pass

| Operator | Passed | Refused | Disputed | Wrong | Why |
|---|---|---|---|---|---|
{newline.join(rows)}

## Operators whose tests all pass

{", ".join(whole)}.

## Also supported

These have no test of that kind: {", ".join(untested)}, and any other operator that the standard defines by a
function of supported ones.

From ONNX Runtime: SimplifiedLayerNormalization, and in the `com.microsoft` domain \
{", ".join(sorted(name for domain, name in OPERATORS if domain == MICROSOFT))}.
"""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1)
    jobs, names = parser.parse_args().jobs, list(node_suite.cases())
    with ProcessPoolExecutor(jobs) as pool:
        results = dict(zip(names, pool.map(run, names, chunksize=16), strict=True))
    PAGE.write_text(page(results))
    wrong = [name for name, outcome in results.items() if outcome.verdict == "wrong"]
    for name in wrong:
        print(f"{name}: {results[name].detail}")
    raise SystemExit(bool(wrong))
