#include "elf_reader.h"

#include <string.h>

/* The records of the System V gABI. Windows and macOS have no <elf.h>. */

typedef struct header {
  uint8_t identity[16];
  uint16_t type, machine;
  uint32_t version;
  uint64_t entry, segments_at, sections_at;
  uint32_t flags;
  uint16_t header_size, segment_size, segment_count, section_size, section_count, section_names;
} header;

typedef struct segment {
  uint32_t type, flags;
  uint64_t offset, address, physical_address, file_size, memory_size, alignment;
} segment;

typedef struct section {
  uint32_t name, type;
  uint64_t flags, address, offset, size;
  uint32_t link, info;
  uint64_t alignment, entry_size;
} section;

typedef struct symbol {
  uint32_t name;
  uint8_t info, other;
  uint16_t section;
  uint64_t address, size;
} symbol;

typedef struct relocation {
  uint64_t address, info, addend;
} relocation;

enum { ET_DYN = 3, PT_LOAD = 1, PT_TLS = 7, PT_GNU_RELRO = 0x6474e552, PF_X = 1, PF_W = 2 };
enum { SHT_RELA = 4, SHT_REL = 9, SHT_DYNSYM = 11, SHT_INIT_ARRAY = 14, SHT_RELR = 19, SHN_UNDEF = 0 };

#ifdef __aarch64__
enum { MACHINE = 183, RELATIVE = 1027 };
#else
enum { MACHINE = 62, RELATIVE = 8 };
#endif

enum { LARGEST_IN_MEMORY = 1 << 30 };

static const uint8_t IDENTITY[] = {0x7f, 'E', 'L', 'F', 2 /* 64 bits */, 1 /* little-endian */};

static bool fits(uint64_t offset, uint64_t bytes, uint64_t limit) { return offset <= limit && bytes <= limit - offset; }

static bool holds_records(ash_span file, uint64_t offset, uint64_t bytes) {
  return offset % sizeof(uint64_t) == 0 && fits(offset, bytes, file.size);
}

static const header *header_of(const ash_elf *elf) { return (const header *)elf->file.bytes; }

static const segment *segment_at(const ash_elf *elf, size_t index) {
  return (const segment *)(elf->file.bytes + header_of(elf)->segments_at) + index;
}

static const section *section_at(const ash_elf *elf, size_t index) {
  return (const section *)(elf->file.bytes + header_of(elf)->sections_at) + index;
}

static ash_span contents_of(const ash_elf *elf, const section *part) {
  return (ash_span){elf->file.bytes + part->offset, part->size};
}

static bool check_header(const ash_elf *elf) {
  const header *head = header_of(elf);
  return elf->file.size >= sizeof *head && !memcmp(head->identity, IDENTITY, sizeof IDENTITY) && head->type == ET_DYN &&
         head->machine == MACHINE && head->segment_size == sizeof(segment) && head->section_size == sizeof(section) &&
         holds_records(elf->file, head->segments_at, head->segment_count * sizeof(segment)) &&
         holds_records(elf->file, head->sections_at, head->section_count * sizeof(section));
}

static bool add_protected(ash_elf *elf, size_t start, size_t end, bool is_code) {
  if (elf->protected_count == ASH_MOST_PROTECTED || end > elf->bytes) return false;
  if (start < end) elf->protected[elf->protected_count++] = (ash_protected){start, end - start, is_code};
  return true;
}

/* Loadable segments come in the order of their addresses, and before the one that names what relocations write. */
static bool read_segment(ash_elf *elf, const segment *part, size_t page) {
  if (!fits(part->offset, part->file_size, elf->file.size)) return false;
  elf->needs_linker |= part->type == PT_TLS;
  if (part->type != PT_LOAD && part->type != PT_GNU_RELRO) return true;
  if (!fits(part->address, part->memory_size, LARGEST_IN_MEMORY)) return false;
  const size_t start = part->address / page * page, end = part->address + part->memory_size;
  if (part->type == PT_GNU_RELRO) return add_protected(elf, start, end / page * page, false);
  if (part->file_size > part->memory_size || start < elf->bytes) return false;
  elf->bytes = (end + page - 1) / page * page;
  return part->flags & PF_W ? !(part->flags & PF_X) : add_protected(elf, start, elf->bytes, part->flags & PF_X);
}

static bool read_symbols(ash_elf *elf, const section *table) {
  if (!holds_records(elf->file, table->offset, table->size) || table->link >= header_of(elf)->section_count)
    return false;
  const section *names = section_at(elf, table->link);
  if (!names->size || !fits(names->offset, names->size, elf->file.size)) return false;
  elf->symbols = contents_of(elf, table);
  elf->names = contents_of(elf, names);
  const symbol *each = (const symbol *)elf->symbols.bytes;
  for (size_t left = elf->symbols.size / sizeof *each; left--; each++) {
    if (each->name >= elf->names.size) return false;
    elf->needs_linker |= each->name && each->section == SHN_UNDEF;
  }
  return elf->names.bytes[elf->names.size - 1] == '\0';
}

static bool read_relocations(ash_elf *elf, const section *table) {
  if (!holds_records(elf->file, table->offset, table->size)) return false;
  const relocation *each = (const relocation *)contents_of(elf, table).bytes;
  for (size_t left = table->size / sizeof *each; left--; each++) {
    if (!fits(each->address, sizeof(uint64_t), elf->bytes)) return false;
    elf->needs_linker |= each->info != RELATIVE;
  }
  return true;
}

static bool read_section(ash_elf *elf, const section *part) {
  elf->needs_linker |= part->type == SHT_REL || part->type == SHT_RELR || part->type == SHT_INIT_ARRAY;
  if (part->type == SHT_DYNSYM) return read_symbols(elf, part);
  return part->type != SHT_RELA || read_relocations(elf, part);
}

bool ash_elf_read(ash_elf *elf, ash_span file, size_t page_size) {
  *elf = (ash_elf){.file = file};
  if (!check_header(elf)) return false;
  for (size_t index = 0; index < header_of(elf)->segment_count; index++)
    if (!read_segment(elf, segment_at(elf, index), page_size)) return false;
  for (size_t index = 0; index < header_of(elf)->section_count; index++)
    if (!read_section(elf, section_at(elf, index))) return false;
  return elf->bytes && elf->symbols.bytes;
}

static void relocate(ash_span table, uint8_t *memory) {
  const relocation *each = (const relocation *)table.bytes;
  for (size_t left = table.size / sizeof *each; left--; each++)
    memcpy(memory + each->address, &(uint64_t){(uintptr_t)memory + each->addend}, sizeof(uint64_t));
}

void ash_elf_lay_out(const ash_elf *elf, uint8_t *memory) {
  for (size_t index = 0; index < header_of(elf)->segment_count; index++) {
    const segment *part = segment_at(elf, index);
    if (part->type == PT_LOAD) memcpy(memory + part->address, elf->file.bytes + part->offset, part->file_size);
  }
  for (size_t index = 0; index < header_of(elf)->section_count; index++)
    if (section_at(elf, index)->type == SHT_RELA) relocate(contents_of(elf, section_at(elf, index)), memory);
}

size_t ash_elf_find(const ash_elf *elf, const char *name) {
  const symbol *each = (const symbol *)elf->symbols.bytes;
  for (size_t left = elf->symbols.size / sizeof *each; left--; each++)
    if (!strcmp((const char *)elf->names.bytes + each->name, name))
      return each->size && fits(each->address, each->size, elf->bytes) ? each->address : 0;
  return 0;
}
