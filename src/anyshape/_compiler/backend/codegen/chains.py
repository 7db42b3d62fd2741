"""The C of a chain: a function that takes one band through all the stages, and the call that deals out the bands."""

from __future__ import annotations

from anyshape._compiler.backend.codegen.launchers import NAME, Function, FunctionWriter, Launch
from anyshape._compiler.backend.codegen.writer import Writer
from anyshape._compiler.backend.fuse.buffers import Buffer
from anyshape._compiler.backend.fuse.steps import Chain

_FEWEST_ROWS = 24  # for a thread to make good use of the weights that it reads


def write_chain(chain: Chain) -> Function:
    function = FunctionWriter()
    parameters, size = function.parameters, function.size
    launches = [
        function.launch(
            stage, "band->earlier_rows" if place < chain.windowed else "band->rows", chain.scratch_per_thread
        )
        for place, stage in enumerate(chain.stages)
    ]
    origins = {parameters.buffer(buffer): _origin(function, chain, buffer) for buffer in chain.bands}
    flops = " + ".join(launch.flops for launch in launches)
    fields = f"{NAME}_stages, &context, {size(chain.rows)}, {size(chain.capacity)}, {_FEWEST_ROWS}, {flops}"
    statement = f"ash_run_chain(call, &(const ash_chain){{{fields},\n      {_window(function, chain)}}});"
    traffic = {x: factors for launch in launches for x, factors in launch.traffic.items() if x not in chain.bands}

    def stages() -> str:
        writer = Writer()
        writer.line(f"const {NAME}_context *c = whole;")
        writer.line("ash_call *call = c->call;")
        for name, declaration in zip(parameters.names, parameters.declarations(), strict=True):
            writer.line(f"{declaration} = c->{name};")
        for name, origin in origins.items():
            writer.line(f"{name} = {origin};")
        writer.line(function.context())
        for launch in launches:
            writer.line(launch.statement)
        return writer.text(f"static void {NAME}_stages(const void *whole, const ash_band *band)")

    return function.finish(Launch(statement, flops, traffic), stages)


def _window_input(chain: Chain) -> Buffer:
    return chain.stages[chain.windowed].operands[0].buffer


def _origin(function: FunctionWriter, chain: Chain, buffer: Buffer) -> str:
    """Stages index a band's buffer as if it were whole, so its address moves with the band."""
    if chain.window and buffer is _window_input(chain):
        first = "band->first_kept"
    elif any(buffer in stage.buffers for stage in chain.stages[: chain.windowed]):
        first = "band->earlier_rows.first"
    else:
        first = "band->rows.first"
    name, band = function.parameters.buffer(buffer), chain.bands[buffer]
    return f"ash_band_origin({name}, band, {function.size(band.capacity)}, {first}, {band.width * buffer.dtype.bytes})"


def _window(function: FunctionWriter, chain: Chain) -> str:
    if (w := chain.window) is None:
        return "0"
    buffer = _window_input(chain)
    band = chain.bands[buffer]
    fields = [function.size(x) for x in (w.lines, w.width, w.input_lines, w.input_width, w.stride, w.padding, w.span)]
    fields += [function.parameters.buffer(buffer), function.size(band.capacity), str(band.width * buffer.dtype.bytes)]
    return f"&(const ash_window){{{', '.join(fields)}}}"
