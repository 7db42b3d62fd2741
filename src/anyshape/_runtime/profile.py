"""Where the time of one call went."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class StepCost:
    """One kernel of the model. `flops` and `bytes` are what its sizes call for, not hardware counts."""

    name: str
    source: str
    seconds: float
    flops: float
    bytes: float

    @property
    def gflops_per_second(self) -> float:
        return self.flops / self.seconds / 1e9

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9


@dataclass(frozen=True, repr=False)
class Profile:
    """The steps that ran, in program order, and the working memory that the call took. Prints as a table."""

    steps: tuple[StepCost, ...]
    working_bytes: int

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def __repr__(self) -> str:
        total = self.seconds
        width = max([len("step"), *(len(step.name) for step in self.steps)])
        lines = [f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7}  {'step':{width}}  source"]
        for step in sorted(self.steps, key=lambda step: -step.seconds):
            rates = f"{step.gflops_per_second:8.1f} {step.gigabytes_per_second:7.1f}"
            lines.append(
                f"{step.seconds * 1e3:9.3f} {step.seconds / total:6.1%} {rates}  {step.name:{width}}  {step.source}"
            )
        lines.append(f"{total * 1e3:9.3f} ms in all, with {self.working_bytes:,} bytes of working memory")
        return "\n".join(line.rstrip() for line in lines)
