"""The steps of a call, in the order in which they run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.fuse.expressions import Load, Nest, PackedLoad, walk
from anyshape._compiler.backend.indexing import Strided
from anyshape._compiler.backend.kernels.record import Window
from anyshape._compiler.backend.layout.growth import Grow
from anyshape._compiler.ir.graph import Node, Shape
from anyshape._compiler.ir.sizes import Cond, Size, Symbol

THREADS = Symbol("#threads", 1, 2**31 - 1)  # a dim may be called `threads`, but not this


@dataclass(eq=False)
class Step:
    @property
    def buffers(self) -> Sequence[Buffer]:
        """Those that it reads or writes itself."""
        return ()

    @property
    def binds(self) -> Sequence[Symbol]:
        return ()

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return ()


@dataclass(frozen=True)
class Operand:
    buffer: Buffer
    at: Strided


@dataclass(eq=False)
class Kernel(Step):
    """A loop nest, or the routine for `node` with the nests that it calls back. `fused` are the nodes it computes."""

    node: Node | None
    fused: list[Node]
    operands: list[Operand] = field(default_factory=list)
    nest: Nest | None = None
    bias: Nest | None = None
    scratch: Buffer | None = None

    @property
    def buffers(self) -> Sequence[Buffer]:
        parts = [part for nest in (self.nest, self.bias) if nest for part in walk(nest.body)]
        found = [part.buffer for part in parts if isinstance(part, Load | PackedLoad)]
        return [*(operand.buffer for operand in self.operands), *found, *([self.scratch] if self.scratch else [])]


@dataclass(frozen=True)
class Band:
    """The part of a buffer that a thread holds at a time: `capacity` rows of `width` elements."""

    width: int
    capacity: Size


@dataclass(eq=False, kw_only=True)
class Chain(Kernel):
    """Kernels that take a band of at most `capacity` of the `rows` through all `stages` before the next (chains.py).

    The buffers of `bands` are used nowhere else. With a `window`, the stage at `windowed` reads that of its input.
    """

    stages: list[Kernel]
    rows: Size
    capacity: Size
    bands: dict[Buffer, Band]
    scratch_per_thread: Size
    windowed: int
    window: Window | None

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [buffer for stage in self.stages for buffer in stage.buffers]


@dataclass(eq=False)
class Direct(Step):
    """A node that needs no kernel: a check, reading a number, counting a mask, or a call of the host."""

    node: Node
    operands: list[Operand]

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [operand.buffer for operand in self.operands]

    @property
    def binds(self) -> Sequence[Symbol]:
        return self.node.op.binds


@dataclass(eq=False)
class DrawKey(Step):
    key: Symbol


@dataclass(eq=False)
class Reserve(Step):
    """Allocates a result, or a buffer whose size has just been decided. What it held is lost."""

    buffer: Buffer
    shape: Shape

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [self.buffer]


@dataclass(eq=False)
class Copy(Step):
    target: Buffer
    source: Operand

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [self.target, self.source.buffer]


@dataclass(eq=False)
class SetPointer(Step):
    """From here on, `pointer` lies in `target`, from `position` on."""

    pointer: Buffer
    target: Buffer
    position: Size

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [self.pointer, self.target]


@dataclass(eq=False)
class Swap(Step):
    """Ends an iteration: the two buffers of a carried value trade their memory."""

    current: Buffer
    next: Buffer

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [self.current, self.next]


@dataclass(eq=False)
class MakeRoom(Step):
    """Runs a `Grow` on `source`, which has the given `shape`."""

    op: Grow
    target: Buffer
    source: Buffer
    shape: Shape

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [self.target, self.source]

    @property
    def binds(self) -> Sequence[Symbol]:
        return self.op.binds


@dataclass(eq=False)
class Assign(Step):
    """Sets, all at once, symbols that the enclosing or the next step binds."""

    values: dict[Symbol, Size]


@dataclass(eq=False)
class Branch(Step):
    cond: Cond
    then: list[Step]
    otherwise: list[Step]
    escapes: tuple[Symbol, ...]

    @property
    def binds(self) -> Sequence[Symbol]:
        return self.escapes

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return self.then, self.otherwise


@dataclass(eq=False)
class Repeat(Step):
    """Runs `body` for each `index` below `count`, or else while `flag` is true. `varying` gives first values.

    `kept` are the buffers that outlast an iteration: what the loop carries and stacks.
    """

    body: list[Step]
    kept: Sequence[Buffer]
    index: Symbol | None = None
    count: Size | None = None
    flag: Buffer | None = None
    varying: dict[Symbol, Size] = field(default_factory=dict)

    @property
    def buffers(self) -> Sequence[Buffer]:
        return self.kept

    @property
    def binds(self) -> Sequence[Symbol]:
        return list(self.varying)

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return [self.body]


@dataclass(frozen=True)
class Task:
    """A loop that one thread can run. `work` is about how many multiply-adds take as long as one iteration."""

    steps: list[Step]
    iterations: Size
    work: Size
    weight_bytes: int


@dataclass(eq=False)
class Concurrent(Step):
    """Two tasks that may run at once (concurrency.py)."""

    tasks: list[Task]

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return [task.steps for task in self.tasks]


@dataclass(eq=False)
class Commit(Step):
    """Gives inputs and states their new values. A source is None where it has been written in place."""

    updates: list[tuple[Buffer, Operand | None]]

    @property
    def buffers(self) -> Sequence[Buffer]:
        return [source.buffer for _, source in self.updates if source]


def all_steps(block: Sequence[Step]) -> Iterator[Step]:
    for step in block:
        yield step
        for inner in step.blocks:
            yield from all_steps(inner)


def used_at_once(step: Step) -> list[Buffer]:
    """The buffers that may be in use as soon as a step starts. Tasks run in no order, so that is all of theirs."""
    users = all_steps([step]) if isinstance(step, Concurrent) else [step]
    return [buffer for user in users for buffer in user.buffers]
