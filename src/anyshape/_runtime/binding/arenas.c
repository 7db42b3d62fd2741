/* The working memory of a model's calls. Each call borrows an arena, so a model has as many as it has had calls at
 * once, however many sessions there are. Everything here runs under the GIL.
 *
 * An arena shrinks itself only at the end of a call. One that calls no longer reach is emptied by a sweep.
 */
#include <stdlib.h>

#include "binding.h"

enum { CALLS_PER_ARENA = 32, SMALLEST_SWEPT = 2 << 20 };

struct pooled_arena {
  pooled_arena *next;
  ash_arena arena; /* stale while it is lent */
  bool lent;
  int64_t peak; /* the most that a call has used since the last sweep */
};

pooled_arena *lend_arena(arena_pool *pool, pooled_arena *preferred, ash_session *session) {
  pooled_arena **place = preferred && !preferred->lent ? &preferred : &pool->first;
  while (*place && (*place)->lent) place = &(*place)->next;
  if (!*place) {
    if (!(*place = calloc(1, sizeof **place))) return (pooled_arena *)PyErr_NoMemory();
    pool->count++;
  }
  (*place)->lent = true;
  session->arena = (*place)->arena;
  return *place;
}

/* A lone caller's arena is left to size itself. */
static void sweep(arena_pool *pool) {
  for (pooled_arena *each = pool->first; each && pool->count > 1; each = each->next) {
    if (!each->lent && each->arena.capacity > SMALLEST_SWEPT && each->peak < each->arena.capacity / 4)
      ash_arena_replace(&each->arena, NULL, 0);
    each->peak = 0;
  }
  pool->calls_since_sweep = 0;
}

void return_arena(arena_pool *pool, pooled_arena *lent, ash_session *session) {
  lent->arena = session->arena;
  session->arena = (ash_arena){0};
  lent->lent = false;
  if (session->last_used > lent->peak) lent->peak = session->last_used;
  if (++pool->calls_since_sweep >= CALLS_PER_ARENA * pool->count) sweep(pool);
}

void free_arenas(arena_pool *pool) {
  for (pooled_arena *next; pool->first; pool->first = next) {
    next = pool->first->next;
    /* Only after a fork can one be lent now, to a thread that is gone. */
    if (!pool->first->lent) ash_arena_replace(&pool->first->arena, NULL, 0);
    free(pool->first);
  }
}
