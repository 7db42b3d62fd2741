"""The files that api.test.js and the tests in a browser load."""

import functools
import shutil

import torch

import anyshape
from anyshape._compiler.backend import toolchain
from anyshape._format import image
from runtime import samples
from runtime.native import new_folder
from web.node import TARGET

# Takes the place of a model's code. With helpers, the caller's own task waits until one of them is about to trap.
_TRAPPING = """
    #include "ash_abi.h"
    static void task(const void *context, int64_t index, int32_t thread) {
      volatile int *has_started = (volatile int *)context;
      if (thread) *has_started = 1, __builtin_trap();
      while (!*has_started) {}
    }
    static int32_t bind(ash_call *call, int64_t *sizes) { return 0; }
    static int32_t run(ash_call *call, const int64_t *sizes) {
      volatile char frame[%(frame_bytes)d];
      frame[call->threads] = 0;
      if (call->threads == 1) __builtin_trap();
      call->table->parallel(call, task, &(int){0}, 2);
      return 0;
    }
    const ash_program ash_entry = {%(version)d, bind, 0, run};"""


def _trapping(version=1, frame_bytes=16):
    return _with_code(toolchain.build(_TRAPPING % {"version": version, "frame_bytes": frame_bytes}, [], [], TARGET))


def _with_code(code):
    path, manifest = new_folder() / "model.ash", image.read_file(samples.noise(TARGET)).manifest
    image.save_image(image.build_image({image.MAIN: image.Entry(manifest, {TARGET: code})}, []), path)
    return path


def _pages():
    def model(pages, flag):
        return [[line * 2 for line in page] for page in pages], flag.float().sum()

    example = ([[torch.zeros(2), torch.zeros(3)], [torch.zeros(4)]], torch.ones(2, dtype=torch.bool))
    return anyshape.compile(model, example, shapes=[[["?", ...], ...], "n"], target=TARGET)


def _delegated():
    weights = torch.ones(16, 16)
    return anyshape.compile(lambda x: x @ weights, (torch.zeros(3, 16),), delegate="onnxruntime", target=TARGET)


@functools.cache
def folder():
    files = {name: getattr(samples, name)(TARGET) for name in ("history", "accumulate", "noise", "count_up", "expand")}
    files |= {
        "pages": samples.saved(_pages()),
        "delegated": samples.saved(_delegated()),
        "native": samples.noise(),
        "trapping": _trapping(),
        "newer": _trapping(version=99),
        "deep": _trapping(frame_bytes=2 << 20),
        "malformed": _with_code(b"\0asm and no more"),
    }
    made = new_folder()
    for name, path in files.items():
        shutil.copy(path, made / f"{name}.ash")
    return made
