#include "ash_generated.h"

enum { MOST_CONTEXT_BYTES = 512 };

struct ash_deferred {
  ash_matmul_args args;
  ash_scratch scratch;
  int64_t stacked_scratch_bytes;
  _Alignas(16) unsigned char context[MOST_CONTEXT_BYTES];
};

int ash_run_or_defer(ash_call *call, ash_deferred *deferred, const ash_matmul_args *args, ash_scratch scratch,
                     int64_t context_bytes, int64_t stacked_scratch_bytes) {
  if (!deferred || args->rows <= 0 || context_bytes > MOST_CONTEXT_BYTES) {
    ash_run(call, ASH_ALL_THREADS, &ash_matmul, args, scratch);
    return 0;
  }
  deferred->args = *args;
  deferred->args.context = __builtin_memcpy(deferred->context, args->context, (uint64_t)context_bytes);
  deferred->scratch = scratch;
  deferred->stacked_scratch_bytes = stacked_scratch_bytes;
  return 1;
}

/* One call. Different threads write to neighbours, so each has its own cache lines. */
typedef struct runner {
  _Alignas(ASH_ALIGNMENT) ash_member *member;
  ash_frame *frame;
  int64_t rows; /* of its last product */
  ash_deferred product;
} runner;

typedef struct group {
  ash_call *lead;
  ash_resume resume;
  runner *runners;
  int32_t count;
  runner **chosen; /* those that share the next product, and then go on */
  int32_t chosen_count;
  ash_block memory;
} group;

static void advance(const group *g, runner *r, int32_t threads) {
  ash_call *call = r->member->call;
  call->threads = threads;
  const int has_failed = call->status || ash_cancelled(call);
  r->member->has_ended = has_failed || g->resume(call, r->member->sizes, r->frame) != ASH_DEFERRED;
  call->threads = r->frame->threads;
}

static void advance_on_one_thread(const void *context, int64_t task, int32_t thread) {
  (void)thread;
  const group *g = context;
  advance(g, g->chosen[task], 1);
}

/* Takes the chosen calls to their next products. Their work until then is mostly too small to cut up, so each gets one
 * thread. A call with many more rows than the others, such as a prompt beside single tokens, gets them all instead. */
static void advance_chosen(group *g) {
  const int32_t threads = g->lead->threads, count = g->chosen_count;
  int64_t rows = 0;
  for (int32_t i = 0; i < count; i++) rows += g->chosen[i]->rows;
  int32_t small = 0;
  for (int32_t i = 0; i < count; i++) {
    runner *r = g->chosen[i];
    const int is_large = 2 * r->rows * ASH_LESSER(threads, count) > 3 * rows;
    if (is_large || count == 1 || 2 * count < threads) advance(g, r, threads);
    else g->chosen[small++] = r;
  }
  if (small) g->lead->table->parallel(g->lead, advance_on_one_thread, g, small);
}

static int has_same_weights(const ash_matmul_args *x, const ash_matmul_args *y) {
  return x->b.data == y->b.data && x->b.format == y->b.format && x->columns == y->columns && x->depth == y->depth;
}

/* The earliest product in the program goes first, so that calls which took different branches meet again. */
static void choose(group *g) {
  const runner *first = 0;
  for (const runner *r = g->runners; r < g->runners + g->count; r++)
    if (!r->member->has_ended && (!first || r->frame->place < first->frame->place)) first = r;
  g->chosen_count = 0;
  for (runner *r = g->runners; r < g->runners + g->count; r++)
    if (!r->member->has_ended && has_same_weights(&r->product.args, &first->product.args))
      g->chosen[g->chosen_count++] = r;
}

/* The epilogue of stacked rows: each call's own epilogue gets its part of the block. */
static void hand_out(const void *context, const float *block, int64_t stride, int64_t batch, int64_t row, int64_t rows,
                     int64_t column, int64_t columns) {
  const group *g = context;
  for (int64_t i = 0, top = 0; top < row + rows; top += g->chosen[i++]->product.args.rows) {
    const ash_matmul_args *own = &g->chosen[i]->product.args;
    const int64_t first = ASH_GREATER(top, row), end = ASH_LESSER(top + own->rows, row + rows);
    if (first < end)
      own->epilogue(own->context, block + (first - row) * stride, stride, batch, first - top, end - first, column,
                    columns);
  }
}

static void multiply_chosen(group *g) {
  const ash_deferred *first = &g->chosen[0]->product;
  ash_matmul_args stacked = first->args;
  stacked.rows = 0;
  for (int32_t i = 0; i < g->chosen_count; i++) stacked.rows += g->chosen[i]->rows = g->chosen[i]->product.args.rows;
  if (g->chosen_count == 1) {
    ash_run(g->lead, ASH_ALL_THREADS, &ash_matmul, &first->args, first->scratch);
    return;
  }
  const int64_t element = stacked.b.format == ASH_EXACT ? 1 : sizeof(float), row_bytes = stacked.depth * element;
  const int64_t bytes[] = {stacked.rows * row_bytes, first->stacked_scratch_bytes * g->lead->threads};
  void *slots[2];
  if (ash_place(g->lead, &g->memory, 1, bytes, 2, slots)) return;
  char *next = slots[0];
  for (int32_t i = 0; i < g->chosen_count; i++) {
    const ash_matmul_args *own = &g->chosen[i]->product.args;
    for (int64_t row = 0; row < own->rows; row++, next += row_bytes)
      __builtin_memcpy(next, (const char *)own->a + row * own->a_stride * element, (uint64_t)row_bytes);
  }
  stacked.a = slots[0];
  stacked.a_stride = stacked.depth;
  stacked.epilogue = hand_out;
  stacked.context = g;
  ash_run(g->lead, ASH_ALL_THREADS, &ash_matmul, &stacked, (ash_scratch){slots[1], first->stacked_scratch_bytes});
}

void ash_run_members(ash_call *lead, ash_member *members, int32_t count, ash_resume resume, int64_t frame_bytes) {
  const int64_t bytes[] = {count * (int64_t)sizeof(runner), count * (int64_t)sizeof(runner *), count * frame_bytes};
  void *slots[3];
  if (ash_place(lead, &(ash_block){0}, 0, bytes, 3, slots)) return;
  group g = {.lead = lead, .resume = resume, .runners = slots[0], .count = count, .chosen = slots[1]};
  for (int32_t i = 0; i < count; i++) {
    runner *r = g.chosen[g.chosen_count++] = &g.runners[i];
    r->member = &members[i];
    r->frame = (ash_frame *)((char *)slots[2] + i * frame_bytes);
    *r->frame = (ash_frame){.threads = lead->threads, .deferred = &r->product};
    r->rows = 1;
  }
  for (;;) {
    advance_chosen(&g);
    if (lead->status) return;
    choose(&g);
    if (!g.chosen_count) return;
    multiply_chosen(&g);
    if (lead->status) return;
  }
}
