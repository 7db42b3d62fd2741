#include "code.h"

#include <string.h>

#include "error.h"
#include "maths.h"

/* The deepest kernels take 83 KiB, with AVX-512. Generated code whose own frames are unusual exports their size. */
enum { KERNEL_FRAMES = 88 << 10, USUAL_FRAMES = 16 << 10 };

ash_status ash_code_open(ash_code *code, ash_span section, const char *label, ash_error *error) {
  if (!ash_find_maths())
    return ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: the system's maths library is missing", label);
  const ash_status status = ash_library_open(&code->library, section, label, error);
  if (status) return status;
  const void *entry = ash_library_symbol(&code->library, "ash_entry");
  if (!entry || (uintptr_t)entry % _Alignof(ash_program))
    return ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: it exports no ash_entry", label);
  code->program = entry;
  if (code->program->version > ASH_ABI_VERSION)
    return ash_refuse(error, ASH_BAD_FILE,
                      "%s is from a newer format: its code needs version %u of the runtime table, and this is %d",
                      label, (unsigned)code->program->version, ASH_ABI_VERSION);
  *(void **)&code->run_together = ash_library_symbol(&code->library, "ash_entry_together");
  uint32_t frames = USUAL_FRAMES;
  const void *exported = ash_library_symbol(&code->library, "ash_frame_bytes");
  if (exported) memcpy(&frames, exported, sizeof frames);
  code->stack_bytes = KERNEL_FRAMES + (size_t)frames;
  return ASH_OK;
}

void ash_code_close(ash_code *code) { ash_library_close(&code->library); }
