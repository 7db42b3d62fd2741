/* Makes the bytes of a code section ready to run, so that what runs is always what the image holds. */
#ifndef ASH_LIBRARY_H
#define ASH_LIBRARY_H

#include "elf_reader.h"

typedef struct ash_library {
  void *handle;   /* if the system has linked it */
  uint8_t *pages; /* otherwise */
  ash_elf elf;
} ash_library;

/* `library` starts zeroed. Close it whether or not this fails. `label` is how messages refer to the file. */
ash_status ash_library_open(ash_library *library, ash_span section, const char *label, ash_error *error);
/* NULL if it exports no such symbol. */
void *ash_library_symbol(const ash_library *library, const char *name);
void ash_library_close(ash_library *library);

#endif
