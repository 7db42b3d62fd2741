/* Calls that are made together, and share each pass over the weights.
 *
 * A program keeps its variables in a frame, so that a call can stop at a product by weights and go on from there later.
 * Once every call has stopped, the rows of those that wait for the same weights are stacked and multiplied at once. A
 * row's bits do not depend on the rows beside it, so each call gets what it would get alone. Queries are stacked in the
 * same way where calls attend to the same keys and values, as the beams of one search do.
 */
#ifndef ASH_TOGETHER_H
#define ASH_TOGETHER_H

#include "ash_schedule.h"

/* What a kernel, and then the program, returns in place of a status when it has deferred its work. */
enum { ASH_DEFERRED = -1 };

typedef struct ash_deferred ash_deferred;

/* What a program's frame starts with. */
typedef struct ash_frame {
  int32_t place;          /* 0 at first, and then the number of the kernel that it last stopped at */
  int32_t threads;        /* that its memory is planned for. A part of the call may run on fewer. */
  ash_deferred *deferred; /* where it leaves that kernel. NULL for a call alone, which never stops. */
} ash_frame;

/* Runs a program from where it last stopped. Its body is one `switch (frame->place)`. */
typedef int32_t (*ash_resume)(ash_call *call, const int64_t *sizes, ash_frame *frame);

/* ASH_TRY for a kernel that may defer its work. */
#define ASH_TRY_OR_STOP(number, step) \
  do {                                \
    const int32_t outcome = (step);   \
    if (outcome) {                    \
      frame->place = (number);        \
      return outcome;                 \
    }                                 \
    case number:;                     \
  } while (0)

/* What differs between calls that share a kernel: `planes` of `rows` rows each, and what becomes of their results. */
typedef struct ash_stack {
  const char *data;
  int64_t planes, rows, row_bytes;
  int64_t plane_pitch, row_pitch; /* in bytes */
  ash_epilogue epilogue;
  const void *context;
  float *shared_scratch;
} ash_stack;

/* How calls share a kernel. */
typedef struct ash_stacking {
  const ash_kernel *kernel;
  int64_t args_bytes;
  int (*can_share)(const void *args, const void *other_args);
  ash_stack (*read)(const void *args);
  void (*write)(void *args, const ash_stack *stack);
} ash_stacking;

extern const ash_stacking ash_matmul_stacking, ash_attention_stacking;

/* The scratch of a kernel at any number of rows: what all tiles share, and what each has. */
typedef struct ash_stacked_scratch {
  int64_t shared_bytes, thread_bytes;
} ash_stacked_scratch;

/* Either runs a kernel or, returning true, leaves it in `deferred` with a copy of its epilogue's context. */
int ash_run_or_defer(ash_call *call, ash_deferred *deferred, const ash_stacking *stacking, const void *args,
                     ash_scratch scratch, int64_t context_bytes, ash_stacked_scratch stacked);

/* As ash_entry_together, for a program whose frame takes `frame_bytes`. */
void ash_run_members(ash_call *lead, ash_member *members, int32_t count, ash_resume resume, int64_t frame_bytes);

#endif
