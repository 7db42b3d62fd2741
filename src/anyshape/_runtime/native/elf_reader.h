/* Reads the ELF shared objects that hold generated code, and lays them out in memory. Nothing here trusts the bytes,
 * runs them, or asks anything of the system. */
#ifndef ASH_ELF_READER_H
#define ASH_ELF_READER_H

#include "image.h"

enum { ASH_MOST_PROTECTED = 8 };

/* Whole pages that are read-only once they are laid out. */
typedef struct ash_protected {
  size_t offset, bytes;
  bool is_code;
} ash_protected;

typedef struct ash_elf {
  ash_span file, symbols, names;
  size_t bytes;      /* in memory: whole pages */
  bool needs_linker; /* it imports symbols, or asks for more than relative relocations, as a sanitizer's build does */
  int32_t protected_count;
  ash_protected protected[ASH_MOST_PROTECTED];
} ash_elf;

/* False if it is malformed, is for another machine, or has segments that would share a page. */
bool ash_elf_read(ash_elf *elf, ash_span file, size_t page_size);
/* Copies the segments into `elf->bytes` of zeros, and relocates them. Not for one that needs the linker. */
void ash_elf_lay_out(const ash_elf *elf, uint8_t *memory);
/* Where an exported symbol lies in that memory, or 0 if there is none. */
size_t ash_elf_find(const ash_elf *elf, const char *name);

#endif
