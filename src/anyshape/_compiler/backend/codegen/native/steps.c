#include "ash_generated.h"

enum {
  TASK_COST = 1 << 15, /* enough additions to pay for waking another thread's cache */
  TASKS_PER_THREAD = 8,
  LONGEST_TASK = 1 << 26, /* so that a cancellation is noticed soon */
  COLUMN_UNIT = 32,
  WIDE_STRIP = 256,
};

typedef struct loop {
  ash_epilogue block;
  const void *context;
  int64_t rows, columns, row_parts, column_parts;
} loop;

/* Where part `index` starts, when `length` is cut into `parts` as evenly as can be. */
static int64_t part_start(int64_t length, int64_t parts, int64_t index) {
  return length / parts * index + ASH_LESSER(index, length % parts);
}

static void run_part(const void *context, int64_t task, int32_t thread) {
  (void)thread;
  const loop *l = context;
  const int64_t down = task / l->column_parts, across = task % l->column_parts;
  const int64_t units = (l->columns + COLUMN_UNIT - 1) / COLUMN_UNIT;
  const int64_t row = part_start(l->rows, l->row_parts, down), end = part_start(l->rows, l->row_parts, down + 1);
  const int64_t column = part_start(units, l->column_parts, across) * COLUMN_UNIT;
  const int64_t stop = part_start(units, l->column_parts, across + 1) * COLUMN_UNIT;
  l->block(l->context, 0, 0, 0, row, end - row, column, ASH_LESSER(stop, l->columns) - column);
}

void ash_loop(ash_call *call, ash_epilogue block, ash_epilogue polling, const void *context, int64_t rows,
              int64_t columns, double work, int64_t fewest_rows, int cuts_columns) {
  if (rows <= 0 || columns <= 0 || call->status) return;
  const double threads = call->threads;
  if (work < 2 * TASK_COST) {
    block(context, 0, 0, 0, 0, rows, 0, columns);
    return;
  }
  const double most = ASH_GREATER(threads * TASKS_PER_THREAD, ASH_LESSER(work / LONGEST_TASK, 0x1p30));
  int64_t tasks = (int64_t)ASH_LESSER(work / TASK_COST, most);
  if (tasks > call->threads) tasks -= tasks % call->threads;
  loop l = {block, context, rows, columns, ash_clamp(rows / fewest_rows, 1, tasks), 1};
  /* Narrow strips read memory poorly, so columns are cut only as far as it takes to give each thread some. */
  const int64_t wanted = columns / WIDE_STRIP >= tasks ? tasks : ASH_LESSER(tasks, call->threads);
  const int64_t units = (columns + COLUMN_UNIT - 1) / COLUMN_UNIT;
  if (cuts_columns) l.column_parts = ash_clamp((wanted + l.row_parts - 1) / l.row_parts, 1, units);
  if (work > 2.0 * LONGEST_TASK * (double)(l.row_parts * l.column_parts)) l.block = polling;
  call->table->parallel(call, run_part, &l, l.row_parts * l.column_parts);
}

int32_t ash_cancelled(ash_call *call) { return call->table->cancelled(call); }

int32_t ash_finish(ash_call *call, int32_t step, double flops, double bytes) {
  if (call->profiling) call->table->report(call, step, flops, bytes);
  return call->status ? call->status : call->table->cancelled(call);
}

int32_t ash_refuse(ash_call *call, const char *message, const int64_t *values) {
  return call->table->fail(call, ASH_CODE_BAD_INPUT, message, values);
}

int32_t ash_refuse_overflow(ash_call *call) { return ash_refuse(call, "a size overflows 64 bits, or is not finite", 0); }

int32_t ash_result(ash_call *call, int32_t slot, const int64_t *dims, void **data) {
  *data = call->table->result(call, slot, dims);
  return call->status;
}

/* A size is negative only where a check is about to fail. */
static ash_wide aligned(int64_t bytes) {
  return bytes <= 0 ? 0 : ((ash_wide)bytes + ASH_ALIGNMENT - 1) & -(ash_wide)ASH_ALIGNMENT;
}

int64_t ash_total_bytes(const int64_t *bytes, int64_t count) {
  ash_wide total = 0;
  for (int64_t slot = 0; slot < count; slot++) total += aligned(bytes[slot]);
  return total > INT64_MAX / 2 ? ASH_MEMORY_OVERFLOW : (int64_t)total;
}

int32_t ash_place(ash_call *call, ash_block *block, int doubling, const int64_t *bytes, int64_t count, void **slots) {
  const int64_t total = ash_total_bytes(bytes, count);
#ifdef __SANITIZE_ADDRESS__ /* which sees an overrun only of a slot that has an allocation to itself */
  for (int64_t slot = 0; total >= 0 && slot < count; slot++)
    slots[slot] = call->table->allocate(call, ASH_GREATER(bytes[slot], 0));
  if (total >= 0) return call->status;
#endif
  if (total < 0 || total > block->capacity || !block->data) {
    block->capacity = doubling && total >= 0 ? ASH_GREATER(total, 2 * block->capacity) : total;
    block->data = call->table->allocate(call, block->capacity);
    if (!block->data) return call->status;
  }
  uint8_t *next = block->data;
  for (int64_t slot = 0; slot < count; next += aligned(bytes[slot++])) slots[slot] = next;
  return ASH_CODE_OK;
}

void ash_write_state(ash_state *state, const void *source, int64_t rows, int64_t length, int64_t entry_bytes) {
  for (int64_t row = 0; row < rows; row++)
    __builtin_memcpy((uint8_t *)state->data + row * state->capacity * entry_bytes,
                     (const uint8_t *)source + row * length * entry_bytes, (uint64_t)(length * entry_bytes));
  state->length = length;
}
