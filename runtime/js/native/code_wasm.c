#include "code.h"
#include "error.h"
#include "imports.h"

ash_status ash_code_open(ash_code *code, ash_span library, const char *label, ash_error *error) {
  char complaint[200] = "";
  code->program = ash_host_link(library.bytes, library.size, complaint, sizeof complaint - 1);
  if (!code->program) return ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: %s", label, complaint);
  return ASH_OK;
}

void ash_code_close(ash_code *code) {}
