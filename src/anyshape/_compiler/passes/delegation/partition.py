"""The partitioner: replaces the largest subgraphs that an engine takes by calls to it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from anyshape._compiler.ir.graph import Builder, DType, Graph, If, Node, Program, Rewriter, Value, ops
from anyshape._compiler.ir.graph.rewrite import symbols_of
from anyshape._compiler.ir.sizes import all_of, real, size
from anyshape._compiler.passes.buckets import Bucket, CannotPad, dispatch, fix_shapes, plan_buckets, shaping_symbols
from anyshape._compiler.passes.delegation.offer import Declined, host_call, offer
from anyshape._compiler.passes.delegation.placement import place_nodes, size_preludes
from anyshape._compiler.passes.delegation.report import Report
from anyshape._compiler.passes.delegation.subgraph import DATAFLOW, VIEWS, Subgraph, cut_out, is_free, values_used
from anyshape._compiler.passes.stages import Side
from anyshape._errors import CompileError, Error
from anyshape.delegate import Delegate, OnnxRuntime, register

_DEFAULT_BUCKET_COUNT = 4


def delegate(program: Program, choice: object, buckets: object = None) -> Program:
    """With `buckets`, or if it asks for them, the engine is given only fixed shapes."""
    engine, notes = _engine(choice), dict(program.notes)
    plan = None
    if buckets is not None or engine.fixed_shapes:
        plan = plan_buckets(program, _DEFAULT_BUCKET_COUNT if buckets is None else buckets)
        notes["buckets"] = plan.notes
    label = f"{engine.name}:{engine.provider}" if isinstance(engine, OnnxRuntime) else engine.name
    report = Report(program, label)
    graph = _Partitioner(program.graph, engine, plan.buckets if plan else (), report).run()
    return dataclasses.replace(program, graph=graph, notes={**notes, "delegation": report.notes()})


def _engine(choice: object) -> Delegate:
    try:
        if isinstance(choice, str) and choice.partition(":")[0] == OnnxRuntime.name:
            choice = OnnxRuntime(*choice.split(":", 1)[1:])  # type: ignore[arg-type]
        if not isinstance(choice, Delegate):
            raise CompileError(
                "delegate: expected 'onnxruntime', 'onnxruntime:PROVIDER' or an instance of "
                f"anyshape.delegate.Delegate; got {choice!r:.80}"
            )
        register(choice)
    except Error as error:
        raise CompileError(str(error)) from None
    return choice


class _Partitioner(Rewriter):
    """Partitions the outermost region and the branches of each `If`. A loop goes over whole or not at all."""

    def __init__(self, graph: Graph, engine: Delegate, buckets: Sequence[Bucket], report: Report) -> None:
        super().__init__(graph)
        self._engine, self._buckets, self._report = engine, buckets, report
        self._largest = {symbol: max(bucket[symbol] for bucket in buckets) for symbol in (buckets or [{}])[0]}
        self._symbols = symbols_of(graph)
        self._regions = {graph, *_branches(graph)}

    def copy(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        if graph not in self._regions:
            return super().copy(graph, arguments)
        self._record(graph.parameters, arguments)
        preludes = size_preludes(graph)
        offered = [
            node for node in graph.nodes if not (is_free(node) or isinstance(node.op, ops.Check | ops.Item | If))
        ]
        reasons = {
            node: "it leads to a size or a check" if node in preludes else self._objection(node) for node in offered
        }
        stages = place_nodes(graph, {node for node in offered if reasons[node] is None})
        for stage, nodes in enumerate(stages.members):
            if Side.of(stage) is Side.ENGINE:
                reason = self._hand_over(graph, nodes)
                if reason is None:
                    continue
                reasons.update(dict.fromkeys(nodes, reason))
            for node in nodes:
                if (reason := reasons.get(node)) is not None:
                    self._report.kept(node, reason)
                self._keep(node)
        return [self._copy_of(value) for value in graph.outputs]

    def _copy_of(self, value: Value) -> Value:
        """Free nodes are copied only once our side needs them, since the engine may have kept their inputs."""
        if value not in self.copies and value.node is not None:
            self._keep(value.node)
        return self.copies[value]

    def _keep(self, node: Node) -> None:
        for value in values_used(node):
            self._copy_of(value)
        self._record(node.outputs, self.copy_node(node, [self.copies[value] for value in node.inputs]))

    def _objection(self, node: Node) -> str | None:
        if node.op.binds:
            return "the size of its result depends on data"
        if node.op.has_effect:
            return "it holds a run-time check"
        if any(isinstance(inner.op, ops.Random) for inner in Graph((), (node,), ()).walk()):
            return "random draws follow the model's seed"
        program = cut_out([node], node.outputs).program
        try:
            offer(self._engine, fix_shapes(program, self._largest) if self._buckets else program)
        except CannotPad as error:
            return f"it cannot be given a fixed shape: {error.reason}"
        except Declined as error:
            return str(error)
        return None

    def _hand_over(self, graph: Graph, nodes: Sequence[Node]) -> str | None:
        """Replaces a stage by a call to the engine, or says why not."""
        if all(isinstance(node.op, VIEWS) for node in nodes):
            return "there is no arithmetic beside it to hand over"
        outputs = _needed_after(graph, nodes)
        subgraph = cut_out(nodes, outputs)
        buckets = self._reachable_buckets(subgraph)
        try:
            replacement = self._replacement(subgraph.program, buckets)
        except (CannotPad, Declined) as error:
            return str(error)
        self.source = next((node.source for node in nodes if node.source), None)
        arguments = [self.copies[value] for value in subgraph.tensors]
        for symbol in subgraph.scalars:
            number = self.updated(real(symbol) if symbol.real else size(symbol))
            arguments.append(self.scalar(number, DType.f64 if symbol.real else DType.i64))
        self._record(outputs, super().copy(replacement, arguments))
        self._report.delegated(nodes, buckets)
        return None

    def _reachable_buckets(self, subgraph: Subgraph) -> list[Bucket]:
        """Each bucket, cut down to the subgraph's sizes, unless no call could come to it here."""
        shaping, facts = shaping_symbols(subgraph.program.graph), self.facts
        reachable: list[Bucket] = []
        for whole in self._buckets:
            bucket = {symbol: most for symbol, most in whole.items() if symbol in shaping}
            holds = all_of(size(symbol) <= most for symbol, most in bucket.items())
            if not facts.prove(~holds) and bucket not in reachable:
                reachable.append(bucket)
                if facts.prove(holds):
                    break
                facts = facts.assume(~holds)
        return reachable

    def _replacement(self, program: Program, buckets: Sequence[Bucket]) -> Graph:
        def call(b: Builder, called: Program, arguments: Sequence[Value]) -> Sequence[Value]:
            b.source = next((node.source for node in program.graph.nodes if node.source), None)
            return b.place(host_call(self._engine, called), *arguments).outputs

        if self._buckets and not buckets:
            raise Declined("no bucket holds the sizes at which it runs")
        if buckets:
            return dispatch(program, buckets, call, self._symbols)
        b = Builder()
        return b.finish(call(b, program, [b.parameter(value.type) for value in program.graph.parameters]))


def _branches(graph: Graph) -> list[Graph]:
    regions = [region for node in graph.nodes if isinstance(node.op, If) for region in node.op.regions]
    return [*regions, *(inner for region in regions for inner in _branches(region))]


def _needed_after(graph: Graph, nodes: Sequence[Node]) -> list[Value]:
    """The results of `nodes` that anything else reads, directly or through free nodes."""
    inside = set(nodes)
    others = (node for node in graph.nodes if node not in inside and not is_free(node))
    needed = set(DATAFLOW.cut(others, graph.outputs).inputs)
    return [value for node in nodes for value in node.outputs if value in needed]
