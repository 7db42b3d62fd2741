"""Builds every architecture small, compiles it with dynamic sizes, and compares it with eager at unseen ones.

A run goes on where the last one stopped. Models that are named in full are judged again.
"""

import argparse
import json
import os
from collections import Counter
from importlib import metadata
from pathlib import Path

from benchmarks import report, results
from benchmarks.field import libraries, page
from benchmarks.field.judging import Verdict
from benchmarks.field.running import Survey


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.field", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*/*"], help="such as timm/resnet or 'transformers/qwen*'")
    parser.add_argument("--failures", action="store_true", help="also judge again those that failed")
    parser.add_argument("--eager-only", action="store_true", help="only build the models, and run them in eager")
    parser.add_argument("--seconds", type=int, default=120, help="the CPU time that a model may take")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default=results.CACHE / "field", help="for findings and logs")
    parser.add_argument("--save", action="store_true", help="then store the findings, and write docs/models.md")
    parser.add_argument("--save-only", action="store_true", help="the same for the findings so far, judging nothing")
    options = parser.parse_args()
    if options.eager_only and (options.save or options.save_only):
        parser.error("--eager-only gives no findings to save")
    survey = Survey(options.folder / ("eager" if options.eager_only else ""), options.seconds, options.eager_only)
    if missing := [pattern for pattern in options.names if not libraries.matching(pattern)]:
        parser.error(f"no model is called '{missing[0]}'")
    if not options.save_only:
        _judge(survey, options.names, options.failures, options.jobs)
    if options.save or options.save_only:
        _save(survey)


def _judge(survey: Survey, patterns: list[str], failures_too: bool, jobs: int) -> None:
    chosen = dict.fromkeys(name for pattern in patterns for name in libraries.matching(pattern))
    passed = (Verdict.MATCHES, Verdict.BUILT)
    done = {name for name, row in survey.rows().items() if row["verdict"] in passed or not failures_too}
    for name, row in survey.run([name for name in chosen if name not in done or name in patterns], jobs):
        print(f"{name}: {row['verdict']} ({row['seconds']} s) {row['reason'] or ', '.join(row['varied'])}", flush=True)
    print(dict(Counter(row["verdict"] for name, row in survey.rows().items() if name in chosen)))


def _save(survey: Survey) -> None:
    """A line for each model, so that a change shows in a diff."""
    found = survey.rows()
    rows = {name: found.get(name, {"verdict": page.NOT_RUN}) for name in libraries.matching("*/*")}
    versions = {name: metadata.version(name) for name in ("torch", *libraries.LIBRARIES)}
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items())
    (results.RESULTS / f"{page.PART}.json").write_text(
        f'{{"versions": {json.dumps(versions)}, "rows": {{\n{lines}\n}}}}\n'
    )
    report.fill(page.PAGE, page.tables())


if __name__ == "__main__":
    main()
