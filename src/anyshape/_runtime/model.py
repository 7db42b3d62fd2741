"""A compiled model: call it, ask about it, save it."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from anyshape import _native
from anyshape._errors import ArtifactError, InputError
from anyshape._format.image import read_image, save_image
from anyshape._runtime.arguments import Arguments
from anyshape._runtime.changes import apply_changes, changed_containers
from anyshape._runtime.hosts import Hosts
from anyshape._runtime.mistakes import no_such_member
from anyshape._runtime.mutation import run_mutating
from anyshape._runtime.profile import Profile, StepCost
from anyshape._runtime.results import assembler
from anyshape._runtime.signature import TensorInfo, inputs_of, outputs_of
from anyshape._runtime.states import Identity, load_state, save_state, why_not_truncatable
from anyshape._runtime.tensors import adapt, use_torch

_MOST_THREADS = 1024
_INT64 = range(-(2**63), 2**63)


class _Options(NamedTuple):
    threads: int | None
    memory_limit: int | None
    seed: int | None
    as_torch: bool
    entry: int = 0


class _Program:
    """What the sessions of one entry point share."""

    def __init__(self, image: _native.Image, options: _Options) -> None:
        self.image = image
        self._selected = _native.select_entry(image, options.entry) if options.entry else image
        self.options = options
        self.contents = read_image(memoryview(image), options.entry)
        self.threads = options.threads or _native.usable_cores()
        self.arguments = Arguments(self.contents.manifest)
        self.assemblers = tuple(assembler(variant) for variant in self.contents.manifest.variants)
        self.identity = Identity(self.contents.content_hash, options.entry)
        self.why_not_truncatable = why_not_truncatable(self.contents.manifest.states)
        if options.as_torch:
            use_torch()
        self._hosts: Hosts | None = None

    def open_session(self) -> _native.Session:
        if self._hosts is None:
            self._hosts = Hosts(self.contents.manifest.hosts, self.threads)
        limit = -1 if self.options.memory_limit is None else self.options.memory_limit
        convert = functools.partial(adapt, self.contents.manifest.inputs)
        as_torch = self.options.as_torch
        return _native.Session(self._selected, self.threads, limit, convert, self._hosts, self.assemblers, as_torch)


class Model(_native.Caller):
    """What `anyshape.compile` and `anyshape.load` return. Call it as you would the model that it was compiled from.

    Any number of threads may call a model that has no state. One with state needs a `session()` for each caller.
    """

    __module__ = "anyshape"

    def __init__(self, program: _Program) -> None:
        self._program = program
        self._manifest = program.contents.manifest
        self._mutates = any(wanted.mutated for wanted in self._manifest.inputs)
        self._changes = any(parameter.changes for parameter in self._manifest.parameters)
        self._opened: _native.Session | None = None

    @property
    def signature(self) -> str:
        """The arguments and results, as in `(ids: i64[b, s], mask: i64[b, s]) -> f32[b, 384]`."""
        return self._manifest.signature

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The `name`, numpy `dtype` and `dims` of each tensor and number that a call passes, in order."""
        return inputs_of(self._manifest)

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """As `inputs`, for the results."""
        return outputs_of(self._manifest)

    @property
    def content_hash(self) -> str:
        """The SHA-256 of the model's code, weights and manifest, in hexadecimal."""
        return self._program.contents.content_hash

    def memory(self, /, **sizes: int) -> int:
        """The bytes of working memory for a call with these sizes, or an upper bound where data decides them.

        Weights, results and state are not counted.
        """
        known = {size.name: size for size in self._manifest.sizes}
        names = ", ".join(known) or "none"
        for name in sorted(sizes.keys() - known.keys()):
            raise InputError(f"got an unknown size '{name}'; the model's sizes are {names}")
        values = {name: size.low for name, size in known.items() if size.low == size.high} | sizes
        for name in sorted(known.keys() - values.keys()):
            raise InputError(f"size '{name}' is missing; the model's sizes are {names}")
        ordered = [_integer(f"size '{name}'", values[name], _INT64) for name in known]
        return self._session.memory(np.array(ordered, np.int64))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Makes one real call, and reports the time, arithmetic rate, memory rate and source line of each kernel."""
        steps = self._manifest.steps
        costs = np.zeros(3 * len(steps) + 1)
        self._run(functools.partial(self._session.profile, costs), args, kwargs)
        rows = costs[:-1].reshape(-1, 3).tolist()
        ran = [StepCost(step.name, step.source, *row) for step, row in zip(steps, rows) if row[0] > 0]
        return Profile(tuple(ran), working_bytes=int(costs[-1]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the `.ash` file. A file already at `path` is replaced whole, or on failure left as it was."""
        save_image(memoryview(self._program.image), _path(path))

    def session(self) -> Model:
        """A model for another caller: the same code and weights, with a fresh state and random stream of its own."""
        return Model(self._program)

    def reset(self) -> None:
        """Puts the state back to how it started. With a `seed`, the random stream starts over too."""
        self._session.reset(self._program.options.seed)

    def fork(self) -> Model:
        """A `session()` that starts with a copy of this one's state."""
        forked = self.session()
        if self._opened is not None:
            forked._adopt(self._opened.fork())
        return forked

    def truncate(self, length: int) -> None:
        """Keeps the first `length` entries of the state, such as the tokens of a key-value cache, and drops the rest.

        It is refused unless calls do nothing but append to the state.
        """
        if reason := self._program.why_not_truncatable:
            raise InputError(f"cannot truncate: {reason}. Keep a fork() to come back to, or reset()")
        self._session.truncate(_integer("length", length, range(self._session.length() + 1)))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes the state without the weights. A file already at `path` is replaced whole, or left as it was."""
        save_state_with(self, path, b"")

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Takes the state that `save_state` wrote, from a model of the same content. On failure, it keeps its own."""
        load_state_with(self, path)

    if not TYPE_CHECKING:  # or any attribute would pass a type check

        def __getattr__(self, name: str) -> Any:
            raise no_such_member(name)

    def __repr__(self) -> str:
        return f"<anyshape.Model {self.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the file's bytes, the options of `load`, and the state as it is now."""
        program = self._program
        states = None if self._opened is None else self._opened.read_states()
        return _restore, (bytes(memoryview(program.image)), program.options), states

    def __setstate__(self, states: tuple[bytes | None, list[tuple[int, bytes]]] | list[tuple[int, bytes]]) -> None:
        if isinstance(states, tuple):
            self._session.write_states(*states)
        elif states:  # from a version whose states had no sizes
            self._session.write_states(None, states)

    def __copy__(self) -> Model:
        return self.fork()

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        return self.fork()

    @property
    def _session(self) -> _native.Session:
        """Opened on first use, so that a model for another CPU can still be saved.

        No lock is taken, as `cached_property` would: a child forked meanwhile would wait on it for ever. Threads that
        race each open a session, and `_connect` gives them all the first.
        """
        if self._opened is not None:
            return self._opened
        session = self._program.open_session()
        session.reset(self._program.options.seed)
        return self._adopt(session)

    def _adopt(self, session: _native.Session) -> _native.Session:
        flat_count = self._program.arguments.flat_count
        self._opened = self._connect(session, -1 if flat_count is None or self._mutates else flat_count)
        return self._opened

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        """Gets the calls that the base class cannot hand straight to the session."""
        return self._run(self._session.run, args, kwargs or {})

    def _run(self, run: Callable[[tuple[Any, ...]], Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        flat = self._program.arguments.flatten(args, kwargs)
        containers = changed_containers(self._manifest.parameters, args, kwargs) if self._changes else None
        result = run_mutating(self._manifest.inputs, flat, run) if self._mutates else run(flat)
        if containers:
            apply_changes(containers, result)
        return result


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    memory_limit: int | None = None,
    seed: int | None = None,
) -> Model:
    """Loads an `.ash` file. It holds native code, so trust it as you would a module that you import.

    Args:
        threads: how many threads a call uses. By default, the cores that the process may use.
        memory_limit: refuses calls that need more bytes of working memory than this.
        seed: makes the model's random draws repeatable.
    """
    options = _options(threads, memory_limit, seed)
    model = Model(_Program(_native.open_image(_path(path)), options))
    model.reset()  # a file that cannot run here fails now, and not at its first call
    return model


def from_image(
    image: bytes | memoryview,
    *,
    threads: int | None = None,
    memory_limit: int | None = None,
    seed: int | None = None,
    as_torch: bool = False,
) -> Model:
    """A model over the bytes of a file. With `as_torch`, results are tensors even when no argument is one."""
    return _restore(image, _options(threads, memory_limit, seed, as_torch))


def entry_point(model: Model, name: str) -> Model:
    """An entry point of `model`'s file, with the same options and the same copy of the weights, but its own state."""
    program = model._program
    names = program.contents.entry_names
    if name not in names:
        raise ArtifactError(f"the file has no entry point {name!r}; it has {', '.join(map(repr, names))}")
    return Model(_Program(program.image, program.options._replace(entry=names.index(name))))


def save_state_with(model: Model, path: str | os.PathLike[str], note: bytes) -> None:
    """As `save_state`, with some bytes of the caller's in the same file."""
    save_state(model._session, model._program.identity, _path(path, "a state's"), note)


def load_state_with(model: Model, path: str | os.PathLike[str]) -> bytes:
    """As `load_state`, and gives the note."""
    return load_state(model._session, model._program.identity, _path(path, "a state's"))


def image_of(model: Model) -> memoryview:
    return memoryview(model._program.image)


def _restore(image: bytes | memoryview, options: _Options) -> Model:
    return Model(_Program(_native.wrap_image(image), options))


def _options(threads: object, memory_limit: object, seed: object, as_torch: bool = False) -> _Options:
    return _Options(
        None if threads is None else _integer("threads", threads, range(1, _MOST_THREADS + 1)),
        None if memory_limit is None else _integer("memory_limit", memory_limit, range(2**63)),
        None if seed is None else _integer("seed", seed, range(-(2**63), 2**64)),
        as_torch,
    )


def _integer(name: str, value: Any, allowed: range) -> int:
    if isinstance(value, float) and value.is_integer():  # as in memory_limit=2e9
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) not in allowed:
        raise InputError(f"{name}: got {value!r}, expected an integer from {allowed[0]} to {allowed[-1]}")
    return operator.index(value)


def _path(path: object, kind: str = "an .ash") -> str:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArtifactError(f"path: got {path!r:.80}, expected the path of {kind} file")
    return os.fsdecode(path)
