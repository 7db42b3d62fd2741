/* The memory of os.h for WebAssembly. A linear memory never shrinks, so freed pages are kept for later requests. Large
 * requests bypass malloc, which rounds each up to a power of two and never joins free neighbours. */
#include <stdlib.h>
#include <string.h>

#include "ash_abi.h"
#include "os.h"

enum { PAGE = 64 << 10, MOST_PAGES = ASH_MEMORY_BYTES / PAGE };

static bool is_free[MOST_PAGES];

static size_t pages_for(size_t bytes) { return bytes ? (bytes - 1) / PAGE + 1 : 1; }

static void mark(const void *pages, size_t bytes, bool are_free) {
  memset(is_free + (uintptr_t)pages / PAGE, are_free, pages_for(bytes));
}

/* The first free run that is long enough. Failing that, the memory grows, which lengthens any run at its end. */
static char *take(size_t bytes) {
  const size_t wanted = pages_for(bytes), end = __builtin_wasm_memory_size(0);
  size_t page = 0, run = 0;
  while (page < end && run < wanted) run = is_free[page++] ? run + 1 : 0;
  if (run < wanted && __builtin_wasm_memory_grow(0, wanted - run) == SIZE_MAX) return NULL;
  char *pages = (char *)((page - run) * PAGE);
  mark(pages, bytes, false);
  return pages;
}

void *ash_os_allocate_pages(size_t bytes) {
  const size_t fresh = __builtin_wasm_memory_size(0) * PAGE; /* pages from here on are zeros, and still untouched */
  char *pages = take(bytes);
  if (!pages) return NULL;
  const size_t reused = fresh - (uintptr_t)pages;
  return memset(pages, 0, reused < bytes ? reused : bytes);
}

void ash_os_free_pages(void *pages, size_t bytes) { mark(pages, bytes, true); }

void *ash_os_resize_pages(void *pages, size_t old_bytes, size_t bytes) {
  mark(pages, old_bytes, true);
  void *resized = take(bytes);
  if (!resized) mark(pages, old_bytes, false);
  return resized;
}

void ash_os_prefer_huge_pages(const void *pages, size_t bytes) {}

typedef struct header {
  _Alignas(ASH_ALIGNMENT) size_t bytes; /* itself included */
} header;

void *ash_os_allocate(size_t bytes) {
  if (__builtin_add_overflow(bytes, sizeof(header), &bytes)) return NULL;
  void *memory = NULL;
  if (bytes >= PAGE) memory = take(bytes);
  else if (posix_memalign(&memory, ASH_ALIGNMENT, bytes)) return NULL;
  if (!memory) return NULL;
  *(header *)memory = (header){bytes};
  return (header *)memory + 1;
}

void ash_os_free(void *memory) {
  if (!memory) return;
  header *start = (header *)memory - 1;
  if (start->bytes >= PAGE) ash_os_free_pages(start, start->bytes);
  else free(start);
}
