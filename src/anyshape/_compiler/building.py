"""The way from a graph to a compiled model, stage by stage."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from anyshape._compiler.backend import codegen, toolchain
from anyshape._compiler.backend.codegen.weights import WeightSection
from anyshape._compiler.backend.fuse import schedule
from anyshape._compiler.backend.kernels.packer import Packer
from anyshape._compiler.backend.layout import lay_out
from anyshape._compiler.backend.memory import plan_memory
from anyshape._compiler.collecting import collecting_seldom
from anyshape._compiler.departures import Departures
from anyshape._compiler.description import manifest_of, with_notes
from anyshape._compiler.ir.graph import Graph, Program, show_graph
from anyshape._compiler.ir.graph import verify as verify_graph
from anyshape._compiler.passes.half_state import store_state_as_halves
from anyshape._compiler.passes.quantize import has_integer_products, quantize_weights
from anyshape._compiler.passes.relative_positions import narrow_position_tables
from anyshape._compiler.passes.simplify import factor_repeated_rows, merge_projections, simplify
from anyshape._compiler.passes.state import tie, tied_pairs, widen_states
from anyshape._compiler.passes.unpad import skip_padding
from anyshape._errors import CompileError
from anyshape._format import image
from anyshape._format.scratch import streaming
from anyshape._runtime.model import Model, from_image

Verifier: TypeAlias = Callable[[Any, Departures], dict[str, Any]]
"""Compares a model, or what acts as one, with its source. It gives the notes "compared" and "unverified"."""

_MOST_RANK = 12  # ASH_MAX_RANK
_HALF_ERROR = 2.0**-11  # of rounding to float16
_ACTIVATION_ERRORS = {"int8": 0.0004, "int4": 0.01}  # a layer has these even if rounding leaves its weights as they are


@dataclass(frozen=True)
class Options:
    """The options of `anyshape.compile` that matter once the model has been read."""

    target: str | Iterable[str] | None = None
    state: Mapping[Any, Any] | None = None
    weights: str | None = None
    dump: str | os.PathLike[str] | None = None
    buckets: Any = None
    delegate: Any = None
    skip_padding: str = "proved"
    threads: int | None = None
    bounds: Mapping[str, Any] | None = None
    state_dtype: str | None = None

    def __post_init__(self) -> None:
        toolchain.resolve_targets(self.target)
        if self.weights not in (None, "int8", "int4"):
            raise CompileError(f"weights: got {self.weights!r}, expected 'int8', 'int4' or None")
        if self.state_dtype not in (None, "float16"):
            raise CompileError(f"state_dtype: got {self.state_dtype!r}, expected 'float16' or None")
        if self.skip_padding not in ("proved", "always", "never"):
            raise CompileError(f"skip_padding: got {self.skip_padding!r}, expected 'proved', 'always' or 'never'")


@dataclass(frozen=True)
class EntryPoint:
    """One of the programs of a file, such as the encoder or the decoder's step."""

    program: Program
    options: Options = field(default_factory=Options)
    verify: Verifier | None = None


@dataclass
class Dump:
    """Writes what each stage makes to numbered files in `folder`, if there is one."""

    folder: str | os.PathLike[str] | None
    written: int = field(default=0, init=False)

    def write(self, name: str, text: Callable[[], str]) -> None:
        if self.folder is not None:
            try:
                Path(self.folder).mkdir(parents=True, exist_ok=True)
                Path(self.folder, f"{self.written:02}-{name}").write_text(text(), encoding="utf-8")
            except OSError as error:
                raise CompileError(f"dump: cannot write to '{self.folder}': {error.strerror}") from error
            self.written += 1

    def graph(self, stage: str, graph: Graph) -> None:
        self.write(f"{stage}.txt", lambda: show_graph(graph))

    def checked(self, stage: str, program: Program) -> Program:
        self.graph(stage, program.graph)
        verify_graph(program, stage)
        return program


class SharedWeights:
    """The weights of one file: each is packed once and stored once, whichever entry points use it."""

    def __init__(self, packer: Packer | None = None) -> None:
        self.packer = packer or Packer()
        self.section = WeightSection()

    def pack_ahead(self, later: Iterable[Program]) -> None:
        """An encoder may look embeddings up in a matrix that only a later entry point multiplies by."""
        for program in later:
            lay_out(program, self.packer)


@dataclass(frozen=True)
class Built:
    """One entry point, with the weights that its code refers to."""

    entry: image.Entry
    weights: WeightSection

    def image(self) -> memoryview:
        """For running it while compiling."""
        return image.build_image({image.MAIN: self.entry}, self.weights.pieces, is_passing=True)

    def verified(self, verify: Verifier, departures: Departures) -> dict[str, Any]:
        with streaming(contents := self.image()):
            return verify(from_image(contents, as_torch=True), departures)


def prepare(program: Program, options: Options | None = None, dump: Dump | None = None) -> Program:
    """The simplified graph, which is where export leaves."""
    dump = dump or Dump(options.dump if options else None)
    return dump.checked("simplify", simplify(dump.checked("read", program)))


def optimize(program: Program, options: Options, dump: Dump) -> Program:
    """The passes between `prepare` and `lower`."""
    if options.state is not None:
        program = dump.checked("state", widen_states(tie(program, options.state), options.bounds))
    if options.delegate is not None:
        from anyshape._compiler.passes.delegation import delegate

        return dump.checked("delegate", delegate(program, options.delegate, options.buckets))
    if options.buckets is not None:
        from anyshape._compiler.passes.buckets import bucketed

        program = dump.checked("buckets", bucketed(program, options.buckets))
    else:
        program = dump.checked("positions", narrow_position_tables(program))
        if options.skip_padding != "never":
            program = dump.checked("unpad", skip_padding(program, options.skip_padding == "always"))
    program = dump.checked("repeats", factor_repeated_rows(program))
    return dump.checked("merge", merge_projections(program))


def _with_weights(program: Program, options: Options) -> Program:
    return program if options.weights is None else quantize_weights(program, options.weights)


def lower(
    program: Program,
    options: Options,
    dump: Dump | None = None,
    weights: SharedWeights | None = None,
    *,
    is_passing: bool = False,
) -> Built:
    """Layout, fusion, the memory plan and C. The program's constants join `weights`."""
    dump, weights = dump or Dump(options.dump), weights or SharedWeights()
    if options.state_dtype is not None:
        program = dump.checked("halves", store_state_as_halves(program))
    quantized = _with_weights(program, options)
    targets = toolchain.resolve_targets(options.target, has_integer_products(quantized.graph))
    if too_deep := [x for x in (*program.graph.parameters, *program.results) if x.rank > _MOST_RANK]:
        raise CompileError(f"inputs and results may have {_MOST_RANK} dims, but one is {too_deep[0].type}")
    layout = lay_out(quantized, weights.packer)
    dump.graph("layout", layout.graph)
    steps = schedule(layout)
    plan = plan_memory(steps, program.sizes)
    code = codegen.generate(layout, steps, plan, weights.section, is_passing=is_passing)
    dump.write("loops.txt", code.show_loops)
    dump.write("model.c", lambda: "\n".join(code.units))
    libraries = {
        target.name: toolchain.build(code.units, codegen.library_sources(), codegen.INCLUDE_DIRECTORIES, target)
        for target in targets
    }
    described = manifest_of(program, plan, code.catalog, layout.graph)
    if options.weights and (errors := layout.quantization_errors):
        rounded = {"type": options.weights, "count": len(errors), "worst_relative_error": max(errors)}
        described = with_notes(described, weights=rounded)
    return Built(image.Entry(described, libraries), weights.section)


def build_image(program: Program, options: Options | None = None, verify: Verifier | None = None) -> memoryview:
    """The bytes of an `.ash` file with one entry point."""
    return build_entry_points({image.MAIN: EntryPoint(program, options or Options(), verify)})


@collecting_seldom()
def build_entry_points(entries: Mapping[str, EntryPoint], attachments: Mapping[str, bytes] | None = None) -> memoryview:
    """The bytes of an `.ash` file whose entry points share one copy of the weights. Loading it gives the first."""
    options = [entry.options for entry in entries.values()]
    if len({(frozenset(toolchain.resolve_targets(each.target)), each.weights) for each in options}) != 1:
        raise CompileError("a file needs at least one entry point, and the same `target` and `weights` for all")
    weights, dumps = SharedWeights(), [Dump(each.dump) for each in options]
    programs = [
        optimize(prepare(entry.program, entry.options, dump), entry.options, dump)
        for entry, dump in zip(entries.values(), dumps, strict=True)
    ]
    weights.pack_ahead([_with_weights(program, options[0]) for program in programs[1:]])
    built = {
        name: build_entry(entry, program, dump, weights)
        for (name, entry), program, dump in zip(entries.items(), programs, dumps, strict=True)
    }
    return image.build_image(built, weights.section.pieces, attachments)


def build_entry(entry: EntryPoint, optimized: Program, dump: Dump, weights: SharedWeights) -> image.Entry:
    """Lowers it, and compares it with its source if it has one."""
    program, options, verify = entry.program, entry.options, entry.verify
    built = lower(optimized, options, dump, weights)
    if verify is None:
        return built.entry
    departures = Departures(zero_padding=options.skip_padding == "always")
    if options.state is not None:
        pairs, batches = tied_pairs(program, options.state), frozenset(symbol.name for symbol in optimized.batches)
        departures = replace(departures, parameters=optimized.parameters, fed_back=pairs, batches=batches)
    report = _verified(built, optimized, options, verify, departures, weights.packer)
    return replace(built.entry, manifest=with_notes(built.entry.manifest, verification=report))


def _verified(
    built: Built, optimized: Program, options: Options, verify: Verifier, departures: Departures, packer: Packer
) -> dict[str, Any]:
    """Checks the code that ships. If this machine cannot run it, the same C is built again for this machine."""
    if not any(map(toolchain.runs_here, toolchain.resolve_targets(options.target))):
        options = replace(options, target=None)
        built = lower(optimized, options, Dump(None), SharedWeights(packer))
    rounded = built.entry.manifest.notes.get("weights")
    weight_error = max(rounded["worst_relative_error"], _ACTIVATION_ERRORS[rounded["type"]]) if rounded else 0
    state_error = 0 if options.state_dtype is None else _HALF_ERROR
    if not weight_error and not state_error:
        return built.verified(verify, departures)
    # Rounded weights or state allow only a looser comparison, so the model is first checked closely without them.
    exact = replace(options, weights=None, state_dtype=None)
    report = lower(optimized, exact, Dump(None), SharedWeights(packer.beside())).verified(verify, departures)
    loose = built.verified(verify, replace(departures, weight_error=weight_error, state_error=state_error))
    return report | {"unverified": list(dict.fromkeys(report["unverified"] + loose["unverified"]))}


def export(program: Program, path: str | os.PathLike[str], buckets: Any, verify: Verifier | None) -> list[Path]:
    """Writes the files. The check runs the first of them if it can, and otherwise the same graph as native code."""
    from anyshape._compiler.export import export_program, open_exported

    simplified = prepare(program)

    def check(file: Path) -> None:
        if verify is None:
            return
        if (exported := open_exported(simplified, file)) is None:
            lower(simplified, Options()).verified(verify, Departures())
        else:
            verify(exported, Departures(parameters=exported.parameters))

    return export_program(simplified, path, buckets, check)


def build(program: Program, options: Options | None = None, verify: Verifier | None = None) -> Model:
    with streaming(contents := build_image(program, options, verify)):
        return from_image(contents, threads=options.threads if options else None)
