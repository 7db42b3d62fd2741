/* What the loops of a model need at run time. Each function returns the call's status. */
#ifndef ASH_REGIONS_H
#define ASH_REGIONS_H

#include "ash_generated.h"

#define ASH_SWAP(type, a, b) \
  do {                       \
    type held = (a);         \
    (a) = (b);               \
    (b) = held;              \
  } while (0)

/* Gives a growing value rows of `new_pitch` bytes in place of `old_pitch`, of which `used` are kept. Unless the two are
 * equal, that is a copy to whichever of `blocks` does not hold `source`, so `source` stays readable. */
int32_t ash_grow(ash_call *call, ash_block blocks[2], void *source, int64_t rows, int64_t used, int64_t old_pitch,
                 int64_t new_pitch, void **grown);

/* A loop that allocates nothing. `work` is about how many multiply-adds take as long as one iteration. */
typedef struct ash_loop_task {
  int32_t (*run)(ash_call *call, void *captured);
  void *captured;
  double iterations, work;
  int64_t weight_bytes;
} ash_loop_task;

/* Runs two independent loops: each on a thread of its own if that should be faster, and otherwise in order. */
int32_t ash_run_pair(ash_call *call, const ash_loop_task loops[2]);

#endif
