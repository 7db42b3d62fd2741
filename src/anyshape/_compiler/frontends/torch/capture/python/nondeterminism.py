"""Values that differ from call to call for reasons outside the model: Python's random numbers, the time, a stream.

Many models draw one and use it only in training. So a float is traced as an unknown, which no result may depend on.
The one use of the time that compiles is a time limit: see `without_time_limit`.
"""

from __future__ import annotations

import ast
import datetime
import io
import os
import queue
import random
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from anyshape._compiler.frontends.torch.capture.symbolic.mutable import GENERATORS
from anyshape._compiler.frontends.torch.capture.symbolic.numbers import Bool, wrap
from anyshape._compiler.frontends.torch.capture.symbolic.trace import Refusal, Trace
from anyshape._compiler.frontends.torch.lowering import as_cond
from anyshape._compiler.ir.graph import DType, Graph, Node, Source, ops
from anyshape._compiler.ir.sizes import Cond, Symbol, real_compare, substitute

_CLOCKS = (time.time, time.perf_counter, time.monotonic, time.process_time)
_UUIDS = [getattr(uuid, f"uuid{version}") for version in (1, 4, 6, 7, 8) if hasattr(uuid, f"uuid{version}")]
_OTHERS = (time.time_ns, time.perf_counter_ns, time.monotonic_ns, os.urandom, os.getpid, *_UUIDS, input)
_REMEDY = "use torch's random functions, or pass the value in"
_TIME = "the time"
_COMPLAINTS = ("warn", "warning", "error", "critical")


class Nondeterminism:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._unknowns: dict[Node, str] = {}
        self._clocks: set[Symbol] = set()
        self._seeded: dict[int, Any] = trace.journal.created({})
        self._torch_seeded_at: Source | None = None

    def draw(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A stand-in for the result of a native call, or None if that is the same in every call of the model."""
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        if any(function is clock for clock in _CLOCKS):
            return self._unknown(_TIME)
        if any(function is other for other in _OTHERS) or (owner is datetime.datetime and name.endswith("now")):
            raise self._trace.refuse(f"the model depends on what {name}() gives", "pass the value in")
        is_stream = isinstance(owner, io.IOBase | queue.SimpleQueue) and not self._trace.journal.created_at(owner)
        if is_stream and name.startswith(("read", "get", "tell", "qsize", "empty")):
            raise self._trace.refuse(
                f"the model reads a {type(owner).__name__} that outlasts a call", "pass the value in"
            )
        if function is torch.manual_seed:
            self._torch_seeded_at = self._trace.b.source
        if args and (isinstance(args[0], random.Random) or _is_numpy_random(args[0])) and hasattr(args[0], name):
            owner, *args = args  # a method that is not written in C
        generator = getattr(owner, "bit_generator", owner) if _is_numpy_random(owner) else owner
        if not isinstance(generator, GENERATORS):
            return None
        if name == "seed" and any(seed is not None for seed in (*args, *kwargs.values())):
            self._trace.journal.touch(self._seeded)
            self._seeded[id(generator)] = generator
        is_repeatable = id(generator) in self._seeded or self._trace.journal.created_at(owner)
        if is_repeatable or isinstance(generator, torch.Generator) or name.startswith("get"):
            return None
        if not kwargs and (name, *args) in (("random",), ("rand",), ("uniform",), ("uniform", 0, 1)):
            return self._unknown("a random number from outside torch", is_fraction=True)
        raise self._trace.refuse("the model draws random numbers from outside torch", _REMEDY)

    def made(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        """A generator that a call makes gives the same numbers in every call only if it has a seed."""
        is_generator = isinstance(result, random.Random) or _is_numpy_random(result)
        if is_generator and getattr(function, "__name__", "") in ("default_rng", type(result).__name__):
            if isinstance(result, random.SystemRandom) or all(x is None for x in (*args, *kwargs.values())):
                raise self._trace.refuse("the model makes a random generator without a seed", _REMEDY)
            self._trace.journal.created(result)

    def without_time_limit(self, node: ast.If, flag: Any) -> Any:
        """The test of an `if`, decided where it gives up on work that has taken too long, and complains of that.

            if time.time() - start > limit:
                log.warning("out of time")
                break

        A compiled model then does all the work, as eager does on a machine that is fast enough. A limit that ends the
        work without a complaint may be how the model is meant to stop, so that stays a dependence on the time.
        """
        if not isinstance(flag, Bool) or not (clocks := self._clocks & flag.expr.symbols):
            return flag
        cond: Cond = as_cond(flag.expr)
        # The clock stands still, at two dates. They give one answer only if it is the time elapsed that counts.
        answers = {self._trace.b.known(substitute(cond, dict.fromkeys(clocks, date))) for date in (0.0, 2.0**40)}
        in_time = answers.pop()
        if answers or in_time is None or not _complains(node.orelse if in_time else node.body):
            return flag
        self._trace.observed.time_limits[self._trace.b.source] = None
        return in_time

    def check_unused(self, graph: Graph) -> None:
        for node in graph.walk():
            if node in self._unknowns:
                raise Refusal(
                    f"the model depends on {self._unknowns[node]}:\n  {node.source}\nTo compile it, {_REMEDY}."
                )
            if isinstance(node.op, ops.Random) and self._torch_seeded_at is not None:
                raise Refusal(
                    f"the model seeds torch's generator, whose numbers a compiled model cannot repeat:\n"
                    f"  {self._torch_seeded_at}\nTo compile it, draw them beforehand and keep them in a buffer."
                )

    def _unknown(self, what: str, *, is_fraction: bool = False) -> Any:
        b = self._trace.b

        def place() -> Any:
            node = b.place(ops.Random(DType.f64, ()))
            self._unknowns[node] = what
            value = b.read_float(node.output, symbol := b.fresh(real=True))
            if what is _TIME:
                self._clocks.add(symbol)
            if is_fraction:  # so that `random() < rate` is decided for a rate of 0
                b.facts = b.facts.assume(~real_compare("lt", value, 0.0) & real_compare("le", 0.0, value))
            return value

        return wrap(self._trace, self._trace.once(what, place))


def _complains(block: Sequence[ast.stmt]) -> bool:
    """Whether it raises, or warns before anything else."""
    match block:
        case [ast.Raise(), *_] | [ast.Expr(), ast.Raise()]:
            return True
        case [ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(name))), *_]:
            return name in _COMPLAINTS
    return False


def _is_numpy_random(item: Any) -> bool:
    return type(item).__module__.startswith("numpy.random")
