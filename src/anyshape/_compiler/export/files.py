"""What can be exported, and to which files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from anyshape._compiler.export.stablehlo import save_stablehlo
from anyshape._compiler.ir.graph import Program
from anyshape._compiler.passes.buckets import fix_shapes, plan_buckets, with_dispatcher
from anyshape._errors import CompileError
from anyshape._format.lists import packing


def export_program(
    program: Program, path: str | os.PathLike[str], buckets: object = None, check: Callable[[Path], None] | None = None
) -> list[Path]:
    """Writes `path`, and beside it one fixed-shape file for each bucket. Gives those paths, `path` first.

    No file is replaced until all have been written, and `check` has seen the first.
    """
    if not isinstance(path, str | os.PathLike):
        raise CompileError(f"path: got {path!r:.80}, expected the path of an .onnx or .mlir file")
    target = Path(path)
    save = _saver(target)
    _refuse_inexpressible(program)
    programs = {target.name: program}
    if buckets is not None:
        plan = plan_buckets(program, buckets)
        programs[target.name] = with_dispatcher(program, plan)
        for bucket in filter(None, plan.buckets):
            label = "_".join(f"{_plain(symbol.name)}{most}" for symbol, most in bucket.items())
            programs[f"{target.stem}.{label}{target.suffix}"] = fix_shapes(program, bucket)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".anyshape-") as folder:
            for name, written in programs.items():
                save(written, Path(folder, name))
            if check is not None:
                check(Path(folder, target.name))
            for file in sorted(Path(folder).iterdir(), reverse=True):  # weights before the model that names them
                file.replace(target.with_name(file.name))
    except OSError as error:
        raise CompileError(f"cannot write '{target}': {error.strerror or error}") from error
    return [target.with_name(name) for name in programs]


def _plain(name: str) -> str:
    return "".join(letter if letter.isalnum() else "_" for letter in name) + ("-" if name[-1].isdigit() else "")


def _saver(path: Path) -> Callable[[Program, Path], None]:
    if path.suffix == ".mlir":
        return save_stablehlo
    if path.suffix != ".onnx":
        raise CompileError(f"path: '{path}' must end in .onnx or .mlir, which says what to write")
    try:
        from anyshape._compiler.export.onnx_model import save_onnx
    except ModuleNotFoundError as error:
        raise CompileError("writing ONNX needs a package that is missing: pip install 'anyshape[onnx]'") from error
    return save_onnx


def _refuse_inexpressible(program: Program) -> None:
    changed = [f"its input '{program.inputs[index].name}'" for index in program.updates if index < len(program.inputs)]
    changed += [f"its state '{state.name}'" for state in program.states]
    if changed:
        raise CompileError(
            f"cannot export mutation: the model changes {', '.join(changed)} in place; return the new values instead"
        )
    if packing([*(parameter.structure for parameter in program.parameters), *program.variants]):
        raise CompileError(
            "cannot export a list of run-time length as an argument or a result; "
            "fix its length in shapes, or pass and return its items joined in one tensor"
        )
    if len(program.variants) > 1:
        raise CompileError(
            "cannot export a result whose rank varies, or whose nesting does, from call to call; "
            "look for a squeeze() without a dim, or branches that return different things"
        )
