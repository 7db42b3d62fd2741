/* What generated code is written in, besides the tuned kernels. */
#ifndef ASH_GENERATED_H
#define ASH_GENERATED_H

#include "ash_routines.h"
#include "ash_schedule.h"
#include "ash_together.h"

#define ASH_NOINLINE __attribute__((noinline))
#ifdef __clang__
/* Interleaving would leave up to four vectors' worth of each row to the scalar tail. */
#define ASH_VECTOR_LOOP _Pragma("clang loop interleave_count(1) unroll(disable)")
#define ASH_PLAIN_LOOP _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define ASH_VECTOR_LOOP
#define ASH_PLAIN_LOOP
#endif

#define ASH_PREFETCH(first, count)                                                         \
  ASH_PLAIN_LOOP for (int64_t at = 0; at < (count); at += ASH_ALIGNMENT / sizeof *(first)) \
      __builtin_prefetch((first) + at)

#define ASH_TRY(step)              \
  do {                             \
    if (step) return call->status; \
  } while (0)

/* Cancellation. The pool looks for one between tasks, but a reduction cannot always be cut into tasks. So it counts
 * its steps in `until_poll`, asks each time that runs out, and leaves its results unfinished if the call is cancelled.
 */

enum { ASH_POLL_STEPS = 1 << 22 };

__attribute__((cold)) int32_t ash_cancelled(ash_call *call);

#define ASH_POLL(steps)                                     \
  do {                                                      \
    if (__builtin_expect((until_poll -= (steps)) < 0, 0)) { \
      if (ash_cancelled(call)) return;                      \
      until_poll = ASH_POLL_STEPS;                          \
    }                                                       \
  } while (0)

/* Sizes. Arithmetic that the bounds do not prove safe is done in ash_wide, and narrowed with a check. */

typedef __int128 ash_wide;

ASH_INLINE int64_t ash_narrow(ash_wide size, int *overflow) {
  *overflow |= size != (int64_t)size;
  return (int64_t)size;
}

ASH_INLINE int64_t ash_truncate(double size, int *overflow) {
  int fits = size >= -0x1p63 && size < 0x1p63;
  *overflow |= !fits;
  return fits ? (int64_t)size : 0;
}

ASH_INLINE int64_t ash_floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return b * a;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

#define ASH_LESSER(a, b) ((b) < (a) ? (b) : (a))
#define ASH_GREATER(a, b) ((b) > (a) ? (b) : (a))

ASH_INLINE int64_t ash_clamp(int64_t x, int64_t low, int64_t high) { return x < low ? low : x > high ? high : x; }

/* Elements. The comments in graph/ops.py say what each function gives at the edges. */

#define ASH_BITCAST(from, to, x) ((union { from value; to bits; }){.value = (x)}.bits)

ASH_INLINE int64_t ash_to_int64(double x) { return x >= -0x1p63 && x < 0x1p63 ? (int64_t)x : INT64_MIN; }
ASH_INLINE uint64_t ash_to_uint64(double x) { return x >= 0 && x < 0x1p64 ? (uint64_t)x : (uint64_t)ash_to_int64(x); }
ASH_INLINE int32_t ash_to_int32(float x) { return (int32_t)(__builtin_fabsf(x) < 0x1p31f ? x : -0x1p31f); }

ASH_INLINE uint64_t ash_integer_power(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return power;
}

/* Number `position` of the SplitMix64 stream that starts at `key`. */
ASH_INLINE uint64_t ash_random_bits(uint64_t key, uint64_t position) {
  uint64_t bits = key + position * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/* Reductions of floats in lanes. See loops/accumulators.py. */

enum { ASH_LANES = 16 };

#define ASH_REDUCE_INTO_LANES(combine, identity, lanes, values, count)                                          \
  do {                                                                                                          \
    for (int64_t at = (count); at % ASH_LANES; at++) (values)[at] = (identity);                                 \
    ASH_PLAIN_LOOP for (int64_t at = 0; at < (count); at += ASH_LANES)                                          \
      for (int lane = 0; lane < ASH_LANES; lane++) (lanes)[lane] = combine((lanes)[lane], (values)[at + lane]); \
  } while (0)

#define ASH_REDUCE_LANES(combine, lanes)                     \
  ASH_UNROLL for (int half = ASH_LANES / 2; half; half /= 2) \
    ASH_UNROLL for (int lane = 0; lane < half; lane++) (lanes)[lane] = combine((lanes)[lane], (lanes)[lane + half])

/* Steps. Each returns the call's status. */

/* Runs `block` over [rows, columns], without a block of values, unless the call has failed. `work` counts additions.
 * A block gets `fewest_rows` if it can, and parts of rows only with `cuts_columns`. Where that leaves long blocks,
 * `polling` runs in place of `block`: it does the same, but notices a cancellation. */
void ash_loop(ash_call *call, ash_epilogue block, ash_epilogue polling, const void *context, int64_t rows,
              int64_t columns, double work, int64_t fewest_rows, int cuts_columns);

/* Ends a kernel: charges it to the profile, and notices a cancellation. */
int32_t ash_finish(ash_call *call, int32_t step, double flops, double bytes);

int32_t ash_refuse(ash_call *call, const char *message, const int64_t *values);
int32_t ash_refuse_overflow(ash_call *call);
int32_t ash_result(ash_call *call, int32_t slot, const int64_t *dims, void **data);

/* Working memory that is asked for again only when it is too small. */
typedef struct ash_block {
  uint8_t *data;
  int64_t capacity;
} ash_block;

/* The sum of the slots' aligned sizes, or ASH_MEMORY_OVERFLOW. */
int64_t ash_total_bytes(const int64_t *bytes, int64_t count);

/* Lays slots end to end in `block`. With `doubling`, a block that grows at least doubles. */
int32_t ash_place(ash_call *call, ash_block *block, int doubling, const int64_t *bytes, int64_t count, void **slots);

/* Copies `rows` rows of `length` entries into a state, which has room for them. */
void ash_write_state(ash_state *state, const void *source, int64_t rows, int64_t length, int64_t entry_bytes);

#endif
