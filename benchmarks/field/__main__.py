"""Builds every architecture small, compiles it with dynamic sizes, and compares it with eager at unseen ones.

A run goes on where the last one stopped. Models that are named in full are judged again.
"""

import argparse
import os
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

from benchmarks import results
from benchmarks.field import libraries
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
    options = parser.parse_args()
    survey = Survey(
        options.folder / "eager" if options.eager_only else options.folder, options.seconds, options.eager_only
    )

    chosen: dict[str, None] = {}
    for pattern in options.names:
        among = [library for library in libraries.LIBRARIES if fnmatch(library, pattern.partition("/")[0])]
        matching = [name for library in among for name in libraries.names(library) if fnmatch(name, pattern)]
        if not matching:
            parser.error(f"no model is called '{pattern}'")
        chosen |= dict.fromkeys(matching)
    passed = (Verdict.MATCHES, Verdict.BUILT)
    done = {name for name, row in survey.rows().items() if row["verdict"] in passed or not options.failures}
    for name, row in survey.run([x for x in chosen if x not in done or x in options.names], options.jobs):
        print(f"{name}: {row['verdict']} ({row['seconds']} s) {row['reason'] or ', '.join(row['varied'])}", flush=True)
    print(dict(Counter(row["verdict"] for name, row in survey.rows().items() if name in chosen)))


if __name__ == "__main__":
    main()
