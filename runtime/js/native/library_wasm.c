/* The form of library.h for WebAssembly. The host links the module, and gives the address of its ash_entry. */
#include <string.h>

#include "error.h"
#include "imports.h"
#include "library.h"

ash_status ash_library_open(ash_library *library, ash_span section, const char *label, ash_error *error) {
  char complaint[200] = "";
  library->handle = (void *)ash_host_link(section.bytes, section.size, complaint, sizeof complaint - 1);
  return library->handle ? ASH_OK : ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: %s", label, complaint);
}

void *ash_library_symbol(const ash_library *library, const char *name) {
  return strcmp(name, "ash_entry") ? NULL : library->handle;
}

void ash_library_close(ash_library *library) {}
