/* fuzz_code CODE SEED ROUNDS: reads and lays out damaged copies of a shared object, and prints how many were refused
 * and laid out. Each buffer has its exact size, for AddressSanitizer's sake. None of the code is run. */
#include "common.h"
#include "damage.h"
#include "elf_reader.h"

enum { PAGE = 4096, LARGEST = 1 << 20, TABLES = 1200 };

static void lay_out(const ash_elf *elf) {
  uint8_t *memory = calloc(elf->bytes, 1);
  REQUIRE(memory && elf->bytes % PAGE == 0);
  ash_elf_lay_out(elf, memory);
  for (const ash_protected *each = elf->protected; each < elf->protected + elf->protected_count; each++)
    REQUIRE(each->offset % PAGE == 0 && each->bytes % PAGE == 0 && each->offset + each->bytes <= elf->bytes);
  REQUIRE(ash_elf_find(elf, "ash_entry") < elf->bytes);
  free(memory);
}

int main(int argc, char **argv) {
  static uint8_t good[LARGEST];
  REQUIRE(argc == 4);
  seed = strtoull(argv[2], NULL, 10);
  FILE *file = fopen(argv[1], "rb");
  const size_t whole = fread(good, 1, sizeof good, file);
  REQUIRE(feof(file) && whole > TABLES && !fclose(file));
  long refused = 0, laid_out = 0;
  for (long round = atol(argv[3]); round--;) {
    const size_t size = draw(16) ? whole : 1 + draw(whole), tables = size < TABLES ? size : TABLES;
    uint8_t *bytes = memcpy(malloc(size), good, size);
    /* What the reader looks at lies at the two ends. */
    for (uint64_t left = 1 + draw(3); left--;) damage(draw(2) ? bytes : bytes + size - tables, tables);
    ash_elf elf;
    if (!ash_elf_read(&elf, (ash_span){bytes, size}, PAGE)) refused++;
    else if (!elf.needs_linker && elf.bytes <= LARGEST) lay_out(&elf), laid_out++;
    free(bytes);
  }
  printf("%ld %ld\n", refused, laid_out);
  return 0;
}
