"""Joins neighbouring kernels into chains, which run band by band while their data is in the cache.

In `y = gelu(norm(x) @ w1) @ w2`, row `r` of each result needs only row `r` of the one before. So a thread takes a band
of rows through all three kernels. The hidden layer is then never whole: its buffer holds one band for each thread. A
value that is also read after the chain is stored whole, so a chain may have several results.

One stage may be a convolution that reads a window of lines, as between the two 1x1 layers of a MobileNet block. The
stages before it then compute the lines that its band needs.

A kernel gives a row the same bits in any band, so this changes only speed and memory.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from anyshape._compiler.backend.fuse.buffers import Buffer, BufferKind
from anyshape._compiler.backend.fuse.expressions import Load, Loop, Nest, PackedLoad, Reduction, Store, walk
from anyshape._compiler.backend.fuse.steps import THREADS, Band, Chain, Kernel, Reserve, Step, all_steps
from anyshape._compiler.backend.indexing import flat
from anyshape._compiler.backend.kernels import record_of
from anyshape._compiler.backend.kernels.record import RowWise, Window
from anyshape._compiler.backend.typical import typical
from anyshape._compiler.ir.graph import DType
from anyshape._compiler.ir.sizes import Size, maximum, minimum, product, size, upper_bound

_BAND_BYTES = 160 << 10  # with the weights, a band should stay in a core's L2
_MOST_WEIGHT_BYTES = 640 << 10
_LEAST_SAVED_BYTES = 64 << 10  # less than this stays in the cache anyway
_FEWEST_ROWS, _MOST_ROWS, _ROW_UNIT = 48, 576, 48
_MOST_STAGES = 12
_LONGEST_LOOP = 1 << 14  # within one row, so that a band ends soon after a cancellation


@dataclass(frozen=True)
class _Access:
    """`width` is how many elements of the buffer belong to each row, or None if rows may meet in it."""

    buffer: Buffer
    width: int | None
    writes: bool = False
    through_window: bool = False


@dataclass(frozen=True)
class _Stage:
    kernel: Kernel
    rows: Size
    window: Window | None
    accesses: list[_Access]

    @cached_property
    def weight_bytes(self) -> int:
        return sum(int(x.buffer.bytes) for x in self.kernel.operands if x.buffer.kind is BufferKind.WEIGHT)


def form_chains(steps: list[Step]) -> None:
    """Changes the steps in place."""
    uses = Counter(buffer for step in all_steps(steps) for buffer in set(step.buffers))
    for block in [steps, *(block for step in all_steps(steps) for block in step.blocks)]:
        block[:] = list(_chained(_with_results_reserved_early(block), uses))


def _with_results_reserved_early(block: Sequence[Step]) -> list[Step]:
    """Kernels decide no size, so a result can be allocated before them, where it does not part them."""
    steps: list[Step] = []
    kernels: list[Step] = []
    for step in block:
        if isinstance(step, Kernel):
            kernels.append(step)
        elif isinstance(step, Reserve) and step.buffer.kind is BufferKind.RESULT:
            steps.append(step)
        else:
            steps += [*kernels, step]
            kernels = []
    return steps + kernels


def _chained(block: Sequence[Step], uses: Counter[Buffer]) -> Iterator[Step]:
    """Takes the chains that keep the most bytes from memory, over the whole block."""
    stages = [_as_stage(step) if isinstance(step, Kernel) else None for step in block]
    # For the steps from each place on: the bytes that the best choice saves, and its first chain.
    best: list[tuple[int, _Run | None]] = [(0, None)] * (len(block) + 1)
    for start in reversed(range(len(block))):
        best[start] = best[start + 1][0], None
        for run in _runs(stages[start : start + _MOST_STAGES], uses):
            saved = run.saved_bytes
            if saved >= _LEAST_SAVED_BYTES and saved + best[start + len(run.stages)][0] > best[start][0]:
                best[start] = saved + best[start + len(run.stages)][0], run
    start = 0
    while start < len(block):
        chosen = best[start][1]
        yield chosen.as_chain() if chosen else block[start]
        start += len(chosen.stages) if chosen else 1


@dataclass(frozen=True)
class _Run:
    """Stages that may form a chain. `widths` has the buffers that pass between them, and `local` those of these that
    nothing else uses. The stage at `windowed` reads a window of what the ones before it compute."""

    stages: Sequence[_Stage]
    widths: dict[Buffer, int]
    local: list[Buffer]
    windowed: int

    @property
    def saved_bytes(self) -> int:
        """A local buffer is neither written to memory nor read from it. Another is only not read."""
        read = {access.buffer for stage in self.stages for access in stage.accesses if not access.writes}
        return sum(typical(x.bytes) * (2 if x in self.local else 1) for x in self.widths if x in read)

    def as_chain(self) -> Chain:
        """Also shrinks the local buffers."""
        rows, first = self.stages[-1].rows, self.stages[0]
        window = self.stages[self.windowed].window if self.windowed else None
        earlier = {access.buffer for stage in self.stages[: self.windowed] for access in stage.accesses}
        # Rows of the window's input for each row of its result.
        ratio = max(1, round(typical(first.rows) / max(typical(rows), 1)))
        row_bytes = sum(w * x.dtype.bytes * (ratio if x in earlier else 1) for x, w in self.widths.items())
        wanted = min(max(_BAND_BYTES // row_bytes // _ROW_UNIT * _ROW_UNIT, _FEWEST_ROWS), _MOST_ROWS)
        capacity = earlier_capacity = minimum(rows, wanted)
        if window:
            capacity = minimum(rows, wanted + window.width)
            earlier_capacity = minimum(first.rows, wanted * ratio + window.span * window.input_width)
        bands = {x: Band(self.widths[x], earlier_capacity if x in earlier else capacity) for x in self.local}
        for buffer, band in bands.items():
            buffer.elements = band.capacity * band.width * size(THREADS)

        kernels = [stage.kernel for stage in self.stages]
        scratch = Buffer(BufferKind.PLANNED, DType.u8, size(0))
        per_thread = size(0)
        for kernel in kernels:
            if kernel.node and (record := record_of(kernel.node.op)):
                kernel.scratch, per_thread = scratch, maximum(per_thread, record.scratch(kernel.node).per_tile)
        scratch.elements = per_thread * size(THREADS)
        return Chain(
            next(kernel.node for kernel in kernels if kernel.node),
            [node for kernel in kernels for node in kernel.fused],
            scratch=scratch,
            stages=kernels,
            rows=rows,
            capacity=capacity,
            bands=bands,
            scratch_per_thread=per_thread,
            windowed=self.windowed,
            window=window,
        )


def _runs(candidates: Sequence[_Stage | None], uses: Counter[Buffer]) -> Iterator[_Run]:
    """The valid runs that start at the first candidate."""
    stages: list[_Stage] = []
    windowed = 0
    for stage in candidates:
        if stage is None:
            return
        written = {access.buffer for before in stages for access in before.accesses if access.writes}
        if stage.window and stage.kernel.operands[0].buffer in written:
            rows_read = stage.window.input_lines * stage.window.input_width * stage.kernel.operands[0].at.shape[0]
            if windowed or rows_read != stages[-1].rows:
                return
            windowed = len(stages)
        elif stages and stage.rows != stages[-1].rows:
            return
        stages.append(stage)
        if sum(each.weight_bytes for each in stages) > _MOST_WEIGHT_BYTES:
            return
        if len(stages) > 1 and any(each.kernel.node for each in stages):
            run = _checked_run(list(stages), windowed, uses)
            if run is None:
                return
            yield run


def _checked_run(stages: Sequence[_Stage], windowed: int, uses: Counter[Buffer]) -> _Run | None:
    """None unless each stage finds all that it reads of the others' results in its own band."""
    by_buffer: dict[Buffer, list[tuple[int, _Access]]] = defaultdict(list)
    for place, stage in enumerate(stages):
        for access in stage.accesses:
            by_buffer[access.buffer].append((place, access))
    widths, local = {}, []
    for buffer, accesses in by_buffer.items():
        places = {place for place, _ in accesses}
        if not any(access.writes for _, access in accesses):
            continue
        is_local = buffer.kind is BufferKind.PLANNED and uses[buffer] == len(places)
        # Bands overlap before the window, so a buffer that threads shared would be written twice.
        crosses_window = any(place >= windowed and not access.through_window for place, access in accesses)
        if min(places) < windowed and (crosses_window or not is_local):
            return None
        if any(access.through_window and place != windowed for place, access in accesses):
            return None
        if len(places) > 1 or min(places) < windowed:
            width, *others = {access.width for _, access in accesses}
            if width is None or others:
                return None
            widths[buffer] = width
            if is_local:
                local.append(buffer)
    return _Run(stages, widths, local, windowed)


def _as_stage(kernel: Kernel) -> _Stage | None:
    nest = kernel.nest
    if nest is None or nest.serial or nest.batch or kernel.bias:
        return None
    if any(upper_bound(loop.extent) > _LONGEST_LOOP for loop in _loops_within_a_row(nest)):
        return None
    rows = product(loop.extent for loop in nest.rows)
    accesses = [
        _Access(part.buffer, _width_in_nest(part, nest, rows) if isinstance(part, Load) else None, type(part) is Store)
        for part in walk(nest.body)
        if isinstance(part, Load | PackedLoad)
    ]
    if kernel.node is None:
        return _Stage(kernel, rows, None, accesses)
    record = record_of(kernel.node.op)
    row_wise = record.row_wise(kernel.node, [x.at for x in kernel.operands]) if record else None
    if row_wise is None:
        return None
    first, *others = kernel.operands
    accesses.append(_Access(first.buffer, _width_of_operand(kernel, row_wise), through_window=bool(row_wise.window)))
    accesses += [_Access(x.buffer, None) for x in others]
    return _Stage(kernel, row_wise.rows, row_wise.window, accesses)


def _loops_within_a_row(nest: Nest) -> Iterator[Loop]:
    yield from (*nest.within, nest.columns)
    for part in walk(nest.body):
        if isinstance(part, Reduction):
            yield from part.loops


def _width_in_nest(access: Load, nest: Nest, rows: Size) -> int | None:
    """The position must be `row * width + offset`, with an offset below the width."""
    counters = [counter for loop in nest.rows for counter in (*loop.absorbed, loop.counter)]
    if not counters:
        return None
    width = access.position.split(counters[-1])[0].constant
    if width is None or access.buffer.elements != rows * width:
        return None
    extents = [counter.limit + 1 for counter in counters if counter.limit is not None]
    offset = access.position - flat([size(counter) for counter in counters], extents) * width
    is_inside = offset.symbols.isdisjoint(counters) and (offset >= 0).proved and (offset < width).proved
    return width if is_inside else None


def _width_of_operand(kernel: Kernel, row_wise: RowWise) -> int | None:
    operand, width = kernel.operands[0], row_wise.input_stride.constant
    *leading, length = operand.at.shape
    if width is None or operand.buffer.elements != product(leading) * width:
        return None
    return width if (operand.at.offset >= 0).proved and (operand.at.offset + length <= width).proved else None
