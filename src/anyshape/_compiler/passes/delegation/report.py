"""What went where and why, for `inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from anyshape._compiler.ir.graph import Node, Program, ops
from anyshape._compiler.ir.sizes import evaluate
from anyshape._compiler.passes.buckets import Bucket, work_of

_TYPICAL_SIZE = 128


class Report:
    def __init__(self, program: Program, engine: str) -> None:
        self._engine = engine
        self._sizes = {
            x: max(x.low or 0, min(_TYPICAL_SIZE, _TYPICAL_SIZE if x.high is None else x.high)) for x in program.sizes
        }
        self._subgraphs: list[dict[str, Any]] = []
        self._kept: dict[tuple[str, str], dict[str, Any]] = {}
        self._delegated_work = self._kept_work = 0

    def delegated(self, nodes: Sequence[Node], buckets: Sequence[Bucket]) -> None:
        self._delegated_work += self._work(nodes)
        places = [node.source.place for node in nodes if node.source] or [""]
        sizes = [{symbol.name: most for symbol, most in bucket.items()} for bucket in buckets if bucket]
        counts = dict(Counter(map(_name, nodes)).most_common())
        self._subgraphs.append({"ops": counts, "from": places[0], "to": places[-1], "buckets": sizes})

    def kept(self, node: Node, reason: str) -> None:
        self._kept_work += self._work([node])
        first = {"op": _name(node), "count": 0, "source": node.source.place if node.source else "", "reason": reason}
        self._kept.setdefault((_name(node), reason), first)["count"] += 1

    def notes(self) -> dict[str, Any]:
        share = self._delegated_work / max(self._delegated_work + self._kept_work, 1)
        return {
            "engine": self._engine,
            "share": round(share, 4),
            "subgraphs": self._subgraphs,
            "kept": [*self._kept.values()],
        }

    def _work(self, nodes: Sequence[Node]) -> int:
        return max(evaluate(work_of(nodes, self._sizes), self._sizes), 0)


def _name(node: Node) -> str:
    return node.op.function if isinstance(node.op, ops.Map) else type(node.op).__name__
