#include "ash_generated.h"

enum {
  SMALLEST_SHARED_WORK = 1 << 18, /* multiplications. Below that, waking other threads costs more than it saves. */
  MOST_UNPOLLED_TILES = 4,        /* the pool notices a cancellation between tasks, also on one thread */
  ROW_UNIT = 6,                   /* whole register tiles */
  BANDS_PER_THREAD = 4,
};

typedef struct tiles {
  ash_tiling tiling;
  ash_scratch scratch;
} tiles;

static void *scratch_of(const tiles *t, int32_t thread) {
  return (char *)t->scratch.data + thread * t->scratch.thread_bytes;
}

static void run_tile(const void *context, int64_t index, int32_t thread) {
  const tiles *t = context;
  t->tiling.tile(t->tiling.plan, index, scratch_of(t, thread));
}

void ash_run(ash_call *call, int32_t thread, const ash_kernel *kernel, const void *args, ash_scratch scratch) {
  const int has_pool = thread == ASH_ALL_THREADS;
  const int64_t threads = has_pool && call->threads > 1 && kernel->work(args) >= SMALLEST_SHARED_WORK ? call->threads : 1;
  tiles t;
  t.scratch = scratch;
  t.tiling.phases = 1;
  for (int64_t phase = 0; phase < t.tiling.phases; phase++) {
    t.tiling.tiles = t.tiling.keeps_scratch = 0;
    kernel->cut(args, phase, threads, &t.tiling);
    const int32_t first = has_pool ? 0 : thread, end = has_pool ? call->threads : thread + 1;
    for (int32_t each = first; t.tiling.keeps_scratch && each < end; each++) *(int64_t *)scratch_of(&t, each) = 0;
    if (has_pool && t.tiling.tiles > (threads > 1 ? 1 : MOST_UNPOLLED_TILES)) {
      call->table->parallel(call, run_tile, &t, t.tiling.tiles);
    } else {
      for (int64_t index = 0; index < t.tiling.tiles; index++) run_tile(&t, index, first);
    }
  }
}

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* A chain's `units`, which are lines or runs of ROW_UNIT rows, are dealt evenly to `tasks`. */
typedef struct bands {
  ash_call *call;
  const ash_chain *chain;
  int64_t units, tasks;
} bands;

static int64_t first_unit(const bands *b, int64_t task) {
  return b->units / b->tasks * task + ASH_LESSER(task, b->units % b->tasks);
}

static void run_band(const void *context, int64_t task, int32_t thread) {
  const bands *b = context;
  const int64_t first = first_unit(b, task) * ROW_UNIT;
  const int64_t end = ASH_LESSER(first_unit(b, task + 1) * ROW_UNIT, b->chain->rows);
  b->chain->stages(b->chain->context, &(ash_band){.thread = thread, .rows = {first, end - first}});
}

/* Slides down some lines, a band at a time. Where two bands read the same input lines, the second finds them kept. */
static void slide_window(const void *context, int64_t task, int32_t thread) {
  const bands *b = context;
  const ash_chain *chain = b->chain;
  const ash_window *w = chain->window;
  const int64_t held_lines = w->input_width ? w->capacity / w->input_width : w->input_lines;
  const int64_t line_bytes = w->input_width * w->row_bytes;
  const int64_t reach = held_lines >= w->input_lines ? w->lines : (held_lines - w->span) / w->stride + 1;
  const int64_t most_lines = ASH_LESSER(reach, chain->capacity / w->width), end = first_unit(b, task + 1);
  char *held = (char *)w->input + thread * w->capacity * w->row_bytes;
  int64_t held_top = 0, held_bottom = 0; /* input lines, counted over all images */
  for (int64_t line = first_unit(b, task), count; line < end && !ash_cancelled(b->call); line += count) {
    const int64_t y = line % w->lines, image_top = line / w->lines * w->input_lines;
    const int64_t left = ASH_LESSER(end - line, w->lines - y);
    count = divide_up(left, divide_up(left, most_lines));
    const int64_t top = image_top + ash_clamp(y * w->stride - w->padding, 0, w->input_lines);
    const int64_t bottom = image_top + ash_clamp((y + count - 1) * w->stride - w->padding + w->span, 0, w->input_lines);
    const int64_t fresh = ASH_GREATER(top, held_bottom);
    if (top < fresh) __builtin_memmove(held, held + (top - held_top) * line_bytes, (fresh - top) * line_bytes);
    const ash_band band = {
        .thread = thread,
        .rows = {line * w->width, count * w->width},
        .earlier_rows = {fresh * w->input_width, (bottom - fresh) * w->input_width},
        .first_kept = top * w->input_width,
    };
    chain->stages(chain->context, &band);
    held_top = top;
    held_bottom = bottom;
  }
}

void ash_run_chain(ash_call *call, const ash_chain *chain) {
  if (chain->rows <= 0) return;
  const ash_window *w = chain->window;
  const int64_t threads = call->threads;
  const int64_t input_rows = w ? chain->rows / w->width / w->lines * w->input_lines * w->input_width : 0;
  const int fits = chain->rows <= threads * chain->capacity && (!w || input_rows <= threads * w->capacity);
  const int is_small = chain->rows < threads * chain->fewest_rows || chain->flops < 2.0 * SMALLEST_SHARED_WORK;
  if (fits && (is_small || threads == 1)) {
    chain->stages(chain->context, &(ash_band){ASH_ALL_THREADS, {0, chain->rows}, {0, input_rows}, 0});
    return;
  }
  bands b = {.call = call, .chain = chain};
  if (w) {
    /* Each task computes the lines at its top again, so a short image is cut only as far as the threads need. */
    b.units = chain->rows / w->width;
    const int64_t each = ash_clamp(b.units / threads / (4 * w->span), 1, BANDS_PER_THREAD);
    b.tasks = threads == 1 ? 1 : ASH_LESSER(b.units, threads * each);
  } else {
    b.units = divide_up(chain->rows, ROW_UNIT);
    const int64_t fewest = chain->rows <= chain->capacity ? 1 : divide_up(b.units, chain->capacity / ROW_UNIT);
    b.tasks = ASH_LESSER(b.units, divide_up(fewest, threads) * threads);
  }
  call->table->parallel(call, w ? slide_window : run_band, &b, b.tasks);
}
