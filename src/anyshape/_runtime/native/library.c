/* Generated code imports nothing, so loading it takes no more than copying and relocating it. That works alike on
 * every system, and needs no file. The system's linker is for sanitizers' builds, debuggers and profilers. */
#include "library.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "os.h"

static ash_status load(ash_library *library, const char *label, ash_error *error) {
  const ash_elf *elf = &library->elf;
  int problem = (library->pages = ash_os_allocate_pages(elf->bytes)) ? 0 : ENOMEM;
  if (!problem) ash_elf_lay_out(elf, library->pages);
  for (const ash_protected *each = elf->protected; !problem && each < elf->protected + elf->protected_count; each++) {
    uint8_t *pages = library->pages + each->offset;
    problem = each->is_code ? ash_os_make_executable(pages, each->bytes) : ash_os_make_read_only(pages, each->bytes);
  }
  if (!problem) return ASH_OK;
  if (problem == ENOMEM) return ash_refuse(error, ASH_OUT_OF_MEMORY, "cannot allocate the code of %s", label);
  return ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: this process may not make memory executable",
                    label);
}

ash_status ash_library_open(ash_library *library, ash_span section, const char *label, ash_error *error) {
  if (!ash_elf_read(&library->elf, section, ash_os_page_size()))
    return ash_refuse(error, ASH_BAD_FILE, "%s was altered or damaged: its code is malformed", label);
  const char *symbols = getenv("ANYSHAPE_SYMBOLS");
  const bool shows_symbols = symbols && !strcmp(symbols, "1");
  if (!library->elf.needs_linker && !shows_symbols) return load(library, label, error);
  char complaint[sizeof error->message / 2];
  library->handle = ash_os_link(section.bytes, section.size, shows_symbols, complaint, sizeof complaint);
  return library->handle ? ASH_OK : ash_refuse(error, ASH_BAD_FILE, "cannot load the code of %s: %s", label, complaint);
}

void *ash_library_symbol(const ash_library *library, const char *name) {
  if (library->handle) return ash_os_symbol(library->handle, name);
  const size_t offset = ash_elf_find(&library->elf, name);
  return offset ? library->pages + offset : NULL;
}

void ash_library_close(ash_library *library) {
  if (library->handle) ash_os_unlink(library->handle);
  if (library->pages) ash_os_free_pages(library->pages, library->elf.bytes);
}
