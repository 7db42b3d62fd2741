#include "ash_regions.h"

int32_t ash_grow(ash_call *call, ash_block blocks[2], void *source, int64_t rows, int64_t used, int64_t old_pitch,
                 int64_t new_pitch, void **grown) {
  *grown = source;
  if (new_pitch == old_pitch) return ASH_CODE_OK;
  const int64_t bytes = rows * new_pitch;
  ASH_TRY(ash_place(call, blocks[0].data == source ? &blocks[1] : &blocks[0], 0, &bytes, 1, grown));
  for (int64_t row = 0; used && row < rows; row++)
    __builtin_memcpy((uint8_t *)*grown + row * new_pitch, (const uint8_t *)source + row * old_pitch, (uint64_t)used);
  return ASH_CODE_OK;
}

/* In multiply-adds: handing an iteration's tiles out and waiting for them, and bringing in a second thread. */
enum { BARRIER_WORK = 1 << 17, START_WORK = 1 << 18 };

/* The call that a task's kernels see. It has one thread, so they leave the pool alone. */
typedef struct serial_call {
  ash_call call;
  ash_call *outer;
} serial_call;

static int32_t serial_cancelled(ash_call *call) {
  ash_call *outer = ((serial_call *)call)->outer;
  return call->status = outer->table->cancelled(outer);
}

static void serial_parallel(ash_call *call, ash_task task, const void *context, int64_t count) {
  for (int64_t index = 0; index < count && !serial_cancelled(call); index++) task(context, index, 0);
}

static int32_t serial_fail(ash_call *call, int32_t status, const char *message, const int64_t *values) {
  ash_call *outer = ((serial_call *)call)->outer;
  return call->status = outer->table->fail(outer, status, message, values);
}

typedef struct pair {
  serial_call serial;
  const ash_loop_task *loops;
} pair;

static void run_alone(const void *context, int64_t task, int32_t thread) {
  (void)thread;
  const pair *p = context;
  serial_call own = p->serial;
  p->loops[task].run(&own.call, p->loops[task].captured);
}

/* Weights far beyond one core's cache are read faster when threads share each iteration. A profile has one clock. */
static int gains_from_a_thread_each(const ash_call *call, const ash_loop_task loops[2]) {
  if (call->threads == 1 || call->profiling) return 0;
  double apart = 0, in_order = 0;
  for (const ash_loop_task *loop = loops; loop < loops + 2; loop++) {
    if (loop->weight_bytes > 2 * ASH_CORE_CACHE_BYTES) return 0;
    apart = ASH_GREATER(apart, loop->iterations * loop->work);
    in_order += loop->iterations * ASH_LESSER(loop->work, loop->work / call->threads + BARRIER_WORK);
  }
  return apart + START_WORK < in_order;
}

int32_t ash_run_pair(ash_call *call, const ash_loop_task loops[2]) {
  if (!gains_from_a_thread_each(call, loops)) {
    ASH_TRY(loops[0].run(call, loops[0].captured));
    return loops[1].run(call, loops[1].captured);
  }
  ash_table table = *call->table;
  table.parallel = serial_parallel;
  table.cancelled = serial_cancelled;
  table.fail = serial_fail;
  pair p = {{*call, call}, loops};
  p.serial.call.table = &table;
  p.serial.call.threads = 1;
  call->table->parallel(call, run_alone, &p, 2);
  return call->status;
}
