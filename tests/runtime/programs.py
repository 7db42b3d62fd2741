"""Small programs written straight against the runtime table, so that the runtime is tested apart from the compiler."""

import functools
from dataclasses import replace

import numpy as np

from anyshape._compiler.toolchain import build, host_targets
from anyshape._format.image import build_image
from anyshape._format.manifest import HostFunction, Input, Manifest, Memory, Result, Size, State, Step
from anyshape._format.structure import Group, Leaf, Parameter
from anyshape._runtime.model import from_image

PROGRAM = """
#include "ash_abi.h"
#define INPUT(type, index) ((type *)call->inputs[index].data)
#define OR_RETURN(pointer) if (!(pointer)) return call->status
%s
static int32_t bind(ash_call *call, int64_t *sizes) { %s; return 0; }
static int64_t memory(const ash_table *table, const int64_t *sizes, int32_t threads) { return %s; }
static int32_t run(ash_call *call, const int64_t *sizes) { const ash_table *table = call->table; %s; return 0; }
const ash_program ash_entry = {ASH_ABI_VERSION, bind, memory, run};
"""


@functools.cache
def shared_object(source, target):
    return build(source, [], [], target)


def assemble(inputs, results, run, *, helpers="", bind="", need="0", weights=(), targets=None, **fields):
    """The image of a program whose parameters are its inputs, and which returns its one result or a tuple of them."""
    leaves = tuple(map(Leaf, range(len(results))))
    manifest = Manifest(
        signature=f"({', '.join(given.name for given in inputs)})",
        sizes=(),
        inputs=tuple(inputs),
        results=tuple(results),
        parameters=tuple(Parameter(given.name, Leaf(index)) for index, given in enumerate(inputs)),
        variants=(leaves[0] if len(leaves) == 1 else Group("tuple", leaves),),
    )
    source = PROGRAM % (helpers, bind, need, run)
    code = {name: shared_object(source, name) for name in targets or [host_targets()[0].name]}
    return build_image(replace(manifest, **fields), code, weights)


def scale_image(factor=2.0, **fields):
    """y = x * factor, one task a row, through a copy in working memory."""
    return assemble(
        [Input("x", "f32", ("b", 16))],
        [Result("y", "f32", ("b", 16))],
        helpers="""
        typedef struct { const float *from; float *to, factor; } rows;
        static void scale_row(const void *context, int64_t row, int32_t thread) {
          const rows *job = context;
          for (int64_t at = 16 * row; at < 16 * row + 16; at++) job->to[at] = job->from[at] * job->factor;
        }""",
        bind="""
        const int64_t *dims = call->inputs[0].dims;
        if (dims[1] != 16) return call->table->fail(call, 1, "input 'x', dim 1: got {}, expected {{16}", dims + 1);
        if (dims[0] > 1 << 24) return call->table->fail(call, 1, "input 'x', dim 0: got {}, too many", dims);
        sizes[0] = dims[0]""",
        need="64 * sizes[0]",
        memory=Memory("64 * b", ceiling=64 << 24),
        run="""
        float *copy, *y;
        OR_RETURN(copy = table->allocate(call, 64 * sizes[0]));
        OR_RETURN(y = table->result(call, 0, call->inputs[0].dims));
        table->parallel(call, scale_row, &(rows){INPUT(float, 0), copy, 1}, sizes[0]);
        if (call->profiling) table->report(call, 0, 0, 128.0 * sizes[0]);
        table->parallel(call, scale_row, &(rows){copy, y, *(const float *)call->weights}, sizes[0]);
        if (call->profiling) table->report(call, 1, 16.0 * sizes[0], 128.0 * sizes[0])""",
        weights=[(0, np.float32([factor]))],
        sizes=(Size("b", 0, 1 << 24),),
        steps=(Step("copy", "model.py:1"), Step("scale", "model.py:2"), Step("never run")),
        **fields,
    )


def echo_image(dtypes, ranks, **fields):
    """Returns a copy of each input."""
    shapes = [tuple(f"d{axis}" for axis in range(rank)) for rank in ranks]
    return assemble(
        [Input(f"x{index}", dtype, dims) for index, (dtype, dims) in enumerate(zip(dtypes, shapes))],
        [Result(f"y{index}", dtype, dims) for index, (dtype, dims) in enumerate(zip(dtypes, shapes))],
        run=f"""
        for (int index = 0; index < {len(dtypes)}; index++) {{
          const ash_value *input = &call->inputs[index];
          int64_t bytes = "\\1\\1\\2\\4\\10\\1\\2\\4\\10\\4\\10"[input->dtype];
          for (int axis = 0; axis < input->rank; axis++) bytes *= input->dims[axis];
          void *copy;
          OR_RETURN(copy = table->result(call, index, input->dims));
          __builtin_memcpy(copy, input->data, bytes);
        }}""",
        **fields,
    )


def accumulate_image():
    """total += x, in place."""
    return assemble(
        [Input("total", "f32", ("n",), mutated=True), Input("x", "f32", ("n",))],
        [],
        run="for (int64_t at = 0; at < call->inputs[0].dims[0]; at++) INPUT(float, 0)[at] += INPUT(float, 1)[at]",
    )


def history_image():
    """Appends x to the two rows of a growing state, counts calls from 100, and returns both. Refuses a negative x."""
    return assemble(
        [Input("x", "i64", (2,))],
        [Result("history", "i64", (2, "t + 1")), Result("calls", "i64", ())],
        run="""
        ash_state *past = &call->states[0];
        int64_t length = past->length + 1, *history, *calls;
        if (table->reserve(call, 0, length)) return call->status;
        OR_RETURN(history = table->result(call, 0, (int64_t[]){2, length}));
        OR_RETURN(calls = table->result(call, 1, 0));
        if (INPUT(int64_t, 0)[0] < 0) return table->fail(call, 1, "x is negative", 0);
        for (int row = 0; row < 2; row++) {
          int64_t *entries = (int64_t *)past->data + row * past->capacity;
          entries[length - 1] = INPUT(int64_t, 0)[row];
          __builtin_memcpy(history + row * length, entries, 8 * length);
        }
        past->length = length;
        *calls = ++*(int64_t *)call->states[1].data""",
        weights=[(64, np.int64([100]))],
        states=(State("past", "i64", (2, "t"), growing_axis=1), State("calls", "i64", (), initial_offset=64)),
    )


def draw_image():
    return assemble(
        [],
        [Result("key", "u64", ())],
        run="uint64_t *key; OR_RETURN(key = table->result(call, 0, 0)); *key = table->random_key(call)",
    )


def endless_image():
    """Returns at once if `how` is 0. Otherwise it runs for ever: in a loop if 1, and in one parallel region if 2."""
    return assemble(
        [Input("how", "i64", (), is_number=True)],
        [],
        helpers="static void idle(const void *context, int64_t task, int32_t thread) { for (volatile int i = 99; i--;); }",
        run="""
        while (*INPUT(int64_t, 0) == 1) if (table->cancelled(call)) return call->status;
        if (*INPUT(int64_t, 0) == 2) table->parallel(call, idle, 0, 1 << 30);
        return call->status""",
    )


def greedy_image():
    """Asks for `first` and then `second` bytes of working memory, fills them, and returns `elements` floats."""
    return assemble(
        [Input(name, "i64", (), is_number=True) for name in ("first", "second", "elements")],
        [Result("y", "f32", ("u",))],
        need="ASH_MEMORY_UNBOUNDED",
        memory=Memory("first + second", exact=False, unbounded_size="first"),
        run="""
        for (int index = 0; index < 2; index++) {
          void *memory;
          OR_RETURN(memory = table->allocate(call, *INPUT(int64_t, index)));
          __builtin_memset(memory, 1, *INPUT(int64_t, index));
        }
        float *y;
        OR_RETURN(y = table->result(call, 0, INPUT(int64_t, 2)));
        __builtin_memset(y, 0, 4 * *INPUT(int64_t, 2))""",
    )


def delegating_image(engine):
    """Returns what host function 0 makes of x, at whatever length."""
    return assemble(
        [Input("x", "f32", ("n",))],
        [Result("y", "f32", ("u",))],
        run="""
        ash_value made = {0, 9, 1};
        void *y;
        if (table->host(call, 0, call->inputs, 1, &made, 1)) return call->status;
        OR_RETURN(y = table->result(call, 0, made.dims));
        __builtin_memcpy(y, made.data, 4 * made.dims[0])""",
        hosts=(HostFunction(engine, {"repeats": 2}, b"payload"),),
    )


def scale(factor=2.0, **options):
    return from_image(scale_image(factor), **options)


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 16), np.float32)
