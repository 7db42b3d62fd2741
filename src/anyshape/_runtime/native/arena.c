#include "arena.h"

#include "blocks.h"
#include "os.h"

enum {
  SMALL_STEP = 64 << 10,
  HUGE_PAGE = 2 << 20,
  ALWAYS_KEPT = 32 << 20,
  CALLS_PER_RUN = 16,
};

typedef struct ash_spill {
  _Alignas(ASH_ALIGNMENT) struct ash_spill *next;
} ash_spill;

static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }

static bool resize(ash_arena *arena, int64_t bytes) {
  if (ASH_EXACT_BLOCKS || bytes > PTRDIFF_MAX - HUGE_PAGE) return false;
  int64_t step = bytes > HUGE_PAGE / 4 ? HUGE_PAGE : SMALL_STEP;
  size_t size = (size_t)larger((bytes + step - 1) / step * step, step);
  void *base =
      arena->base ? ash_os_resize_pages(arena->base, (size_t)arena->capacity, size) : ash_os_allocate_pages(size);
  if (!base) return false;
  if (step == HUGE_PAGE) ash_os_prefer_huge_pages(base, size);
  arena->base = base;
  arena->capacity = (int64_t)size;
  return true;
}

static void *spill(ash_arena *arena, int64_t bytes) {
  ash_spill *header = bytes < INT64_MAX - ASH_ALIGNMENT ? ash_aligned_allocate(ASH_ALIGNMENT + bytes) : NULL;
  if (!header) return NULL;
  header->next = arena->spills;
  arena->spills = header;
  return header + 1;
}

void *ash_arena_allocate(ash_arena *arena, int64_t bytes) {
  void *memory;
  int64_t footprint = ash_arena_footprint(bytes);
  bool fits = arena->base && footprint <= arena->capacity - arena->taken;
  if (fits || (!arena->borrowed && arena->taken == 0 && resize(arena, footprint))) {
    memory = arena->base + arena->taken;
    arena->taken += footprint;
  } else {
    memory = arena->borrowed ? NULL : spill(arena, bytes);
  }
  if (memory) arena->used += footprint;
  return memory;
}

/* A need is kept for only once it recurs, so the pages of one huge call go back as soon as it ends. */
static void fit_to_recent_calls(ash_arena *arena) {
  int64_t allowed = larger(ALWAYS_KEPT, 2 * larger(arena->peaks[0], arena->peaks[1]));
  if (arena->capacity > allowed + HUGE_PAGE) resize(arena, larger(ALWAYS_KEPT, allowed / 2));
  else if (arena->used > arena->capacity && arena->used <= allowed) resize(arena, arena->used);

  arena->peaks[0] = larger(arena->peaks[0], arena->used);
  if (++arena->calls % CALLS_PER_RUN == 0) {
    arena->peaks[1] = arena->peaks[0];
    arena->peaks[0] = 0;
  }
}

void ash_arena_end_call(ash_arena *arena) {
  while (arena->spills) {
    ash_spill *next = arena->spills->next;
    ash_os_free(arena->spills);
    arena->spills = next;
  }
  if (!arena->borrowed) fit_to_recent_calls(arena);
  arena->taken = arena->used = 0;
}

void ash_arena_replace(ash_arena *arena, void *memory, int64_t bytes) {
  if (arena->base && !arena->borrowed) ash_os_free_pages(arena->base, (size_t)arena->capacity);
  *arena = (ash_arena){.base = memory, .capacity = memory ? bytes : 0, .borrowed = memory != NULL};
}
