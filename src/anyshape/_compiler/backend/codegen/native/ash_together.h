/* Calls that are made together, and share each pass over the weights.
 *
 * A program keeps its variables in a frame, so that a call can stop at a product by weights and go on from there later.
 * Once every call has stopped, the rows of those that wait for the same weights are stacked and multiplied at once. A
 * row's bits do not depend on the rows beside it, so each call gets what it would get alone.
 */
#ifndef ASH_TOGETHER_H
#define ASH_TOGETHER_H

#include "ash_schedule.h"

/* What a kernel, and then the program, returns in place of a status when it has deferred a product. */
enum { ASH_DEFERRED = -1 };

typedef struct ash_deferred ash_deferred;

/* What a program's frame starts with. */
typedef struct ash_frame {
  int32_t place;          /* 0 at first, and then the number of the product that it last stopped at */
  int32_t threads;        /* that its memory is planned for. A part of the call may run on fewer. */
  ash_deferred *deferred; /* where it leaves that product. NULL for a call alone, which never stops. */
} ash_frame;

/* Runs a program from where it last stopped. Its body is one `switch (frame->place)`. */
typedef int32_t (*ash_resume)(ash_call *call, const int64_t *sizes, ash_frame *frame);

/* ASH_TRY for a kernel that may defer its product. */
#define ASH_TRY_OR_STOP(number, step) \
  do {                                \
    const int32_t outcome = (step);   \
    if (outcome) {                    \
      frame->place = (number);        \
      return outcome;                 \
    }                                 \
    case number:;                     \
  } while (0)

/* Either runs a product or, returning true, leaves it in `deferred` with a copy of its epilogue's context. With any
 * number of rows, a tile of it needs at most `stacked_scratch_bytes`. */
int ash_run_or_defer(ash_call *call, ash_deferred *deferred, const ash_matmul_args *args, ash_scratch scratch,
                     int64_t context_bytes, int64_t stacked_scratch_bytes);

/* As ash_entry_together, for a program whose frame takes `frame_bytes`. */
void ash_run_members(ash_call *lead, ash_member *members, int32_t count, ash_resume resume, int64_t frame_bytes);

#endif
