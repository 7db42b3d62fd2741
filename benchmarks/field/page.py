"""Writes the survey's tables in docs/models.md from the stored findings."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from benchmarks import report, results

PART = "field"
PAGE = report.DOCS / "models.md"
MATCHES, UNBUILT, NOT_RUN = "matches", "could not be built", "not run"
_FAILURES = ("refused", "too slow", "crashed", "wrong")
PROMISED_SECONDS = 30
Rows = dict[str, dict[str, Any]]


def tables() -> dict[str, str]:
    stored = results.load(PART)
    rows = stored["rows"]
    versions = ", ".join(f"{name} {version}" for name, version in stored["versions"].items())
    return {
        "summary": f"{_summary(rows)}\n\n{_notes(rows)}\nThe versions are {versions}.",
        "failures": _named(rows, _FAILURES),
        "slow": _slow(rows),
        "unbuilt": _named(rows, [UNBUILT]),
    }


def _summary(rows: Rows) -> str:
    by_library = defaultdict(list)
    for name, row in rows.items():
        by_library[name.partition("/")[0]].append(row)
    others = [UNBUILT, *([NOT_RUN] if any(row["verdict"] == NOT_RUN for row in rows.values()) else [])]
    lines = []
    for library, own in (by_library | {"**all**": list(rows.values())}).items():
        counts = Counter(row["verdict"] for row in own)
        judged = sum(counts[verdict] for verdict in (MATCHES, *_FAILURES))
        share = f"{counts[MATCHES] / judged:.1%}" if judged else ""
        lines.append((library, len(own), *(counts[x] for x in (*others, MATCHES, *_FAILURES)), share))
    return report.table(["library", "models", *others, "match", *_FAILURES, "share that match"], lines)


def _notes(rows: Rows) -> str:
    matching = [row for row in rows.values() if row["verdict"] == MATCHES]
    median = statistics.median(row["seconds"] for row in matching)
    return (
        f"From building it to the last comparison, a model that matches takes {median:.0f} s of CPU time at the median."
        f"\nThe worst error is {report.spell_error(max(row['error'] for row in matching))}. "
        f"In {sum(row['varied'] == ['batch'] for row in matching)} of these models only the batch varies."
    )


def _slow(rows: Rows) -> str:
    """Where a finding has no time for compiling alone, its whole time stands for that."""
    judged = {name: row for name, row in rows.items() if row["verdict"] in (MATCHES, "refused")}
    times = {name: row.get("compiling", row["seconds"]) for name, row in judged.items()}
    slow = sorted((name for name in times if times[name] > PROMISED_SECONDS), key=times.__getitem__, reverse=True)
    lines = [(name, f"{times[name]:.0f}") for name in slow]
    return report.table(["model", "seconds"], lines) if lines else "None."


def _named(rows: Rows, verdicts: Sequence[str]) -> str:
    """Models that fail alike share a line."""
    groups = defaultdict(list)
    for name, row in rows.items():
        if row["verdict"] in verdicts:
            groups[row["verdict"], _brief(row["reason"])].append(name)
    lines = [(", ".join(names), verdict, reason) for (verdict, reason), names in groups.items()]
    return report.table(["model", "verdict", "why"], lines, left=3) if lines else "None."


def _brief(reason: str) -> str:
    """Without the advice and the quoted source, which differ between models that fail alike."""
    reason = re.split(r"(?<=\.py):\d+: | To compile it| This was call| The model may| in your environment", reason)[0]
    return f"`{reason.replace('`', ''):.240}`"
