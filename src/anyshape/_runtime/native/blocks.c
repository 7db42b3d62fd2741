#include "blocks.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "ash_abi.h"
#include "os.h"

enum {
  SMALLEST_KEPT = 8 << 10,     /* malloc recycles smaller ones well enough */
  SMALLEST_MAPPED = 128 << 10, /* a kept block in malloc's heap would pin the holes around it */
  LARGEST_KEPT = 32 << 20,
  MOST_KEPT_BYTES = 48 << 20,
  MOST_KEPT = 256,
  HUGE_PAGE = 2 << 20,
};

/* Lies just before a block, in the ASH_ALIGNMENT bytes that are allocated with it. */
typedef struct header {
  void *allocation;
  int64_t capacity;
} header;

typedef struct kept_block {
  void *block;
  int64_t capacity;
} kept_block;

static ash_lock lock = ASH_UNLOCKED;
static kept_block kept[MOST_KEPT]; /* oldest first */
static int kept_count;
static int64_t kept_bytes;

static void lock_cache(void) { ash_os_lock(&lock); }
static void unlock_cache(void) { ash_os_unlock(&lock); }

__attribute__((constructor)) static void survive_fork(void) { ash_os_at_fork(lock_cache, unlock_cache, unlock_cache); }

static header *header_of(void *block) { return (header *)block - 1; }

void *ash_aligned_allocate(int64_t bytes) {
  char *memory = bytes < 0 || bytes > PTRDIFF_MAX ? NULL : ash_os_allocate(bytes ? (size_t)bytes : 1);
  if (memory && bytes >= 2 * HUGE_PAGE) {
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    ash_os_prefer_huge_pages(memory + skipped, ((size_t)bytes - skipped) / HUGE_PAGE * HUGE_PAGE);
  }
  return memory;
}

/* malloc is much the faster for small sizes, and its own alignment leaves room for the header. */
static bool is_small(int64_t capacity) { return !ASH_EXACT_BLOCKS && capacity < SMALLEST_KEPT; }

static bool is_mapped(int64_t capacity) { return !ASH_EXACT_BLOCKS && capacity >= SMALLEST_MAPPED; }

static char *allocate(int64_t capacity) {
  const int64_t bytes = capacity + ASH_ALIGNMENT;
  if (is_small(capacity)) return malloc((size_t)bytes);
  if (!is_mapped(capacity)) return ash_aligned_allocate(bytes);
  void *pages = ash_os_allocate_pages((size_t)bytes);
  if (pages && bytes >= 2 * HUGE_PAGE) ash_os_prefer_huge_pages(pages, (size_t)bytes);
  return pages;
}

static void discard(void *block) {
  const header found = *header_of(block);
  if (is_small(found.capacity)) free(found.allocation);
  else if (is_mapped(found.capacity)) ash_os_free_pages(found.allocation, (size_t)found.capacity + ASH_ALIGNMENT);
  else ash_os_free(found.allocation);
}

static void *remove_kept(int index) {
  void *block = kept[index].block;
  kept_bytes -= kept[index].capacity;
  memmove(kept + index, kept + index + 1, (size_t)(--kept_count - index) * sizeof *kept);
  return block;
}

/* The tightest fit that wastes less than half, and of those the one most likely to be still in cache. Failing that,
 * it frees a block that has been outgrown, since the one that is about to be made will serve in its place. */
static void *take_kept(int64_t bytes) {
  lock_cache();
  int best = -1, outgrown = -1;
  int64_t tightest = 2 * bytes;
  for (int index = kept_count; index--;) {
    if (kept[index].capacity < bytes && 3 * kept[index].capacity > 2 * bytes) outgrown = index;
    if (kept[index].capacity < bytes || kept[index].capacity >= tightest) continue;
    best = index;
    tightest = kept[index].capacity;
  }
  if (best < 0 && outgrown >= 0) discard(remove_kept(outgrown));
  void *block = best < 0 ? NULL : remove_kept(best);
  unlock_cache();
  return block;
}

void *ash_block_take(int64_t bytes) {
  if (bytes < 0 || bytes > PTRDIFF_MAX - ASH_ALIGNMENT) return NULL;
  if (!ASH_EXACT_BLOCKS && bytes >= SMALLEST_KEPT && bytes <= LARGEST_KEPT) {
    void *block = take_kept(bytes);
    if (block) return block;
    /* Four capacities to an octave, so that a result that grows a little each call keeps fitting. */
    int64_t step = (int64_t)1 << (61 - __builtin_clzll((uint64_t)bytes));
    bytes = (bytes + step - 1) / step * step;
  }
  char *allocation = allocate(bytes);
  if (!allocation) return NULL;
  char *block = allocation + ASH_ALIGNMENT - (uintptr_t)allocation % ASH_ALIGNMENT;
  *header_of(block) = (header){allocation, bytes};
  return block;
}

void ash_block_release(void *block) {
  if (!block) return;
  int64_t capacity = header_of(block)->capacity;
  if (ASH_EXACT_BLOCKS || capacity < SMALLEST_KEPT || capacity > LARGEST_KEPT) {
    discard(block);
    return;
  }
  lock_cache();
  while (kept_count == MOST_KEPT || kept_bytes + capacity > MOST_KEPT_BYTES) discard(remove_kept(0));
  kept[kept_count++] = (kept_block){block, capacity};
  kept_bytes += capacity;
  unlock_cache();
}
