/* While attention computes, it fetches what it will read next. The processor does not fetch so far ahead by itself, nor
 * rows that lie apart. Distances are in bytes.
 *
 * A processor drops the fetches that memory cannot keep up with. So they are spread evenly over a block's work, and a
 * product of few rows asks again shortly before it reads. */
#ifndef ASH_ATTENTION_LOOKAHEAD_H
#define ASH_ATTENTION_LOOKAHEAD_H

#include "internal.h"

enum { FETCH_BYTES = 2 * CACHE_LINE };

/* A fetch takes the cache lines at `line` and `line + partner`, and moves on by `stride`. */
typedef struct strip {
  const char *line;
  int64_t partner, stride;
} strip;

/* `strips` strips side by side, of `fetches` each. */
typedef struct upcoming_rows {
  strip first;
  int64_t fetches, strips;
} upcoming_rows;

/* The rows from `next` to `end` remain. Of the first, so many whole strips and so many more fetches are done. */
typedef struct lookahead {
  const upcoming_rows *next, *end;
  int64_t strips, fetches;
} lookahead;

/* Where the next so many `fetches` start. Once all is done, they take `cached` over and over. */
ASH_INLINE strip next_strip(lookahead *ahead, int64_t fetches, const void *cached) {
  if (ahead->next == ahead->end) return (strip){cached, 0, 0};
  const upcoming_rows *rows = ahead->next;
  strip found = rows->first;
  found.line += ahead->strips * FETCH_BYTES + ahead->fetches * found.stride;
  ahead->fetches += fetches;
  if (ahead->fetches >= rows->fetches) {
    ahead->fetches = 0;
    if (++ahead->strips >= rows->strips) {
      ahead->strips = 0;
      ahead->next++;
    }
  }
  return found;
}

ASH_INLINE void fetch(strip *ahead) {
  __builtin_prefetch(ahead->line, 0, 2);
  __builtin_prefetch(ahead->line + ahead->partner, 0, 2);
  ahead->line += ahead->stride;
  KEEP_IN_REGISTER(ahead->line);
}

#endif
