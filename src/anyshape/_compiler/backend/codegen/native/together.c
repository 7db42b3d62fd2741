#include "ash_generated.h"

enum { MOST_CONTEXT_BYTES = 512 };

typedef union any_args {
  ash_matmul_args matmul;
  ash_attention_args attention;
} any_args;

struct ash_deferred {
  const ash_stacking *stacking; /* NULL once the kernel has run */
  ash_stack own;
  ash_stacked_scratch stacked;
  ash_scratch scratch;
  any_args args;
  _Alignas(16) unsigned char context[MOST_CONTEXT_BYTES];
};

int ash_run_or_defer(ash_call *call, ash_deferred *deferred, const ash_stacking *stacking, const void *args,
                     ash_scratch scratch, int64_t context_bytes, ash_stacked_scratch stacked) {
  if (!deferred || context_bytes > MOST_CONTEXT_BYTES) {
    ash_run(call, ASH_ALL_THREADS, stacking->kernel, args, scratch);
    return 0;
  }
  deferred->stacking = stacking;
  deferred->own = stacking->read(args);
  deferred->own.context = __builtin_memcpy(deferred->context, deferred->own.context, (uint64_t)context_bytes);
  deferred->stacked = stacked;
  deferred->scratch = scratch;
  stacking->write(__builtin_memcpy(&deferred->args, args, (uint64_t)stacking->args_bytes), &deferred->own);
  return 1;
}

/* One call. Different threads write to neighbours, so each has its own cache lines. */
typedef struct runner {
  _Alignas(ASH_ALIGNMENT) ash_member *member;
  ash_frame *frame;
  ash_deferred work;
} runner;

typedef struct runners {
  runner **items;
  int32_t count;
} runners;

typedef struct group {
  ash_call *lead;
  ash_resume resume;
  runners waiting; /* all that have not ended */
  runners chosen;  /* of those, the ones that go on next */
  runners sharing; /* of those, the ones whose rows are being stacked */
  ash_block memory;
} group;

/* First runs the kernel that the call has stopped at, if no other call has shared it. */
static void advance(const group *g, runner *r, int32_t threads) {
  ash_call *call = r->member->call;
  call->threads = threads;
  if (r->work.stacking) ash_run(call, ASH_ALL_THREADS, r->work.stacking->kernel, &r->work.args, r->work.scratch);
  const int has_failed = call->status || ash_cancelled(call);
  r->member->has_ended = has_failed || g->resume(call, r->member->sizes, r->frame) != ASH_DEFERRED;
  call->threads = r->frame->threads;
}

static void advance_on_one_thread(const void *context, int64_t task, int32_t thread) {
  (void)thread;
  const group *g = context;
  advance(g, g->chosen.items[task], 1);
}

/* Takes the chosen calls to their next stops. Their work until then is mostly too small to cut up, so each gets one
 * thread. A call with many more rows than the others, such as a prompt beside single tokens, gets them all instead. */
static void advance_chosen(group *g) {
  const int32_t threads = g->lead->threads, count = g->chosen.count;
  int64_t rows = 0;
  for (int32_t i = 0; i < count; i++) rows += g->chosen.items[i]->work.own.rows;
  int32_t small = 0;
  for (int32_t i = 0; i < count; i++) {
    runner *r = g->chosen.items[i];
    const int is_large = 2 * r->work.own.rows * ASH_LESSER(threads, count) > 3 * rows;
    if (is_large || count == 1 || 2 * count < threads) advance(g, r, threads);
    else g->chosen.items[small++] = r;
  }
  if (small) g->lead->table->parallel(g->lead, advance_on_one_thread, g, small);
}

static int can_share(const ash_deferred *x, const ash_deferred *y) {
  return x->stacking == y->stacking && x->stacking->can_share(&x->args, &y->args);
}

/* The earliest stop in the program goes first, so that calls which took different branches meet again. */
static void choose(group *g) {
  const runner *first = 0;
  int32_t left = 0;
  for (int32_t i = 0; i < g->waiting.count; i++) {
    runner *r = g->waiting.items[i];
    if (r->member->has_ended) continue;
    g->waiting.items[left++] = r;
    if (!first || r->frame->place < first->frame->place) first = r;
  }
  g->waiting.count = left;
  g->chosen.count = 0;
  for (int32_t i = 0; i < left; i++) {
    runner *r = g->waiting.items[i];
    if (r->frame->place == first->frame->place || can_share(&first->work, &r->work))
      g->chosen.items[g->chosen.count++] = r;
  }
}

/* The epilogue of stacked rows: each call's own epilogue gets its part of the block. */
static void hand_out(const void *context, const float *block, int64_t stride, int64_t batch, int64_t row, int64_t rows,
                     int64_t column, int64_t columns) {
  const runners *sharing = context;
  for (int64_t i = 0, top = 0; top < row + rows; top += sharing->items[i++]->work.own.rows) {
    const ash_stack *own = &sharing->items[i]->work.own;
    const int64_t first = ASH_GREATER(top, row), count = ASH_LESSER(top + own->rows, row + rows) - first;
    if (count > 0)
      own->epilogue(own->context, block + (first - row) * stride, stride, batch, first - top, count, column, columns);
  }
}

static void copy_rows(char *target, int64_t plane_pitch, const ash_stack *own) {
  for (int64_t plane = 0; plane < own->planes; plane++)
    for (int64_t row = 0; row < own->rows; row++)
      __builtin_memcpy(target + plane * plane_pitch + row * own->row_bytes,
                       own->data + plane * own->plane_pitch + row * own->row_pitch, (uint64_t)own->row_bytes);
}

static void run_stacked(group *g) {
  const ash_deferred *first = &g->sharing.items[0]->work;
  const ash_stacking *stacking = first->stacking;
  ash_stack all = {.planes = first->own.planes, .row_pitch = first->own.row_bytes};
  for (int32_t i = 0; i < g->sharing.count; i++) all.rows += g->sharing.items[i]->work.own.rows;
  all.plane_pitch = all.rows * all.row_pitch;
  const int64_t thread_bytes = first->stacked.thread_bytes;
  const int64_t bytes[] = {all.planes * all.plane_pitch, first->stacked.shared_bytes, thread_bytes * g->lead->threads};
  void *slots[3];
  if (ash_place(g->lead, &g->memory, 1, bytes, 3, slots)) return;
  char *next = slots[0];
  for (int32_t i = 0; i < g->sharing.count; i++) {
    ash_deferred *work = &g->sharing.items[i]->work;
    copy_rows(next, all.plane_pitch, &work->own);
    next += work->own.rows * all.row_pitch;
    work->stacking = 0;
  }
  all.data = slots[0];
  all.shared_scratch = slots[1];
  all.epilogue = hand_out;
  all.context = &g->sharing;
  any_args args = first->args;
  stacking->write(&args, &all);
  ash_run(g->lead, ASH_ALL_THREADS, stacking->kernel, &args, (ash_scratch){slots[2], thread_bytes});
}

static void run_shared_kernels(group *g) {
  for (int32_t i = 0; i < g->chosen.count && !g->lead->status; i++) {
    const ash_deferred *work = &g->chosen.items[i]->work;
    g->sharing.count = 0;
    for (int32_t j = i; work->stacking && j < g->chosen.count; j++)
      if (can_share(work, &g->chosen.items[j]->work)) g->sharing.items[g->sharing.count++] = g->chosen.items[j];
    if (g->sharing.count > 1) run_stacked(g);
  }
}

void ash_run_members(ash_call *lead, ash_member *members, int32_t count, ash_resume resume, int64_t frame_bytes) {
  const int64_t list = count * (int64_t)sizeof(runner *);
  const int64_t bytes[] = {count * (int64_t)sizeof(runner), count * frame_bytes, list, list, list};
  void *slots[5];
  if (ash_place(lead, &(ash_block){0}, 0, bytes, 5, slots)) return;
  group g = {lead, resume, {slots[2], count}, {slots[3], count}, {slots[4], 0}, {0}};
  for (int32_t i = 0; i < count; i++) {
    runner *r = g.waiting.items[i] = g.chosen.items[i] = (runner *)slots[0] + i;
    *r = (runner){.member = &members[i], .frame = (ash_frame *)((char *)slots[1] + i * frame_bytes)};
    *r->frame = (ash_frame){.threads = lead->threads, .deferred = &r->work};
  }
  while (g.chosen.count && !lead->status) {
    advance_chosen(&g);
    if (lead->status) return;
    choose(&g);
    run_shared_kernels(&g);
  }
}
