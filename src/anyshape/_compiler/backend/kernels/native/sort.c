/* Stable sorts and top-k of any type.
 *
 * An element becomes a key, which is an int64_t in the order asked for. The leading bits of the key and the element's
 * index then make one word, so all words differ and their order is the stable one. Words are sorted by their leading
 * digit first, and short runs by counting each word's rank, which takes no branch.
 *
 * A top-k holds some candidates, and passes over all that does not beat the last of the best `count` so far. Parts of a
 * long row find their candidates side by side. The result is exact, so it does not depend on how a row is cut.
 */
#include "ash_routines.h"
#include "internal.h"

enum {
  SHORT_RUN = 48, /* words that are sorted by rank */
  JOINED_RUN = 16, /* small buckets are sorted together up to this length */
  RANK_LANES = 8,
  WIDEST_DIGIT = 11,
  KEY_BLOCK = 128, /* keys that are compared with the threshold together */
  MOST_TILES = 64,
  TILES_PER_THREAD = 4,
  MOST_PARTS = 16, /* of all rows together */
  LEAST_PART = 1 << 14,
  POLL_STEPS = 1 << 20,
  KEY_COST = 8,
  SORTING_COST = 160, /* for each candidate */
};

/* In words. A tile's room holds its candidates, as many spare words, and the counts of all the digits that are open at
 * once. Those have 63 bits together, and none has more values than a quarter of the candidates. */
#define HELD(length, count) min(length, 2 * count + SHORT_RUN)
#define ROOM(length, count) (2 * HELD(length, count) + min(4 * HELD(length, count), 6 << WIDEST_DIGIT))
/* A part also leaves the indices that it has found. A count of 1 needs only those. */
#define PART_ROOM(length, count) (ROOM(length, count) + count)
#define SHARED(rows, length, count) \
  max(min(rows, MOST_TILES) * ROOM(length, count), min(rows * length, MOST_PARTS * PART_ROOM(length, count)))

typedef struct sorter {
  const ash_sort_args *args;
  int64_t origin; /* of the row in the input */
  int64_t until_poll;
  int cancelled;
} sorter;

/* Counts steps of work, and says if the call has been cancelled. */
ASH_INLINE int must_stop(sorter *s, int64_t steps) {
  if (__builtin_expect((s->until_poll -= steps) < 0, 0)) {
    s->until_poll = POLL_STEPS;
    s->cancelled = s->args->call->table->cancelled(s->args->call);
  }
  return s->cancelled;
}

/* Keys. That of a float is its magnitude's bits, with its sign, and so the same for both zeros. */

ASH_INLINE int64_t key_of_float(float x) {
  const int32_t bits = (int32_t)ash_float_bits(x), magnitude = bits & INT32_MAX;
  return x != x ? INT32_MAX : bits < 0 ? -magnitude : magnitude;
}

ASH_INLINE int64_t key_of_double(double x) {
  const int64_t bits = (union { double value; int64_t bits; }){x}.bits, magnitude = bits & INT64_MAX;
  return x != x ? INT64_MAX : bits < 0 ? -magnitude : magnitude;
}

#define KEY_OF(x) \
  _Generic(x, float: key_of_float(x), double: key_of_double(x), uint64_t: (int64_t)(x) ^ INT64_MIN, default: (int64_t)(x))

#define KEYS_CASE(name, type)                                                        \
  case ASH_TYPE_##name:                                                              \
    NO_UNROLL for (int64_t at = 0; at < n; at++) {                                   \
      const type x = ((const type *)s->args->input)[s->origin + INDEX(at)];          \
      keys[at] = KEY_OF(x) ^ reversal;                                               \
    }                                                                                \
    break;

static void keys_from(const sorter *s, int64_t first, int64_t n, int64_t *restrict keys) {
  const int64_t reversal = -s->args->descending;
#define INDEX(at) first + at
  switch (s->args->type) { ASH_EACH_TYPE(KEYS_CASE) }
#undef INDEX
}

static void keys_at(const sorter *s, const int64_t *indices, int64_t n, int64_t *restrict keys) {
  const int64_t reversal = -s->args->descending;
#define INDEX(at) indices[at]
  switch (s->args->type) { ASH_EACH_TYPE(KEYS_CASE) }
#undef INDEX
}

typedef struct range {
  int64_t low, high;
} range;

ASH_INLINE range range_of(const int64_t *values, int64_t n) {
  range r = {INT64_MAX, INT64_MIN};
  for (int64_t at = 0; at < n; at++) r = (range){min(r.low, values[at]), max(r.high, values[at])};
  return r;
}

ASH_INLINE int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }
ASH_INLINE int range_bits(range r) { return bit_length((uint64_t)r.high - (uint64_t)r.low); }

/* Words. */

typedef int64_t rank_vector __attribute__((vector_size(RANK_LANES * sizeof(int64_t))));

static void sort_by_rank(const int64_t *words, int64_t n, int64_t *home) {
  rank_vector copy[SHORT_RUN / RANK_LANES], ranks[SHORT_RUN / RANK_LANES];
  int64_t *flat = (int64_t *)copy;
  copy[(n - 1) / RANK_LANES] = (rank_vector){0};
  for (int64_t at = 0; at < n; at++) flat[at] = words[at];
  NO_UNROLL for (int64_t group = 0; group * RANK_LANES < n; group++) {
    rank_vector rank = {0};
    NO_UNROLL for (int64_t at = 0; at < n; at++) rank -= (rank_vector)(copy[group] > flat[at]);
    ranks[group] = rank;
  }
  NO_UNROLL for (int64_t at = 0; at < n; at++) home[((const int64_t *)ranks)[at]] = flat[at];
}

ASH_INLINE void move_words(int64_t *to, const int64_t *from, int64_t n) {
  if (to != from) __builtin_memcpy(to, from, (uint64_t)n * sizeof *to);
}

ASH_INLINE int is_ascending(const int64_t *words, int64_t n) {
  for (int64_t at = 1; at < n; at++)
    if (words[at] < words[at - 1]) return 0;
  return 1;
}

/* Leaves all the words in `home`, which is `words` or `spare`. The least `wanted` of them come first, in order. */
static void sort_words(sorter *s, int64_t *words, int64_t *spare, int64_t *home, int64_t n, int64_t wanted,
                       int64_t *counts) {
  if (n <= SHORT_RUN) return sort_by_rank(words, n, home);
  if (is_ascending(words, n)) return move_words(home, words, n);
  const range r = range_of(words, n);
  const int digit = (int)min(bit_length((uint64_t)n) - 3, WIDEST_DIGIT), shift = range_bits(r) - digit;
  const int64_t buckets = ((r.high - r.low) >> shift) + 1;
  __builtin_memset(counts, 0, (uint64_t)buckets * sizeof *counts);
  for (int64_t at = 0; at < n; at++) counts[(words[at] - r.low) >> shift]++;
  for (int64_t bucket = 0, start = 0; bucket < buckets; bucket++) {
    const int64_t length = counts[bucket];
    counts[bucket] = start;
    start += length;
  }
  if (must_stop(s, n)) return;
  for (int64_t at = 0; at < n; at++) spare[counts[(words[at] - r.low) >> shift]++] = words[at];

  int64_t start = 0; /* each count is now where its bucket ends */
  for (int64_t bucket = 0; start < wanted; bucket++) {
    while (bucket + 1 < buckets && counts[bucket + 1] - start <= JOINED_RUN) bucket++;
    const int64_t length = counts[bucket] - start;
    if (must_stop(s, length)) return;
    if (length) {
      sort_words(s, spare + start, words + start, home + start, length, min(wanted - start, length), counts + buckets);
    }
    start += length;
  }
  move_words(home + start, spare + start, n - start);
}

/* Indices. */

/* Puts the best `wanted` of `indices` first, in order. `keys` are theirs, and are lost, as the other indices are. */
static void sort_indices(sorter *s, int64_t *indices, int64_t *keys, int64_t n, int64_t wanted, int64_t *counts) {
  const range r = range_of(keys, n);
  const int index_bits = bit_length((uint64_t)s->args->length - 1);
  const int dropped = (int)max(range_bits(r) + index_bits - 63, 0);
  const int64_t index_mask = ((int64_t)1 << index_bits) - 1;
  int64_t *words = indices;
  for (int64_t at = 0; at < n; at++) words[at] |= (int64_t)(((uint64_t)keys[at] - r.low) >> dropped << index_bits);
  sort_words(s, words, keys, words, n, wanted, counts);
  if (s->cancelled) return;
  if (!dropped) {
    for (int64_t at = 0; at < wanted; at++) indices[at] &= index_mask;
    return;
  }
  /* Words that agree in the leading bits of their keys are sorted again by the rest. */
  int64_t end = wanted;
  for (int64_t at = wanted; at < n; at++)
    if ((words[at] ^ words[wanted - 1]) <= index_mask) words[end++] = words[at];
  for (int64_t start = 0, stop; start < end && !s->cancelled; start = stop) {
    for (stop = start + 1; stop < end && (words[stop] ^ words[start]) <= index_mask;) indices[stop++] &= index_mask;
    indices[start] &= index_mask;
    if (stop - start == 1) continue;
    keys_at(s, indices + start, stop - start, keys);
    sort_indices(s, indices + start, keys, stop - start, min(wanted, stop) - start, counts);
  }
}

typedef struct room {
  int64_t *held, *keys, *counts, capacity;
} room;

static room room_at(const ash_sort_args *a, int64_t *words) {
  const int64_t capacity = HELD(a->length, a->count);
  return (room){words, words + capacity, words + 2 * capacity, capacity};
}

static void keep_best(sorter *s, room r, int64_t held) {
  keys_at(s, r.held, held, r.keys);
  sort_indices(s, r.held, r.keys, held, s->args->count, r.counts);
}

static int64_t first_best(sorter *s, span part) {
  int64_t keys[KEY_BLOCK], best = INT64_MAX, index = part.start;
  for (int64_t first = part.start, n; (n = min(part.start + part.length - first, KEY_BLOCK)) > 0; first += n) {
    keys_from(s, first, n, keys);
    const int64_t least = range_of(keys, n).low;
    if (least < best) {
      best = least;
      for (index = first; keys[index - first] != least;) index++;
    }
    if (must_stop(s, n)) break;
  }
  return index;
}

/* Writes the best `count` indices of a part of the row, in order. */
static void find_best(sorter *s, span part, int64_t *words, int64_t *result) {
  const int64_t count = s->args->count, end = part.start + part.length;
  if (count == 1) {
    *result = first_best(s, part);
    return;
  }
  const room r = room_at(s->args, words);
  int64_t next = part.start + min(part.length, r.capacity);
  for (int64_t at = part.start; at < next; at++) r.held[at - part.start] = at;
  keys_from(s, part.start, next - part.start, r.keys);
  sort_indices(s, r.held, r.keys, next - part.start, count, r.counts);
  while (next < end && !s->cancelled) {
    /* An equal key does not beat the last candidate, since it comes later. */
    int64_t threshold, keys[KEY_BLOCK], held = count;
    keys_at(s, r.held + count - 1, 1, &threshold);
    while (next < end && held < r.capacity && !must_stop(s, KEY_BLOCK)) {
      const int64_t n = min(end - next, KEY_BLOCK);
      keys_from(s, next, n, keys);
      int64_t at = range_of(keys, n).low < threshold ? 0 : n;
      for (; at < n && held < r.capacity; at++) {
        r.held[held] = next + at;
        held += keys[at] < threshold;
      }
      next += at;
    }
    if (held > count) keep_best(s, r, held);
  }
  if (!s->cancelled) move_words(result, r.held, count);
}

/* Tiles. */

typedef struct sort_plan {
  const ash_sort_args *args;
  int64_t tiles, parts;
} sort_plan;

static sorter sorter_of(const ash_sort_args *a, int64_t row) { return (sorter){a, row * a->length, POLL_STEPS, 0}; }

static void sort_rows(const void *plan, int64_t tile, float *scratch) {
  (void)scratch;
  const sort_plan *p = plan;
  const ash_sort_args *a = p->args;
  const span rows = even_share(a->rows, p->tiles, tile);
  int64_t *words = a->count == 1 ? 0 : a->shared + tile * ROOM(a->length, a->count);
  sorter s = sorter_of(a, 0);
  for (int64_t row = rows.start; row < rows.start + rows.length && !must_stop(&s, a->length); row++) {
    s.origin = row * a->length;
    find_best(&s, (span){0, a->length}, words, a->result + row * a->count);
  }
}

/* Where a part leaves its indices. Its room follows them. */
static int64_t *found_by(const ash_sort_args *a, int64_t part) {
  return a->shared + part * (a->count == 1 ? 1 : PART_ROOM(a->length, a->count));
}

static void search_part(const void *plan, int64_t part, float *scratch) {
  (void)scratch;
  const sort_plan *p = plan;
  const ash_sort_args *a = p->args;
  sorter s = sorter_of(a, part / p->parts);
  find_best(&s, even_share(a->length, p->parts, part % p->parts), found_by(a, part) + a->count, found_by(a, part));
}

static void join_parts(const void *plan, int64_t row, float *scratch) {
  (void)scratch;
  const sort_plan *p = plan;
  const ash_sort_args *a = p->args;
  if (a->call->table->cancelled(a->call)) return; /* the parts have then left no indices */
  const int64_t count = a->count, first = row * p->parts;
  int64_t pair[4];
  const room r = count == 1 ? (room){pair, pair + 2, 0, 2} : room_at(a, found_by(a, first) + count);
  sorter s = sorter_of(a, row);
  move_words(r.held, found_by(a, first), count);
  for (int64_t part = 1; part < p->parts && !s.cancelled; part++) {
    move_words(r.held + count, found_by(a, first + part), count);
    keep_best(&s, r, 2 * count);
  }
  move_words(a->result + row * count, r.held, count);
}

static double work(const void *args) {
  const ash_sort_args *a = args;
  const double sorted = a->count == 1 ? 0 : (double)HELD(a->length, a->count);
  return (double)a->rows * (KEY_COST * (double)a->length + SORTING_COST * sorted);
}

static void cut(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const ash_sort_args *a = args;
  if (a->rows <= 0 || a->count <= 0) return;
  const int64_t most_parts = min(MOST_PARTS / a->rows, a->length / max(PART_ROOM(a->length, a->count), LEAST_PART));
  const int64_t parts = min(divide_up(threads, a->rows), most_parts);
  if (parts > 1) {
    tiling->phases = 2;
    tiling->tiles = phase == 0 ? a->rows * parts : a->rows;
    tiling->tile = phase == 0 ? search_part : join_parts;
  } else {
    tiling->tiles = threads == 1 ? 1 : min(min(a->rows, MOST_TILES), threads * TILES_PER_THREAD);
    tiling->tile = sort_rows;
  }
  *PLAN_IN(tiling, sort_plan) = (sort_plan){a, tiling->tiles, parts};
}

const ash_kernel ash_sort = {work, cut};
