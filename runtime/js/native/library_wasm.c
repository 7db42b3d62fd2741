/* The form of library.h for WebAssembly. An instance of the runtime has one library, which JavaScript links. */
#include "error.h"
#include "imports.h"
#include "library.h"

ash_status ash_library_open(ash_library *library, ash_span section, const char *label, ash_error *error) {
  char complaint[200] = "";
  if (ash_host_link(section.bytes, section.size, complaint, sizeof complaint - 1)) return ASH_OK;
  return ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: %s", label, complaint);
}

void *ash_library_symbol(const ash_library *library, const char *name) { return ash_host_symbol(name); }

void ash_library_close(ash_library *library) {}
