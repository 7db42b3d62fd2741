"""All the workloads, and the two sets in which they are reported."""

from benchmarks import wide_workloads, workloads

WORKLOADS = workloads.WORKLOADS
WIDE_TEN = [name for name in WORKLOADS if hasattr(wide_workloads, name)]
FIRST_NINE = [name for name in WORKLOADS if name not in WIDE_TEN]
