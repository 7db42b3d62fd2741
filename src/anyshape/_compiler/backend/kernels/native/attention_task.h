/* A task: some queries of some heads that share their keys. Its row r is query r / heads of head r % heads. */
#ifndef ASH_ATTENTION_TASK_H
#define ASH_ATTENTION_TASK_H

#include "attention_operands.h"

enum { SCORE_ROWS = 24 }; /* a task's last block of scores has up to MOST_SCORE_ROWS */

/* The floats that a partial of so many rows takes, and a task's scratch. */
#define PARTIAL_SCRATCH(rows, value_depth) (rows * PADDED(value_depth) + 2 * PADDED(rows) + ASH_PANEL)
#define SCRATCH(depth, value_depth, has_halves, in_int16)                                    \
  (TASK_ROWS * PADDED(depth) + MOST_SCORE_ROWS * KEY_BLOCK +                                 \
   PARTIAL_SCRATCH(TASK_ROWS, value_depth) + PARTIAL_SCRATCH(MOST_SCORE_ROWS, value_depth) + \
   OPERAND_SCRATCH(depth, value_depth, has_halves, in_int16))

ASH_INLINE partial partial_in(float *scratch, int64_t rows, int64_t value_depth) {
  float *highest = scratch + rows * PADDED(value_depth);
  return (partial){highest, highest + PADDED(rows), scratch, PADDED(value_depth)};
}

typedef struct task {
  const ash_attention_args *args;
  int64_t sequence, head; /* the first head */
  int64_t heads, rows;
  int64_t first_query;    /* counted from the start of the sequence */
  int64_t origin;         /* where the sequence starts among packed rows */
  head_rows queries;      /* of the first head */
  head_rows keys, values; /* all of the sequence */
  span blocks;            /* of keys */
  /* Where tasks divide the keys, the partial of block b is saved here, from row b * rows on. Otherwise all is NULL. */
  partial saved;
  int64_t reads_hidden_keys; /* the task finds that out itself */
} task;

/* Fetches the first operands of `next` meanwhile, unless that has no rows. */
void ash_run_task(task *t, const task *next, float *scratch);

/* Once all of its blocks are saved. */
void ash_merge_saved_blocks(task *t, float *scratch);

#endif
